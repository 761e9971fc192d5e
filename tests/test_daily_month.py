"""A month of daily jobs, with all that goes wrong in one, against a clean run on the rows that were accepted."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpregret as hp
from hpregret.cli import main

SITES = ["west", "east", "north"]
OPTIONS = ["--column", "y", "--time", "date", "--group", "site", "--model", "markov", "--order", "2"]
DAYS = pd.date_range("2024-02-10", periods=36).astype(str)


class Killed(BaseException):
    pass


def write(rows, name):
    """`rows` maps (day, site) to an outcome, or to None for an empty cell."""
    table = [(DAYS[day], SITES[site], outcome) for (day, site), outcome in rows.items()]
    pd.DataFrame(table, columns=["date", "site", "y"]).to_csv(name, index=False)
    return name


def record_a_day(source, due, day, rng):
    """Change the owner's table, and return the keys of the rows that changed."""
    touched = due.pop(day, [])
    if rng.random() < 0.15:
        touched.append(list(source)[rng.integers(len(source))])
    for site in range(len(SITES)):
        fate = rng.choice(["on time", "blank", "absent"], p=[0.8, 0.1, 0.1])
        if fate != "on time":
            due.setdefault(day + rng.integers(1, 5), []).append((day, site))
        if fate == "blank":
            source[day, site] = None
        touched += [(day, site)] * (fate == "on time")
    for key in touched:
        source[key] = rng.choice(["ok", "down", "slow"], p=[0.6, 0.38, 0.02])
    return {*touched, *(key for key in source if key[0] == day)}


def assert_equals_a_clean_run(cli, facts, accepted):
    clean = cli(
        "predict", write(dict(sorted(accepted.items())), "clean.csv"), *OPTIONS, "--json", "--out", "out.csv"
    ).json()
    for key in ("rounds", "missing", "gaps", "states"):
        assert facts[key] == clean[key], key
    for ours, theirs in zip(facts["upcoming"], clean["upcoming"], strict=True):
        assert (ours["group"], ours["time"]) == (theirs["group"], theirs["time"])
        assert ours["next"] == pytest.approx(theirs["next"])
    saved = hp.Learner.load("state").run().to_frame()
    saved, played = (table.dropna(subset="outcome") for table in (saved, pd.read_csv("out.csv")))
    assert saved[["group", "outcome"]].to_numpy().tolist() == played[["group", "outcome"]].to_numpy().tolist()
    np.testing.assert_allclose(saved[["log_score", "loss"]], played[["log_score", "loss"]])


@pytest.mark.parametrize("seed", range(int(os.environ.get("HPREGRET_MONTHS", 3))))
@pytest.mark.thorough
def test_the_state_equals_a_clean_run_or_is_untouched(cli, monkeypatch, seed):
    rng, due, unsent = np.random.default_rng(seed), {}, set()
    source = {(day, site): ["ok", "down"][(day + site) % 2] for day in range(6) for site in range(len(SITES))}
    accepted = dict(source)
    cli("predict", write(source, "rows.csv"), *OPTIONS, "--state", "state")

    def die(*_, **__):
        raise Killed

    for day in range(6, len(DAYS)):
        unsent |= record_a_day(source, due, day, rng)
        repeated = {key for key in source if key[0] >= day - rng.integers(3)}
        keys = sorted(source if rng.random() < 0.4 or not unsent else unsent | repeated)
        rows, before = {key: source[key] for key in keys}, Path("state").read_bytes()
        command = ["predict", write(rows, "rows.csv"), *OPTIONS * (rng.random() < 0.5), "--state", "state", "--json"]
        if any(accepted.get(key) not in (None, outcome) for key, outcome in rows.items()):
            assert "--overlap replace" in cli(*command, status=2).err
            assert Path("state").read_bytes() == before
            command += ["--overlap", "replace"]
        if rng.random() < 0.15:
            with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
                # As under a real kill, the half-written file stays.
                patch.setattr(os, "fsync", die)
                patch.setattr(Path, "unlink", die)
                main(command)
            assert Path("state").read_bytes() == before
            continue
        facts = cli(*command).json()
        accepted, unsent = accepted | rows, set()
        assert_equals_a_clean_run(cli, facts, accepted)
        assert not list(Path().glob(".*.partial"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HPREGRET_MONTHS", 2))))
@pytest.mark.thorough
def test_undated_rows_are_never_doubled_or_lost(cli, capsys, seed):
    """The owner gives the whole file, a window or the new rows, and says which only when asked."""
    rng = np.random.default_rng(seed)
    source = list(rng.choice(list("abc"), 80))
    Path("rows.txt").write_text("\n".join(source))
    cli("predict", "rows.txt", "--model", "markov", "--state", "state")
    for _ in range(30):
        saved, before = len(source), Path("state").read_bytes()
        source += list(rng.choice(list("abc"), rng.integers(8, 12)))
        start, answer = [(0, "skip"), (saved - 60, "skip"), (saved, "new"), (0, "replace")][rng.integers(4)]
        if answer == "replace":
            row = rng.integers(saved)
            source[row] = {"a": "b", "b": "c", "c": "a"}[source[row]]
        Path("rows.txt").write_text("\n".join(source[start:]))
        with pytest.raises(SystemExit) as stop:
            main(["predict", "rows.txt", "--state", "state"])
        if stop.value.code:
            assert "--overlap" in capsys.readouterr().err
            assert Path("state").read_bytes() == before
            cli("predict", "rows.txt", "--state", "state", "--overlap", answer)
        assert hp.Learner.load("state").run().outcomes.tolist() == source
