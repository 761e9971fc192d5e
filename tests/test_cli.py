import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from vega_datasets import data as vega

import hpregret as hp

MODELS = Path(__file__).parents[1] / "models"
WET = [vega.seattle_weather.filepath, "--column", "precipitation", "--edges", 0, "--states", "dry,wet"]
CHAIN = ["--model", "markov"]


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_json_with_the_default_model(cli):
    facts = cli("predict", *WET, "--json").json()
    run = hp.predict(hp.adaptive(2), vega.seattle_weather()["precipitation"] > 0)
    assert (facts["rounds"], facts["states"], facts["next_action"]) == (1461, ["dry", "wet"], "dry")
    assert (facts["next"]["wet"], facts["log_evidence"]) == pytest.approx((run.next.probabilities[1], run.log_evidence))
    assert [each["order"] for each in facts["certificates"]] == list(range(9))
    assert [each["refuted"] for each in facts["certificates"][:3]] == [True, True, False]
    assert facts["certificates"][0]["bound"] is None


def test_standard_input_gaps_and_groups(cli, monkeypatch):
    table = "id,y\n" + "".join(f"{g},{y}\n" for g, y in zip("xxyxyxxyz", [*"baabbaca", ""], strict=True))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table.replace("z,\n", "").encode())))
    facts = cli("predict", "-", "--group", "id", *CHAIN, "--json").json()
    assert list(facts["next"].values()) == pytest.approx([1 / 9, 5 / 9, 3 / 9])
    days = write(
        "days.csv", "date,y\n" + "".join(f"2020-01-0{d},{y}\n" for d, y in zip("123467", "abaaaa", strict=True))
    )
    facts = cli("predict", days, "--time", "date", *CHAIN, "--json").json()
    assert (facts["next"]["a"], facts["rounds"], facts["gaps"]) == (0.625, 6, 1)


def test_a_cost_file_is_matched_by_label(cli):
    costs = write("costs.csv", "action,wet,dry\nleave it,9,0\ntake it,1,1\n")
    assert "Best action: take it" in cli("predict", *WET, *CHAIN, "--loss", costs).out


def test_another_engine_means_a_chain_and_reports_its_health(cli):
    facts = cli("predict", write("a.txt", "abaabbab" * 4), "--engine", "smc", "--json").json()
    assert (facts["model"][:6], facts["health"]["engine"], facts["device"]) == ("Markov", "SMC", "cpu")


def test_a_users_model_with_a_covariate(cli):
    x = np.random.default_rng(0).normal(size=60)
    pd.DataFrame({"x": [*x, 3], "y": [*np.where(x > 0, "on", "off"), None]}).to_csv("a.csv", index=False)
    facts = cli(
        "predict", "a.csv", "--column", "y", "--model", f"{MODELS}/covariate_transitions.py:model", "--json"
    ).json()
    assert facts["next"]["on"] > 0.99
    assert [(each["order"], each["basis"]) for each in facts["certificates"]] == [(None, "martingale")]


def test_a_users_model_of_counts(cli):
    counts = write("a.csv", "n\n" + "\n".join(map(str, np.random.default_rng(0).poisson(20, 50))))
    costs = write("costs.csv", "action,<=40,>40\nrelax,0,9\nworry,1,1")
    model = f"{MODELS}/poisson_autoregression.py:model"
    text = cli("predict", counts, "--model", model, "--edges", 40, "--loss", costs, "--plot", "a.png").text
    assert all(
        words in text
        for words in ("90% interval", "Best action: relax", "probability 95%", "do not refute", "numerical search")
    )


def test_outputs_read_back_and_labels_stay_text(cli):
    table = write("a.csv", "y\n" + "=1+1\n[red]\n$5$x^\n" * 6)
    result = cli("predict", table, *CHAIN, "--out", "out.csv", "--plot", "out.svg")
    assert "[red]" in result.out
    assert "'=1+1" in Path("out.csv").read_text()
    ours = cli("predict", table, *CHAIN, "--out", "out.nc", "--json").json()
    scored = cli("score", "out.csv", "--order", 1, "--json").json()
    assert scored["certificates"][1] == pytest.approx(ours["certificates"][1])
    assert xr.load_dataset("out.nc")["log_scores"].sum() == pytest.approx(ours["log_evidence"])
    assert "No fixed rule" in cli("score", "out.csv").text


def test_simulate_is_the_papers_experiment(cli):
    facts = cli("simulate", "--json", "--out", "study.nc", "--plot", "study.png").json()
    last = facts["by_time"][-1]
    found = [
        last[name]
        for name in ("time", "mean_regret", "quantile", "mean_tv", "divergence", "tail_kl", "tail_redundancy")
    ]
    assert found == pytest.approx([1000, 0.0094, 0.020, 0.0464, 14.8, 1.26, 0.289], rel=0.06)
    assert hp.summarise(xr.load_dataset("study.nc")).loc["tail_kl", "envelope"] == last["tail_kl"]
    assert (
        "no envelope applies" in cli("simulate", "--runs", 1, "--loss", "log", "--truth-order", 1, "--out", "a.csv").out
    )


def test_plan(cli):
    text = cli("plan", "--regret", 0.289).text
    assert text.startswith("Enough: 129 rounds")
    assert "worst case before any data, by the envelope tail_leader" in text
    assert "hpregret simulate" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("predict nowhere.csv", "nowhere.csv"),
        ("predict a.csv --column sky", "'sky'"),
        ("predict a.csv", "--column"),
        ("predict a.csv --column y --states a,c", "'b'"),
        ("predict empty.csv", "empty"),
        ("predict a.csv --column y --delta 2", "--delta takes"),
        ("predict a.csv --column y --order -1", "order takes"),
        ("predict a.csv --column y --order 1000000000", "order takes"),
        ("predict a.csv --column y --loss costs.csv", "costs.csv"),
        ("predict a.csv --column y --model chain", "model takes"),
        ("predict a.csv --column y --concentration 1", "no option concentration"),
        ("predict a.csv --column y --model universal --engine nuts", "closed form only"),
        ("predict a.csv --column y --model broken.py:model", "ZeroDivisionError"),
        ("predict a.csv --column y --plot a.bmp", ".png"),
        ("predict a.csv --column y --device tpu", "no TPU"),
        ("predict a.csv --column y --next out.csv", "a file of its own"),
        ("predict a.csv --column y --next a.csv", "replace the input"),
        ("predict a.csv --column y --overlap skip", "--state"),
        ("predict a.csv --wide x", "FIRST:LAST"),
        ("predict a.csv --column y --separator >", "splits nothing"),
        ("simulate --runs 0", "runs takes"),
        ("simulate --states 0", "states takes"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(cli, arguments, cause):
    given = {"a.csv": "x,y\n1,a\n2,b\n", "empty.csv": "", "costs.csv": "action,a,b\ngo,1,x\n", "broken.py": "1 / 0"}
    for name, text in given.items():
        write(name, text)
    result = cli(*arguments.split(), "--out", "out.csv", status=2)
    assert cause in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert {path.name for path in Path().iterdir()} == given.keys()


def test_the_input_is_never_overwritten(cli):
    assert "replace the input" in cli("predict", write("a.csv", "y\na\n"), "--out", "a.csv", status=2).err
    assert Path("a.csv").read_text() == "y\na\n"


def test_help_imports_nothing_heavy():
    code = "import sys, hpregret.cli; assert not {'jax', 'numpy', 'pandas', 'rich'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
