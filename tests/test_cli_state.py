"""`hpregret predict --state`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpregret as hp

DAYS = pd.DataFrame(
    {"date": pd.date_range("2020-01-01", periods=200), "y": np.random.default_rng(0).choice(list("abc"), 200)}
)


@pytest.fixture
def feed(cli):
    def feed(table, *options, state=True, status=0, order=("--order", 2)):
        table.to_csv("rows.csv", index=False)
        saved = ["--state", "state"] if state else []
        result = cli("predict", "rows.csv", "--column", "y", *order, "--json", *saved, *options, status=status)
        return result.err if status else result.json()

    return feed


def assert_same(ours, theirs):
    assert (ours["rounds"], ours["missing"]) == (theirs["rounds"], theirs["missing"])
    assert (ours["next"], ours["log_evidence"]) == (
        pytest.approx(theirs["next"]),
        pytest.approx(theirs["log_evidence"]),
    )


@pytest.mark.parametrize("columns", [["date", "y"], ["y"]])
@pytest.mark.parametrize(
    "second", [slice(100, 200), slice(0, 200), slice(50, 200)], ids=["new", "grown", "overlapping"]
)
def test_two_files_equal_one(feed, columns, second):
    feed(DAYS[columns][:100])
    whole = feed(DAYS[columns], state=False)
    assert_same(feed(DAYS[columns][second]), whole)
    for again in (second, slice(20, 90)):
        repeated = feed(DAYS[columns][again])
        assert_same(repeated, whole)
        assert "Added 0 rows" in repeated["notes"][1]


def test_a_short_undated_repeat_must_be_settled(feed):
    feed(DAYS[["y"]][:50])
    feed(DAYS[["y"]][50:51], "--overlap", "new")
    assert "--overlap skip" in feed(DAYS[["y"]][50:51], status=2)
    assert feed(DAYS[["y"]][50:51], "--overlap", "skip")["rounds"] == 51
    assert feed(DAYS[["y"]][50:51], "--overlap", "new")["rounds"] == 52


def test_days_missed_between_files_are_gaps(feed):
    table = pd.concat([DAYS[:60].assign(id="p"), DAYS[:60].assign(id="q", y=DAYS["y"].values[100:160])])
    options = "--time", "date", "--group", "id"
    pieces = [table[table["date"].isin(DAYS["date"][days])] for days in (list(range(50)), [52], [54, 57])]
    for piece in pieces:
        resumed = feed(piece, *options)
    assert_same(resumed, feed(pd.concat(pieces), *options, state=False))
    assert resumed["missing"] == 10


def test_a_changed_past_or_changed_settings_are_refused(feed):
    feed(DAYS[:100])
    before = Path("state").read_bytes()
    assert "2020-01-0" in feed(DAYS[:101].assign(y="a"), status=2)
    assert "was saved with the model" in feed(DAYS[100:], "--model", "markov", status=2)
    assert "was saved with the loss" in feed(DAYS[100:], "--loss", "brier", status=2)
    assert "'z'" in feed(DAYS[100:].assign(y="z"), status=2)
    assert Path("state").read_bytes() == before


def test_the_edges_are_remembered(feed):
    rain = DAYS.assign(y=np.arange(200) % 7 / 2)
    feed(rain[:100], "--edges", 1)
    assert "saved with the edges [1.0]" in feed(rain[100:], "--edges", 2, status=2)
    assert_same(feed(rain[100:]), feed(rain, "--edges", 1, state=False))


def test_a_users_model_resumes_with_its_labels(feed):
    model = "--model", f"{Path(__file__).parents[1]}/models/hierarchical_rows.py:model", "--memory", 1
    feed(DAYS[:20], *model, order=())
    assert "holds no code" in feed(DAYS[:30], order=(), status=2)
    resumed = feed(DAYS[:30], *model, order=())
    assert (resumed["rounds"], resumed["states"]) == (30, ["a", "b", "c"])


def test_a_damaged_state_is_left_alone(feed):
    Path("state").write_text("notes")
    assert "damaged" in feed(DAYS, status=2)
    assert Path("state").read_text() == "notes"


def test_lines_of_a_new_file_are_new_groups(cli):
    for lines in ("a b a\nb b\n", "b a a\n"):
        Path("visits.txt").write_text(lines)
        facts = cli("predict", "visits.txt", "--format", "words", "--state", "state", "--json").json()
    assert (facts["groups"], facts["rounds"]) == (3, 8)


def test_a_learner_saved_from_python(cli):
    learner = hp.Learner(hp.Markov(3))
    learner.extend([0, 1, 2, 0])
    learner.save("state")
    Path("more.csv").write_text("y\n1\n1\n")
    cli("predict", "more.csv", "--state", "state")
    assert hp.Learner.load("state").run().outcomes.tolist() == [0, 1, 2, 0, 1, 1]
