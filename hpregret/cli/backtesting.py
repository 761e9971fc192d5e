"""`hpregret backtest`: from a file to a summary by step."""

import re
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import pandas as pd

from hpregret import checks, recipes
from hpregret.backtests import Backtest, backtest
from hpregret.cli import outputs
from hpregret.cli.choices import Choices, recipe_from
from hpregret.cli.outlook import as_cell, is_autoregressive
from hpregret.cli.wording import counted, figure, measure_of, model_name, paragraph, percent, section, table
from hpregret.display import exact_percent
from hpregret.files.sequence_file import SequenceFile
from hpregret.files.spelling import NUMBER
from hpregret.online.exports import dataset
from hpregret.sequences.data import LaidOut
from hpregret.times import Timeline, show_time


def backtest_file(given: SimpleNamespace) -> None:
    checks.fraction("--level", given.level)
    recipe = recipe_from(given)
    outputs.check_outputs([given.file, recipe.file, recipes.cost_file(given.loss)], out=given.out, plot=given.plot)
    choices = Choices(given, recipe)
    sequence = choices.read_whole()
    outputs.check_shown(given, sequence)
    family, loss = choices.family(sequence), choices.loss(sequence.states)
    test = backtest(
        family,
        choices.outcomes(sequence),
        given.steps,
        _since(given.since, sequence),
        given.every,
        given.level,
        loss,
        choices.engine,
        sequence.groups,
        sequence.covariates,
        given.seed,
        period=given.period,
        counts=is_autoregressive(family),
        time=LaidOut(_timeline(sequence), sequence.reading),
    )
    text = outputs.json_text(_facts(test, sequence)) if given.json else _report(test, sequence)
    if given.out:
        frame = test.to_frame()
        frame = frame.assign(set=frame["set"].map(as_cell)) if "set" in frame else frame
        outputs.write_results(given.out, lambda: frame, partial(_dataset, frame))
    if given.plot:
        from hpregret import plots

        panels = [partial(draw, test, group=given.show) for draw in (plots.errors, plots.coverage)]
        outputs.write_figure(given.plot, panels, panel_height=3.3)
    print(text)


def _timeline(sequence: SequenceFile) -> Timeline | None:
    """With its gaps marked, since a position counts the file's rows."""
    line = sequence.timeline
    return line and replace(line, is_gap=sequence.is_gap[line.rows])


def _since(text: str | None, sequence: SequenceFile) -> Any:
    """Among dates, text such as 2022.10 stays text."""
    if text is None or re.fullmatch(r"\s*(0|-?[1-9]\d*)\s*", text):
        return text and int(text)
    are_dates = sequence.times is not None and sequence.times.dtype.kind == "M"
    return text if are_dates or not NUMBER.fullmatch(text) else float(text)


def _dataset(frame: pd.DataFrame) -> Any:
    return dataset(
        {name: column.to_numpy() for name, column in frame.drop(columns="time").items()}, pd.Index(frame["time"])
    )


def _facts(test: Backtest, sequence: SequenceFile) -> dict[str, Any]:
    facts = {"summary": test.summary().reset_index().to_dict("records")}
    if sequence.groups is not None:
        facts["by_group"] = test.summary(by="group").reset_index().to_dict("records")
    about = {
        "since": show_time(test.since),
        "level": test.level,
        "period": test.period,
        "model": repr(test.family),
        "loss": repr(test.loss),
    }
    return facts | about | {"health": test.health.summary(), "notes": [sequence.description]}


def _report(test: Backtest, sequence: SequenceFile) -> str:
    summary, unit, level = test.summary(), sequence.unit, exact_percent(test.level)
    are_numbers = "mae" in summary
    is_scaled = are_numbers and sequence.groups is not None and summary["mase"].notna().any()
    error, held = ("mae", "intervals") if are_numbers else ("loss", "sets of labels")
    errors = {"these forecasts": error, "naive": f"naive_{error}"}
    errors |= {"seasonal naive": f"seasonal_naive_{error}"} if test.period > 1 else {}
    scores = (
        errors
        | ({"CRPS": "crps"} if are_numbers else {})
        | ({"MASE": "mase"} if is_scaled else {})
        | {"log score": "log_score"}
    )
    rows = [["step", "forecasts", *scores]]
    rows += [
        [str(step), f"{row['count']:,.0f}", *(figure(row[x]) for x in scores.values())]
        for step, row in summary.iterrows()
    ]
    measure = "the absolute error of the median" if are_numbers else measure_of(test.loss)
    seasonal = f", and the seasonal naive rule the outcome of {counted(test.period, unit)} before" * (test.period > 1)
    meanings = f"The first columns are {measure}, per forecast. The naive rule repeats the last outcome{seasonal}."
    meanings += " CRPS is the error of the whole distribution." * are_numbers
    meanings += " MASE is each group's error over its own seasonal naive error before scoring began." * bool(is_scaled)
    meanings += " A higher log score is better."
    wins = int((summary[error] < summary[[*errors.values()][1:]].min(axis=1)).sum())
    rivals = "both naive rules" if test.period > 1 else "the naive rule"
    title = f"Backtest: these forecasts did better than {rivals} at {wins} of {counted(len(summary), 'step')}"

    size = "calibrated_width" if are_numbers else "set_size"
    covered = [["step", "the model's", "calibrated", "guaranteed within", "mean width" if are_numbers else "mean size"]]
    for step, row in summary.iterrows():
        bound = percent(row["coverage_bound"]) if row["coverage_bound"] < max(test.level, 1 - test.level) else "too few"
        covered.append(
            [str(step), percent(row["coverage"]), percent(row["calibrated_coverage"]), bound, figure(row[size])]
        )
    promise = (
        f"Calibrated {held} grow after a miss and shrink otherwise. On any data, their share is within the guaranteed "
        f"distance of {level}, which shrinks as the forecasts grow in number."
    )
    began = f"Scoring began at {'position ' * (test.timeline is None)}{show_time(test.since)}."
    about = [sequence.description, began, f"Model: {model_name(test.family)}. Engine: {test.health.engine}."]
    return "\n\n".join(
        [
            section(title, table(rows, ">" * len(rows[0])), paragraph(meanings)),
            section(f"How often the {level} {held} held the outcome", table(covered, ">>>>>"), paragraph(promise)),
            section("About this backtest", *map(paragraph, [*about, *test.health.warnings, *test.health.notes])),
        ]
    )
