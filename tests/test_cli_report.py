"""What `predict` and `score` say: the next round of each group, the verdict, what was learned and the guarantee."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from vega_datasets import data as vega

import hpregret as hp
from hpregret.cli.wording import rounded_up

WET = [vega.seattle_weather.filepath, "--column", "precipitation", "--edges", 0, "--states", "dry,wet"]
CHAIN = ["--model", "markov"]
COSTS = "action,ok,down\nwait,0,10\n=send,2,2\n"
SCREEN = 24


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def series(outcomes, times=None):
    times = pd.date_range("2024-01-01", periods=len(outcomes)) if times is None else times
    pd.DataFrame({"date": times, "y": list(outcomes)}).to_csv("a.csv", index=False)
    return "a.csv", "--column", "y"


@pytest.fixture
def sites(cli):
    rng, down, days = np.random.default_rng(0), np.zeros(50, bool), []
    for date in pd.date_range("2024-01-01", periods=40):
        down = rng.random(50) < np.where(down, 0.5, 0.1)
        days.append(
            pd.DataFrame({"date": date, "site_id": [f"s{n}" for n in range(50)], "y": np.where(down, "down", "ok")})
        )
    table = pd.concat(days, ignore_index=True)[:-1]
    table.to_csv("sites.csv", index=False)
    return table, ["sites.csv", "--time", "date", "--group", "site_id", *CHAIN, "--loss", write("costs.csv", COSTS)]


def first_screen(result):
    lines = result.out.splitlines()
    assert max(map(len, lines)) <= 100
    assert lines.index("Guarantee") <= SCREEN
    return " ".join(" ".join(lines[:SCREEN]).split())


def test_one_site(cli):
    result = cli("predict", *WET, *CHAIN, "--order", 2)
    text, run = first_screen(result), hp.predict(hp.Markov(2, 2), vega.seattle_weather()["precipitation"] > 0)
    assert text.startswith(f"Forecast for the next day, 2016-01-01 dry {run.next.probabilities[0]:.1%}")
    assert 'Verdict: a tie with the naive rule "repeat the last value"' in text
    assert f"repeat the last value {np.mean(np.diff(run.outcomes, prepend=0) != 0):.3g}" in text
    after_wet = run.outcomes[1:][run.outcomes[:-1] == 1]
    assert f"After wet came wet again, 67% of the time ({after_wet.sum()} of {len(after_wet)})." in text
    assert "After dry then dry (as now) came dry again, 81%" in text
    assert f"more than {rounded_up(hp.certify(run).bound)} mistakes per day, on these 1,459 days." in result.text
    assert "If the chances depend only on the last 2 days" in result.text
    assert "By assumed order" not in result.text


def test_a_refuted_assumption_gets_no_bound(cli):
    text = cli("predict", *WET, *CHAIN, "--order", 0).text
    assert "The data refute this" in text
    assert "knowing them would have saved" not in text
    assert 'lost to the naive rule "repeat the last value"' in text


def test_the_demo_earns_its_keep(cli):
    costs = Path(__file__).parents[1] / "examples" / "umbrella-costs.csv"
    text = cli("predict", *WET, *CHAIN, "--order", 2, "--loss", costs).text
    assert "Verdict: these forecasts beat every naive rule" in text
    assert "always take the umbrella 1 worse" in text


def test_fifty_sites(cli, sites):
    text = first_screen(cli("predict", *sites[1]))
    assert "for each of 50 sites" in text
    assert "These are the first 5 of 50. For all of them, give --next" in text
    assert "Cost per site-day, over 1,999 site-days" in text
    assert "After down came down again" in text
    is_down = sites[0].groupby("site_id", sort=False)["y"].last() == "down"
    assert f"=send for {is_down.sum()} ({is_down.idxmax()}," in text


def test_a_clickstream(cli):
    paths = ["ad > mail > shop", "ad > shop", "search > ad > mail > ad", "mail > shop > cart > buy"] * 20
    text = first_screen(cli("predict", write("a.txt", "\n".join(paths)), "--separator", ">", "--end", "left", *CHAIN))
    assert text.startswith("Forecast for the first step of a new sequence, since all of these have ended ad 48.")
    assert "After ad came mail, half the time (40 of 80), else mostly left (25%) or shop (25%)." in text
    assert "beat both naive rules" in text
    assert "give --end LABEL" in first_screen(cli("predict", "a.txt", "--separator", ">", *CHAIN))
    ended = cli("predict", "a.txt", "--separator", ">", "--end", "left", *CHAIN, "--json").json()["upcoming"]
    assert [each["next"]["ad"] for each in ended] == pytest.approx([40.5 / 83.5] * 80)


def test_every_group_has_a_dated_forecast_in_json_and_in_a_table(cli, sites):
    table, options = sites
    facts = cli("predict", *options, "--json", "--next", "next.csv").json()
    run = hp.predict(hp.Markov(["down", "ok"]), table["y"], groups=table["site_id"])
    written = pd.read_csv("next.csv")
    assert (
        [each["time"] for each in facts["upcoming"]] == written["time"].tolist() == ["2024-02-10"] * 49 + ["2024-02-09"]
    )
    for each, (_, row) in zip(facts["upcoming"], written.iterrows(), strict=True):
        down = run.forecast(each["group"]).probabilities[0]
        assert (each["next"]["down"], row["p(down)"]) == pytest.approx((down, down))
        assert each["expected_losses"] == pytest.approx({"wait": 10 * down, "=send": 2})
        assert row["expected_loss(wait)"] == pytest.approx(10 * down)
        assert (each["action"], row["action"]) == (("wait", "wait") if down < 0.2 else ("=send", "'=send"))
    assert facts["next"] == facts["upcoming"][48]["next"]


@pytest.mark.parametrize("options", [[], ["--time", "date"]])
def test_a_last_row_with_no_outcome_is_the_round_to_forecast(cli, options):
    facts = cli("predict", *series(["ok"] * 6 + ["down"] * 6 + [None]), *options, "--json").json()
    chance = hp.predict(hp.adaptive(["down", "ok"]), ["ok"] * 6 + ["down"] * 6).next.probabilities[0]
    assert (facts["upcoming"][0]["time"], facts["next_action"], facts["missing"]) == ("2024-01-13", "down", 0)
    assert facts["next"]["down"] == pytest.approx(chance) == pytest.approx(0.85, abs=0.02)


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (["2024-01-05", "2024-01-08", "2024-01-09", "2024-01-10", "2024-01-11", "2024-01-12"], "2024-01-15"),
        (["2023-12-31", "2024-01-31", "2024-02-29"], "2024-03-31"),
        (["2023-12-30", "2024-01-30", "2024-02-29"], "2024-03-30"),
        (["2023-W51", "2023-W52"], "2024-01-01"),
        (["2024-01-01 22:00", "2024-01-01 23:00"], "2024-01-02T00:00:00"),
        (["2024-01-01T10:00+02:00", "2024-01-01T11:00+02:00"], "2024-01-01T10:00:00+00:00"),
        ([2022, 2023], "2024"),
        (["01/02/2024", "01/03/2024"], None),
        (["2024-01-01", "2024-01-03", "2024-01-08", "2024-01-19", "2024-01-22"], None),
    ],
)
def test_the_next_time(cli, times, following):
    facts = cli("predict", *series("a" * len(times), times), "--time", "date", *CHAIN, "--json").json()
    assert facts["upcoming"][0]["time"] == following


def test_a_cost_files_labels_are_states(cli):
    costs = write("costs.csv", "action,OK,down,note\nwait,0,10,cheap\nsend,2,2,dear\n")
    facts = cli("predict", *series(["ok"] * 10), *CHAIN, "--loss", costs, "--json").json()
    assert facts["next"] == pytest.approx({"down": 0.05, "ok": 0.95})


def test_tied_actions_are_called_a_tie(cli):
    assert "Best guess: a (a tie with b)" in cli("predict", *series("abab"), *CHAIN, "--order", 0).text


def test_the_table_of_orders_is_asked_for_and_collapses_crowded_ones(cli):
    text = cli("predict", write("a.txt", "".join(np.random.default_rng(0).choice(list("abc"), 100))), "--orders").text
    assert "Orders 3 to 8 have nearly as many contexts" in text


def test_one_column_of_probabilities_is_scored(cli):
    table = write("a.csv", "rained,chance\n0,0.1\n1,0.7\n0,0.4\n")
    facts = cli("score", table, "--column", "rained", "--probability", "chance", "--json").json()
    assert facts["log_evidence"] == pytest.approx(np.log(0.9 * 0.7 * 0.6))


def test_constant_rules_are_the_best_in_hindsight(cli):
    outcomes = series(["ok"] * 7 + ["down"] * 3)
    costs = cli("predict", *outcomes, *CHAIN, "--loss", write("costs.csv", COSTS), "--json").json()["baselines"]
    assert (costs["always the commonest"], costs["always the best single action"]) == (3, 2)
    brier = cli("predict", *outcomes, *CHAIN, "--loss", "brier", "--json").json()["baselines"]
    assert brier["always the overall frequencies"] == pytest.approx(2 * 0.3 * 0.7)


@pytest.mark.parametrize(
    ("value", "shown"), [(0.00601, "0.0061"), (0.006, "0.0060"), (-0.187, "-0.18"), (0, "0"), (1234, "1,300")]
)
def test_bounds_are_printed_rounded_up(value, shown):
    assert rounded_up(value) == shown
