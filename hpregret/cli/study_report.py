"""The report of `hpregret simulate`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hpregret.cli.wording import counted, figure, paragraph, section, table
from hpregret.display import exact_percent
from hpregret.studies.summary import envelopes_of, summarise

if TYPE_CHECKING:
    import xarray as xr

_DELTAS = (0.1, 0.01, 0.001, 0.0001)
# A quantile is shown only if this many runs lie beyond it.
_RUNS_IN_TAIL = 10


def by_time(study: "xr.Dataset", times: Iterable[int]) -> pd.DataFrame:
    """The mean and the 1 − δ quantile of regret, V_T, D and the envelopes, with a row for each time."""
    rows = {}
    for time in times:
        at = study.sel(time=time)
        regret = at["regret"].values
        rows[time] = {"mean_regret": regret.mean(), "quantile": np.quantile(regret, 1 - study.attrs["delta"])}
        rows[time] |= {name: at[name].item() for name in ("mean_tv", "mean_tv_error", "divergence", "divergence_error")}
        rows[time] |= dict(zip(study["bound"].values.tolist(), at["envelope"].values, strict=True))
    return pd.DataFrame.from_dict(rows, "index").rename_axis("time")


def by_delta(study: "xr.Dataset") -> pd.DataFrame:
    regret, rows = study["regret"].values[:, -1], {}
    for delta in (delta for delta in _DELTAS if delta * len(regret) >= _RUNS_IN_TAIL):
        tails = {name: path[-1] for name, path in envelopes_of(study, delta).items() if name.startswith("tail")}
        rows[delta] = {"quantile": np.quantile(regret, 1 - delta)} | tails
    return pd.DataFrame.from_dict(rows, "index").rename_axis("delta")


def _milestones(study: "xr.Dataset") -> list[int]:
    horizon = study.attrs["horizon"]
    return sorted({10**power for power in range(1, len(str(horizon)))} | {horizon})


def study_facts(study: "xr.Dataset") -> dict[str, Any]:
    tables = {"by_time": by_time(study, _milestones(study)), "envelopes": summarise(study), "by_delta": by_delta(study)}
    return study.attrs | {name: frame.reset_index().to_dict("records") for name, frame in tables.items()}


def study_report(study: "xr.Dataset") -> str:
    facts, level = study.attrs, exact_percent(1 - study.attrs["delta"])
    times = by_time(study, _milestones(study))
    tails = [name for name in times if name.startswith("tail")]
    rows = [["T", "mean regret", f"{level} quantile", "V_T", "D", *tails]]
    for time, row in times.iterrows():
        rows.append(
            [f"{time:,}", *(figure(row[name]) for name in ("mean_regret", "quantile", "mean_tv", "divergence", *tails))]
        )
    last = times.iloc[-1]
    errors = f"{figure(last['mean_tv_error'], 2)} and {figure(last['divergence_error'], 2)}"
    meanings = (
        "V_T is the mean total variation from the truth and D the total KL divergence, with standard errors "
        f"{errors} in the last row."
    )
    truth = "a law drawn from the learner's own prior" if facts["truth"] == facts["family"] else facts["truth"]
    about = (
        f"Learner: {facts['family']}.",
        f"Truth: {truth}.",
        f"Loss: {facts['loss']}. Engine: {facts['engine']}, on {facts['device']}.",
    )
    parts = [
        section(
            f"Average regret a round, over {counted(facts['runs'], 'run')}",
            table(rows, ">" * len(rows[0])),
            paragraph(meanings),
        ),
        _envelopes(study, level),
        _deltas(study),
        section("About this study", *map(paragraph, about)),
    ]
    return "\n\n".join(part for part in parts if part)


def _envelopes(study: "xr.Dataset", level: str) -> str:
    summary = summarise(study)
    if summary.empty:
        return "The log loss is unbounded, so no envelope applies."
    rows = [["envelope", "value", "bounds the", "realised", "times above", "exceeded", "vacuous"]]
    for name, row in summary.iterrows():
        on_average = name.startswith("expected")
        exceeded = ("yes" if row["exceeded"] else "no") if on_average else f"{100 * row['exceeded']:.3g}% of runs"
        vacuous = "still" if row["vacuous"] else f"to T = {row['vacuous_until']:,}" if row["vacuous_until"] else "never"
        bounded = "mean" if on_average else f"{level} quantile"
        rows.append(
            [name, figure(row["envelope"]), bounded, figure(row["realised"]), figure(row["ratio"]), exceeded, vacuous]
        )
    note = "A vacuous envelope exceeds the largest possible regret. pathwise differs by run; its own quantile is shown."
    return section(f"The envelopes at T = {study.attrs['horizon']:,}", table(rows, "<><>>><"), paragraph(note))


def _deltas(study: "xr.Dataset") -> str:
    deltas = by_delta(study)
    if deltas.empty:
        return ""
    rows = [["delta", "realised quantile", *deltas.columns[1:]]]
    rows += [[f"{delta:g}", *map(figure, row)] for delta, row in deltas.iterrows()]
    return section("Further into the tail", table(rows, ">" * len(rows[0])))
