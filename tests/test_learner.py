import datetime
import itertools
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpregret as hp
from hpregret.conjugate.counting import ChainForecaster
from hpregret.files.locking import locked
from hpregret.losses import Costs
from hpregret.storage import learner_file

FAMILIES = [
    hp.Markov("abc", 0),
    hp.Markov("abc", 2, start="ab"),
    hp.Markov("abc", 20),
    hp.ContextTree("abc", 16, stop=0.3),
    hp.universal("abc", 3),
    hp.Mixture([hp.Markov("abc"), hp.Markov("abc", 0).at(rows=[[0.8, 0.1, 0.1]])], [1, 2]),
]
RNG = np.random.default_rng(0)
Y, GROUPS = RNG.choice(np.array(["a", "b", "c", None]), 300, p=[0.8, 0.1, 0.07, 0.03]), RNG.integers(2, size=300)


def trained():
    learner = hp.Learner(hp.ContextTree("abc", 2))
    learner.extend(Y[:50])
    return learner


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_round_by_round_in_bulk_and_resumed_all_agree(family, tmp_path):
    loss = Costs([[0, 1, 5], [1, 1, 0]], ["stay", "go"])
    live, resumed, whole = (
        hp.Learner(family, loss),
        hp.Learner(family, loss),
        hp.predict(family, Y, loss, groups=GROUPS),
    )
    for learner in (live, resumed):
        learner.extend(Y[:100], GROUPS[:100])
    for t in range(100, 200):
        if t % 40 == 0:
            resumed.save(tmp_path / "state")
            resumed = hp.Learner.load(tmp_path / "state")
        assert live.forecast(GROUPS[t]).action == whole.actions[t]
        for learner in (live, resumed):
            learner.update(Y[t], GROUPS[t])
    for learner in (live, resumed):
        learner.extend(Y[200:], GROUPS[200:])
    np.testing.assert_allclose(live.run().probabilities, whole.probabilities, rtol=1e-12)
    np.testing.assert_array_equal(resumed.run().probabilities, live.run().probabilities)
    np.testing.assert_array_equal(resumed.run().losses, whole.losses)


def test_a_run_does_not_change_as_the_learner_goes_on():
    learner = trained()
    run, expected = learner.run(), learner.forecast().probabilities
    learner.extend("cccc")
    assert len(run) == 50
    np.testing.assert_array_equal(run.next.probabilities, expected)


def test_a_bad_outcome_leaves_the_learner_as_it_was():
    learner = trained()
    for call in (
        lambda: learner.update("x", "new"),
        lambda: learner.extend("abx", [7, 8, 9]),
        lambda: learner.update([1]),
    ):
        with pytest.raises(ValueError, match="position"):
            call()
    assert (len(learner), learner.run().groups) == (50, None)
    np.testing.assert_array_equal(learner.forecast().probabilities, trained().forecast().probabilities)


def test_an_interruption_leaves_the_learner_as_it_was(monkeypatch):
    learner, advance = trained(), ChainForecaster.advance

    def interrupted(self, rounds):
        advance(self, rounds)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(ChainForecaster, "advance", interrupted)
        learner.extend("cccc")
    assert len(learner) == 50
    np.testing.assert_array_equal(learner.forecast().probabilities, trained().forecast().probabilities)


@pytest.mark.parametrize("is_dated", [False, True])
def test_an_interruption_keeps_the_rounds_that_were_finished(is_dated, monkeypatch, tmp_path):
    table = pd.DataFrame({"y": np.random.default_rng(0).integers(2, size=60), "site": np.repeat(["a", "b"], 30)})
    table["day"] = np.tile(pd.date_range("2024", periods=31).delete(3), 2)
    names = {"column": "y", "groups": "site", "time": "day" if is_dated else False}
    job, calls = ChainForecaster.job, itertools.count()

    def interrupted(self, rounds):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return job(self, rounds)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("hpregret.conjugate.counting.block_for", lambda states: 16)
        patch.setattr(ChainForecaster, "job", interrupted)
        (learner := hp.Learner(hp.Markov(2))).extend(table, **names)
    table = table.sort_values("day", kind="stable") if is_dated else table
    done, rest = table[: len(learner)].sort_index(), table[len(learner) :]
    assert len(done) >= 14
    learner.save(tmp_path / "saved")
    (learner := hp.Learner.load(tmp_path / "saved")).extend(rest, **names)
    whole = hp.predict(hp.Markov(2), pd.concat([done, rest]), **names)
    np.testing.assert_allclose(learner.run().log_scores, whole.log_scores)


def test_labels_and_groups_keep_their_types(tmp_path):
    states = [1, "1", 2.5, ("a", 1)]
    groups = [datetime.date(2020, 1, 1), pd.Timestamp("2020-01-01 10:00"), np.int64(3), "3"]
    learner = hp.Learner(hp.Markov(states))
    learner.extend(states, groups)
    learner.save(tmp_path / "state")
    run = hp.Learner.load(tmp_path / "state").run()
    assert (list(run.outcomes), list(run.groups)) == (states, groups)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    learner, path = trained(), tmp_path / "state"
    learner.save(path)
    before = path.read_bytes()

    def fail(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez_compressed", fail)
    with pytest.raises(OSError, match="No space"):
        learner.save(path)
    assert (path.read_bytes(), [found for found in tmp_path.iterdir() if found.suffix != ".lock"]) == (before, [path])


def test_damage_is_found_and_the_file_is_left_alone(tmp_path):
    path = tmp_path / "state"
    trained().save(path)
    good, expected = path.read_bytes(), trained().run().probabilities
    for damaged in (b"", b"hello", good[: len(good) // 2]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            hp.Learner.load(path)
        assert path.read_bytes() == damaged
    outcomes = set()
    for position in range(0, len(good), 7):
        path.write_bytes(good[:position] + bytes([good[position] ^ 0x55]) + good[position + 1 :])
        try:
            # A zip file has bytes that nothing reads.
            outcomes.add(np.array_equal(hp.Learner.load(path).run().probabilities, expected))
        except ValueError as error:
            outcomes.add("damaged" in str(error))
    assert outcomes == {True}


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(learner_file, "FORMAT_VERSION", 99)
        trained().save(tmp_path / "state")
    with pytest.raises(ValueError, match="format 99, from a newer hpregret"):
        hp.Learner.load(tmp_path / "state")


def test_the_file_holds_plain_arrays_and_a_manifest(tmp_path):
    trained().save(tmp_path / "state")
    assert zipfile.is_zipfile(tmp_path / "state")
    with np.load(tmp_path / "state", allow_pickle=False) as archive:
        manifest = json.loads(archive["manifest"].tobytes())
        assert all(archive[name].dtype != object for name in manifest["arrays"])
    with pytest.raises(ValueError, match="was saved with"):
        hp.Learner.load(tmp_path / "state", hp.Markov("abc"))


@pytest.mark.parametrize("name", ["universal", "smc", "variational"])
def test_format_1_still_opens(name):
    learner = hp.Learner.load(Path(__file__).with_name("stored") / f"{name}-format-1.learner")
    learner.update("b")
    whole = hp.predict(learner.family, "aababbaaab" * 2 + "b")
    assert "".join(learner.run().outcomes) == "aababbaaab" * 2 + "b"
    tolerance = 1e-12 if name == "universal" else 0.1
    np.testing.assert_allclose(learner.forecast().probabilities, whole.next.probabilities, atol=tolerance)


def test_a_save_does_not_lose_another_writers_rounds(tmp_path):
    path, first = tmp_path / "state", trained()
    first.save(path)
    second, third = hp.Learner.load(path), hp.Learner.load(path)
    second.extend("ab")
    second.save(path)
    second.save(path)
    for late in (first, third):
        late.update("c")
        with pytest.raises(ValueError, match="has changed since"):
            late.save(path)
    assert (len(hp.Learner.load(path)), [found for found in tmp_path.iterdir() if found.suffix != ".lock"]) == (
        52,
        [path],
    )


def test_writers_that_hold_the_lock_take_turns(tmp_path):
    path = tmp_path / "state"
    trained().save(path)

    def add_one(_):
        with locked(path):
            learner = hp.Learner.load(path)
            learner.update("a")
            learner.save(path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(12)))
    assert len(hp.Learner.load(path)) == 62
