"""`hpregret predict --state`."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpregret as hp
from hpregret.online.stream import Stream

ROOT = Path(__file__).parents[1]
# Not drawn at random, since the files in `stored` were made from these.
LETTERS = ["abc"[(n * n * n // 7 + n // 5) % 11 % 3] for n in range(400)]
DAYS = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=200), "y": LETTERS[:200]})
SITES = pd.DataFrame({"date": DAYS["date"].repeat(2).values, "site": ["west", "east"] * 200, "y": LETTERS})
COIN = pd.DataFrame({"y": np.random.default_rng(0).choice(["H", "T"], 260)})
RARE = pd.DataFrame({"y": np.where(np.random.default_rng(1).random(1200) < 0.005, "down", "ok")})
PANEL = "--time", "date", "--group", "site"
CHAIN = "--model", "markov"


@pytest.fixture
def feed(cli):
    """Give a table to the daily job. With `refused`, the result is the message, and the state must be untouched."""

    def feed(table, *options, state=True, refused=False, model=CHAIN, column=("--column", "y")):
        table.to_csv("rows.csv", index=False)
        saved, before = ["--state", "state"] * state, Path("state").read_bytes() if refused else None
        result = cli("predict", "rows.csv", *column, *model, "--json", *saved, *options, status=2 * refused)
        assert not refused or Path("state").read_bytes() == before
        return result.err if refused else result.json()

    return feed


@pytest.fixture
def assert_clean(feed):
    def assert_clean(ours, table, *options, **how):
        theirs = feed(table, *options, state=False, **how)
        for key in ("rounds", "missing", "groups", "states"):
            assert ours[key] == theirs[key], key
        for key in ("log_evidence", "mean_loss"):
            assert ours[key] == pytest.approx(theirs[key]), key
        for one, other in zip(
            *(sorted(facts["upcoming"], key=lambda each: each["group"]) for facts in (ours, theirs)), strict=True
        ):
            assert (one["group"], one["time"], one["next"]) == (
                other["group"],
                other["time"],
                pytest.approx(other["next"]),
            )

    return assert_clean


@pytest.fixture
def rounds_fed(monkeypatch):
    counts, real = [], Stream.feed
    monkeypatch.setattr(Stream, "feed", lambda stream, rounds: (counts.append(len(rounds)), real(stream, rounds)))
    return counts


def changed(table, row, **cells):
    table = table.copy()
    for name, value in cells.items():
        table.loc[row, name] = value
    return table


@pytest.mark.parametrize("start", [100, 0, 50], ids=["new", "grown", "overlapping"])
def test_two_dated_files_equal_one(feed, assert_clean, start):
    feed(DAYS[:100], model=())
    assert_clean(feed(DAYS[start:], model=()), DAYS, model=())
    for again in (DAYS[start:], DAYS[20:90]):
        repeated = feed(again, model=())
        assert_clean(repeated, DAYS, model=())
        assert "Added 0 rows" in repeated["notes"][1]


def test_it_remembers_how_the_file_is_read(feed, assert_clean):
    feed(SITES[:60], *PANEL)
    assert_clean(feed(SITES[:62], model=(), column=()), SITES[:62], *PANEL)
    assert_clean(feed(SITES[66:68], model=(), column=()), SITES[:68].drop(range(62, 66)), *PANEL)


def test_a_column_may_be_renamed_but_not_exchanged(feed):
    feed(DAYS[:9])
    assert "saved with --column 'y'" in feed(DAYS[:10].assign(z="a"), column=("--column", "z"), refused=True)
    assert "in groups" in feed(SITES[:30], *PANEL, refused=True)
    assert feed(DAYS[:10].rename(columns={"y": "z"}), column=("--column", "z"))["rounds"] == 10


@pytest.mark.parametrize(
    ("spelling", "first", "step", "last"),
    [
        ("%m/%d/%Y", "2020-01-20", "D", "2020-02-03"),
        ("%G%V", "2019-10-07", "7D", "2020-01-13"),
        ("%b-%y", "2019-01-01", "MS", "2020-03-01"),
        ("%Y-%m-%dT%H:%M+02:00", "2020-01-01", "h", "2020-01-01T12:00:00+00:00"),
    ],
)
def test_one_row_is_read_by_the_habits_of_earlier_files(feed, spelling, first, step, last):
    table = DAYS[:14].assign(date=pd.date_range(first, periods=14, freq=step).strftime(spelling))
    feed(table[:13], "--time", "date")
    facts = feed(table[13:])
    assert (facts["rounds"], facts["missing"], facts["upcoming"][0]["time"]) == (14, 0, last)


def test_the_step_follows_all_the_rows(feed, assert_clean):
    table = DAYS[:8].assign(date=pd.bdate_range("2024-01-01", periods=8))
    for day in range(8):
        facts = feed(table[day : day + 1], "--time", "date")
    assert_clean(facts, table, "--time", "date")
    assert facts["gaps"] == 0


@pytest.mark.parametrize("options", [PANEL, PANEL[2:]], ids=["sorted", "in file order"])
@pytest.mark.parametrize("whole", [True, False], ids=["whole file", "increment"])
@pytest.mark.parametrize("first", [SITES[:60].drop(54), changed(SITES[:60], 54, y=None)], ids=["absent", "blank"])
def test_a_late_row_is_filled_in(feed, assert_clean, first, whole, options):
    feed(first, *options)
    facts = feed(SITES[:62] if whole else SITES.loc[[60, 61, 54]])
    assert_clean(facts, SITES[:62], *options)
    assert "1 row filled in" in facts["notes"][1]
    assert "learned again" in facts["notes"][1]


def test_an_ordinary_day_feeds_only_its_own_rounds(feed, rounds_fed):
    feed(SITES[:100], *PANEL, "--loss", write_costs("a,b,c", "0,1,2"))
    asked = changed(SITES[:106], [104, 105], y=None)
    # A whole file, an increment, rows that ask for forecasts, those filled in, and a site that is away for two days.
    for table in (SITES[:102], SITES[102:104], asked, SITES[:106], SITES[106:107], SITES[108:109], SITES[110:112]):
        feed(table, "--loss", "costs.csv")
    assert rounds_fed == [100, 2, 2, 2, 1, 1, 4]


def test_a_file_that_is_kept_site_by_site_is_not_learned_again(feed, rounds_fed):
    for length in (100, 102):
        feed(SITES[:length].sort_values("site", kind="stable"), "--group", "site")
    assert rounds_fed == [100, 2]


@pytest.mark.parametrize("rows", [slice(0, 62), [31, 60, 61]], ids=["whole file", "increment"])
def test_a_changed_outcome_needs_replace(feed, assert_clean, rows):
    feed(changed(SITES[:60], 31, y="typo"), *PANEL)
    message = feed(SITES.iloc[rows], refused=True)
    assert all(words in message for words in ("'east' for 2020-01-16", "line", "'typo'", "--overlap replace"))
    assert_clean(feed(SITES.iloc[rows], "--overlap", "replace"), SITES[:62], *PANEL)
    assert "--overlap replace" in feed(changed(SITES[:62], 0, y="b"), refused=True)


@pytest.mark.parametrize("options", [PANEL, PANEL[2:]], ids=["sorted", "in file order"])
@pytest.mark.parametrize(
    ("typo", "start"),
    [({"date": pd.Timestamp(date)}, start) for date in ("2021-01-30", "2019-01-30") for start in (0, 59)]
    + [({"date": pd.Timestamp("2020-02-03")}, 0), ({"site": "eats"}, 0)],
)
def test_a_mistyped_date_or_group_is_mended_by_replace(feed, assert_clean, typo, start, options):
    feed(changed(SITES[:60], 59, **typo), *options)
    message = feed(SITES[start:62], refused=True)
    assert all(words in message for words in ("no longer has", str(*typo.values())[:10], "--overlap replace"))
    assert_clean(feed(SITES[start:62], "--overlap", "replace"), SITES[:62], *options)


def test_a_mistyped_date_on_the_row_to_forecast_can_be_mended(feed):
    feed(changed(DAYS[:31], 30, date=pd.Timestamp("2021-01-31"), y=None), "--time", "date")
    assert "2021-01-31" in feed(DAYS[:31], refused=True)
    facts = feed(DAYS[:31], "--overlap", "replace")
    assert (facts["missing"], facts["upcoming"][0]["time"]) == (0, "2020-02-01")


def test_replace_removes_nothing_that_a_part_of_the_file_merely_lacks(feed, assert_clean):
    feed(SITES[:60], *PANEL)
    feed(SITES[2:62], "--overlap", "replace")
    assert_clean(feed(SITES.loc[[4, 5, 62, 63]], "--overlap", "replace"), SITES[:64], *PANEL)


def test_a_group_in_other_letter_case_is_not_learned_twice(feed):
    feed(SITES[:60], *PANEL)
    assert "'West', and the saved rows have 'west'" in feed(SITES[:62].replace("west", "West"), refused=True)
    assert "differ only by letter case" in feed(changed(SITES[:62], 0, site="West"), *PANEL, state=False, refused=True)


def test_dates_and_numbers_do_not_mix(feed):
    feed(DAYS[:20], "--time", "date")
    assert "mix dates with plain numbers" in feed(DAYS[20:22].assign(date=[20, 21]), refused=True)


def test_rows_at_saved_times_cannot_be_called_new(feed):
    feed(DAYS[:50])
    assert "Leave --overlap new out" in feed(DAYS[:51], "--overlap", "new", refused=True)


def test_a_new_label_is_learned_unless_the_states_were_listed(feed, assert_clean):
    table = changed(DAYS[:52], 51, y="aa")
    feed(table[:50], model=())
    assert_clean(feed(table[50:], model=()), table, model=())
    Path("state").unlink()
    feed(table[:50], "--states", "c,b,a")
    assert "add it to --states" in feed(table[50:], refused=True)
    assert "Keep every such label" in feed(table[51:], "--states", "aa", refused=True)
    assert_clean(feed(table[50:], "--states", "c,b,a,aa"), table, "--states", "c,b,a,aa")


def test_codes_in_different_files_are_not_merged(feed):
    feed(DAYS[:5].assign(y="250.1"))
    assert "differ only by zeros" in feed(DAYS[5:6].assign(y="250.10"), refused=True)


def write_costs(labels, first_row):
    Path("costs.csv").write_text(f"action,{labels}\ngo,{first_row}\nstay{',1' * len(labels.split(','))}\n")
    return "costs.csv"


def test_new_costs_are_learned_and_remembered(feed, assert_clean):
    table = changed(DAYS[:53], 52, y="z")
    feed(table[:50], "--loss", write_costs("a,b,c,d", "0,1,2,3"))
    assert "costs have changed" in feed(table[50:51], "--loss", write_costs("a,b,c,d", "9,0,0,3"))["notes"][1]
    assert_clean(feed(table[51:52]), table[:52], "--loss", "costs.csv")
    assert "no column for 'z'" in feed(table[52:], refused=True)
    assert_clean(feed(table[52:], "--loss", write_costs("a,b,c,z", "9,0,0,3")), table, "--loss", "costs.csv")


def test_another_model_or_kind_of_loss_is_refused(feed):
    feed(DAYS[:100])
    assert "was saved with the model" in feed(DAYS[100:], "--order", 2, refused=True)
    assert "was saved with the loss" in feed(DAYS[100:], "--loss", "brier", refused=True)


def test_the_edges_are_remembered(feed, assert_clean):
    rain, options = DAYS.assign(y=np.arange(200) % 7 / 2), ("--edges", 1, "--states", "dry,wet")
    feed(rain[:100], *options)
    assert "saved with the edges [1.0]" in feed(rain[100:], "--edges", 2, refused=True)
    assert "Leave --states out" in feed(rain[100:], "--states", "wet,dry", refused=True)
    assert_clean(feed(rain[100:]), rain, *options)


@pytest.mark.parametrize(
    ("first", "second", "answer", "expected"),
    [
        (COIN[:200], changed(COIN[:210], 100, y="X"), "replace", changed(COIN[:210], 100, y="X")),
        (RARE[:1000], RARE[500:1100], "skip", RARE[:1100]),
        (COIN[:200], COIN[170:210], "skip", COIN[:210]),
        (COIN[:200], COIN[200:210], "new", COIN[:210]),
        (COIN[:5], COIN[:6], "skip", COIN[:6]),
        (pd.DataFrame({"y": list("wwwwwss" * 10)}),) * 2 + ("new", pd.DataFrame({"y": list("wwwwwss" * 20)})),
    ],
    ids=["edited", "rare events", "coin", "increment", "short", "rota"],
)
def test_undated_rows_that_might_be_old_wait_for_an_answer(feed, assert_clean, first, second, answer, expected):
    feed(first)
    assert "--overlap skip" in feed(second, refused=True)
    assert_clean(feed(second, "--overlap", answer), expected)


def test_a_file_that_begins_with_the_whole_history_has_grown(feed, assert_clean):
    feed(changed(COIN[:200], 150, y="NA"))
    assert_clean(feed(COIN[:210]), COIN[:210])


def test_the_answer_new_is_remembered_until_a_file_belies_it(feed, assert_clean):
    feed(COIN[:200])
    feed(COIN[200:201], "--overlap", "new")
    for row in range(201, 205):
        facts = feed(COIN[row : row + 1])
    assert_clean(facts, COIN[:205])
    for again in (COIN[:206], COIN[150:206], changed(COIN[:206], 100, y="X")):
        assert "repeats saved ones" in feed(again, refused=True)


def test_the_answer_skip_is_remembered_until_a_file_belies_it(feed, assert_clean):
    feed(COIN[:200])
    feed(COIN[170:210], "--overlap", "skip")
    assert_clean(feed(COIN[180:220]), COIN[:220])
    assert "--overlap new" in feed(COIN[220:240], refused=True)
    for options in ((), ("--overlap", "skip")):
        assert "--overlap replace" in feed(changed(COIN[:230], 100, y="X"), *options, refused=True)
    assert "shorter" in feed(COIN[180:230], "--overlap", "replace", refused=True)


def test_a_day_that_is_the_same_at_every_site_is_not_taken_for_a_repeat(feed):
    day = pd.DataFrame({"site": range(40), "y": COIN["y"][:40]})
    feed(day, "--group", "site")
    assert "--overlap new" in feed(day, refused=True)
    feed(day, "--overlap", "new")
    assert feed(day)["rounds"] == 120


def test_other_cells_show_where_a_window_of_equal_outcomes_begins(feed):
    table = pd.DataFrame({"ticket": range(80), "y": "ok"})
    feed(table[:50])
    assert feed(table[10:60], "--overlap", "skip")["rounds"] == 60
    assert "--overlap new" in feed(table[60:], refused=True)


def test_a_window_of_one_bare_value_cannot_be_placed(feed):
    feed(pd.DataFrame({"y": ["down"] + ["ok"] * 50}))
    assert "--overlap new" in feed(pd.DataFrame({"y": ["ok"] * 30}), "--overlap", "skip", refused=True)


def test_undated_rows_among_dated_ones(feed, assert_clean):
    feed(DAYS[:50])
    assert "--overlap new" in feed(DAYS[["y"]][50:53], refused=True)
    feed(DAYS[["y"]][50:53], "--overlap", "new")
    assert "3 have no date" in feed(DAYS[45:55], refused=True)
    shutil.copy("state", "before")
    assert_clean(feed(DAYS[45:55], "--overlap", "replace"), DAYS[:55])
    shutil.copy("before", "state")
    feed(DAYS[53:55], "--overlap", "new")
    assert feed(DAYS[54:56])["log_evidence"] == pytest.approx(feed(DAYS[:56], state=False)["log_evidence"])


def test_several_events_a_day(feed, assert_clean):
    log = pd.DataFrame({"date": DAYS["date"][:12].repeat(6).values, "y": list("abc") * 24})
    feed(log[:57])
    assert "--overlap new" in feed(log[57:60], refused=True)
    assert_clean(feed(log[57:60], "--overlap", "new"), log[:60])
    assert_clean(feed(log[:63]), log[:63])
    assert_clean(feed(log[58:]), log)


def test_events_with_ids_are_known_when_they_come_again(feed):
    log = pd.DataFrame({"ticket": range(40), "date": DAYS["date"][:8].repeat(5).values, "y": "a"})
    feed(log[:32])
    assert feed(log[32:34], "--overlap", "new")["rounds"] == 34
    assert feed(log[32:34])["rounds"] == 34
    assert feed(log[30:37])["rounds"] == 37


def test_times_of_day_do_not_identify_a_row(feed):
    table = pd.DataFrame({"at": ["09:00", "10:00", "11:00"], "y": list("aab")})
    feed(table, "--time", "at")
    assert feed(table, "--overlap", "new")["rounds"] == 6


def test_lines_are_whole_sequences(cli):
    def give(lines, *options, status=0):
        Path("visits.txt").write_text(lines)
        result = cli("predict", "visits.txt", "--state", "state", "--json", *options, status=status)
        return result.err if status else (result.json()["groups"], result.json()["rounds"])

    give("a>b>a\nb>b\n", "--separator", ">", "--end", "left", *CHAIN)
    assert give("b>a>a\n") == (3, 11)
    assert "--overlap" in give("b>b\n", status=2)
    assert give("b>b\n", "--overlap", "new") == (4, 14)
    assert give("a>b>a>a\nb>b\nb>a>a\nb>b\nc\n", "--overlap", "skip") == (5, 17)


def test_a_wide_table_gains_a_month(feed, assert_clean):
    table = pd.DataFrame({"id": ["u", "v"], "2024-01": ["a", "b"], "2024-02": ["b", "b"], "2024-03": ["a", None]})
    feed(table, "--group", "id", "--wide", "2024-01:2024-02", column=())
    facts = feed(table, "--wide", "2024-01:2024-03", column=())
    assert (facts["rounds"], [each["time"] for each in facts["upcoming"]]) == (5, ["2024-04-01", "2024-03-01"])


def test_a_users_model_resumes_with_its_labels_and_covariates(feed):
    model = "--model", f"{ROOT}/models/covariate_transitions.py:model", "--memory", 1
    table = DAYS[:30].assign(x=np.linspace(-1, 1, 30), y=["off", "on"] * 15)
    assert feed(changed(table[:20], 19, y=None), model=model)["upcoming"][0]["time"] == "2020-01-20"
    assert "holds no code" in feed(table, model=(), refused=True)
    assert "covariate x for 2020-01-04" in feed(changed(table, 3, x=5), model=model, refused=True)
    resumed = feed(table, model=model)
    assert (resumed["rounds"], resumed["states"], resumed["next"]) == (30, ["off", "on"], None)
    assert "learned again" not in resumed["notes"][1]


def test_a_damaged_state_is_left_alone(feed):
    Path("state").write_text("notes")
    assert "damaged" in feed(DAYS, refused=True)


def test_a_learner_saved_from_python_keeps_its_labels_ids_and_attachments(feed):
    learner = hp.Learner(hp.Markov(3))
    learner.extend([0, 1, 2, 0], groups=[7, 7, 8, 8])
    learner.attachments["mine"] = np.arange(2)
    learner.save("state")
    facts = feed(pd.DataFrame({"id": [7, 8], "y": [1, 1]}), "--group", "id", "--overlap", "new", model=())
    loaded = hp.Learner.load("state")
    assert (loaded.run().outcomes.tolist(), loaded.run().group_labels) == ([0, 1, 2, 0, 1, 1], (7, 8))
    assert list(facts["upcoming"][0]["next"].values()) == pytest.approx(loaded.forecast(7).probabilities)
    assert loaded.attachments["mine"].tolist() == [0, 1]


def test_rounds_added_from_python_are_kept(feed):
    feed(DAYS[:50], "--time", "date")
    learner = hp.Learner.load("state")
    learner.update(DAYS["y"][50])
    learner.save("state")
    assert feed(DAYS[:50])["rounds"] == 51
    assert feed(DAYS[51:52], "--overlap", "new")["rounds"] == 52


def test_a_dated_state_of_the_first_release_carries_on(feed, assert_clean, rounds_fed):
    """It was given days 0 to 29 with row 20 absent, and then days 32 and 33."""
    shutil.copy(ROOT / "tests/stored/daily-dated-format-1.learner", "state")
    assert "Give its options once more" in feed(SITES[68:70], model=(), refused=True)
    facts = feed(SITES[68:70], *PANEL)
    # That release let a site see the others' outcomes of its day, so the past is forecast again, once.
    assert rounds_fed == [70]
    assert_clean(facts, SITES[:70].drop([20, 60, 61, 62, 63]), *PANEL)
    assert_clean(feed(SITES[:72], column=()), SITES[:72], *PANEL)


def test_an_undated_state_of_the_first_release_carries_on(feed, assert_clean):
    """It was given the first 100 of these, with these edges."""
    table = pd.DataFrame({"n": range(200), "y": DAYS["y"].map({"a": 0, "b": 1.5, "c": 7})})
    shutil.copy(ROOT / "tests/stored/daily-undated-format-1.learner", "state")
    assert_clean(feed(table[:110], "--edges", "0,5"), table[:110], "--edges", "0,5")
    assert_clean(feed(table[105:120], "--overlap", "skip"), table[:120], "--edges", "0,5")


@pytest.mark.thorough
def test_two_commands_at_once_lose_no_row(feed):
    feed(DAYS[:20], "--time", "date")
    commands = []
    for start in (20, 40):
        DAYS[start : start + 20].to_csv(f"{start}.csv", index=False)
        commands.append(
            [
                sys.executable,
                "-m",
                "hpregret",
                "predict",
                Path(f"{start}.csv").resolve(),
                "--state",
                Path("state").resolve(),
            ]
        )
    processes = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert hp.Learner.load("state").run().outcomes.tolist() == LETTERS[:60]


@pytest.mark.thorough
def test_a_kill_while_saving_loses_nothing_and_the_next_save_clears_up(feed):
    feed(DAYS[:20])
    before = Path("state").read_bytes()
    DAYS[:30].to_csv("rows.csv", index=False)
    script = "import os, hpregret.cli; os.fsync = lambda _: os.kill(os.getpid(), 9); hpregret.cli.main()"
    command = [sys.executable, "-c", script, "predict", Path("rows.csv").resolve(), "--state", Path("state").resolve()]
    assert subprocess.run(command, cwd=ROOT).returncode == -9
    assert (Path("state").read_bytes(), len(list(Path().glob(".*.partial")))) == (before, 1)
    assert feed(DAYS[:30])["rounds"] == 30
    assert sorted(path.name for path in Path().iterdir()) == [".state.lock", "rows.csv", "state"]
