"""What comes next, and what to do about it."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpregret.cli.findings import Findings
from hpregret.cli.outlook import NextRound, Outlook
from hpregret.cli.wording import counted, figure, figures, paragraph, percent, section, short, table
from hpregret.display import brief, exact_percent
from hpregret.losses import Costs, ZeroOne

_SHOWN_STATES = 5
_SHOWN_GROUPS = 5
_SHOWN_COLUMNS = 3
_BAR_WIDTH = 30
_NEEDS_COVARIATES = "The model needs its covariates: add a last row that has them, with the outcome left empty."
_NEEDS_STEPS = "The model needs its covariates: add a row that has them for each step, with the outcome left empty."
_FAILED = "A sequence that the model could not follow has no forecast. The last section says why."
_NEEDS_ROUNDS = "The model needs more rounds of a sequence before it can forecast it."


def forecast(findings: Findings, next_file: Path | None) -> str:
    outlook = findings.outlook
    if not outlook:
        return ""
    if outlook.steps > 1:
        return _by_step(findings, outlook, next_file)
    if outlook.has_ended:
        title = f"Forecast for the first {findings.step} of a new {findings.group_noun}, since all of these have ended"
        return section(title, *_in_full(findings, outlook.of(0)))
    if len(outlook) > 1:
        return _by_group(findings, outlook, next_file)
    only = outlook.of(0)
    group = "" if only.group is None else f", in {findings.group_noun} {short(only.group)}"
    time = "" if only.time is None else f", {only.time}"
    return section(f"Forecast for the next {findings.step}{time}{group}", *_in_full(findings, only))


def _ranked(chances: dict[Any, float]) -> list[tuple[Any, float]]:
    return sorted(chances.items(), key=lambda item: -item[1])


def _in_full(findings: Findings, coming: NextRound) -> list[str]:
    if coming.next is None:
        return [paragraph(*_why_none(findings, [coming]))]
    if findings.run.states is None:
        rows = [[name, text, ""] for name, text in _numbers([coming])[0].items()]
    else:
        ranked = _ranked(coming.next)
        count = _SHOWN_STATES + (len(ranked) == _SHOWN_STATES + 1)
        rows = [[short(label), percent(p), "#" * round(p * _BAR_WIDTH)] for label, p in ranked[:count]]
        if rest := ranked[count:]:
            rows.append([f"({counted(len(rest), 'other')})", percent(sum(p for _, p in rest)), ""])
    advice = "" if coming.action is None else paragraph(_advice(findings, coming))
    return [table(rows, "<><"), advice, *_on_calibration(findings, [coming])]


def _why_none(findings: Findings, shown: Sequence[NextRound]) -> list[str]:
    needs = (
        _NEEDS_ROUNDS if not findings.rounds.covariates else _NEEDS_STEPS if shown[-1].step > 1 else _NEEDS_COVARIATES
    )
    outlook = findings.outlook
    reasons = (_FAILED if outlook and outlook.has_failed(each.group) else needs for each in shown if each.next is None)
    return list(dict.fromkeys(reasons))


def _numbers(every: Sequence[NextRound]) -> list[dict[str, str]]:
    """The cells of some forecasts of numbers, all to the same precision."""
    named = []
    for coming in every:
        forecast, calibrated = coming.next or {"quantiles": {}}, coming.calibrated or {}
        others = {name: x for name, x in (forecast | calibrated).items() if name in ("mean", "low", "high")}
        own = forecast["quantiles"] | others
        named.append({name: x for name, x in own.items() if not math.isnan(x)})
    quantiles = [x for own in named for name, x in own.items() if name != "mean"]
    rows = []
    for coming, own in zip(every, named, strict=True):
        texts = dict(zip(own, figures([*own.values()], quantiles), strict=True))
        row = {name: texts[key] for key, name in {0.5: "median", "mean": "mean"}.items() if key in texts}
        levels = [name for name in texts if isinstance(name, float) and name != 0.5]
        if len(levels) == 2 and math.isclose(sum(levels), 1):
            row[f"{exact_percent(round(levels[1] - levels[0], 12))} interval"] = " to ".join(texts[x] for x in levels)
        else:
            row |= {f"{exact_percent(level)} quantile": texts[level] for level in levels}
        if "low" in texts:
            row[f"calibrated {_level(coming)}"] = (
                f"{texts['low']} to {texts['high']}" if own["low"] <= own["high"] else "empty"
            )
        rows.append(row)
    return rows


def _level(coming: NextRound) -> str:
    return exact_percent((coming.calibrated or {})["level"])


def _labels(coming: NextRound) -> str:
    held = (coming.calibrated or {})["set"]
    more = f" and {len(held) - _SHOWN_STATES} more" if held[_SHOWN_STATES:] else ""
    return ", ".join(map(short, held[:_SHOWN_STATES])) + more


def _on_calibration(findings: Findings, shown: Sequence[NextRound]) -> list[str]:
    first = shown[0]
    if first.calibrated is None:
        return []
    if findings.run.states is None:
        text = (
            f"Calibrated intervals learn from past misses, and in the long run hold {_level(first)} of the outcomes "
            "even if the model is wrong."
        )
    elif len(shown) == 1 and len(findings.run.states) > 2:
        text = f"Calibrated set: {_labels(first) or 'empty'}. Over time, such sets hold {_level(first)} of outcomes."
    else:
        return []
    return [paragraph(text)]


def _by_step(findings: Findings, outlook: Outlook, next_file: Path | None) -> str:
    noun, count = findings.group_noun, 1 if outlook.has_ended else min(len(outlook), _SHOWN_COLUMNS)
    shown = [each for number in range(count) for each in outlook.steps_of(number)]
    cells = [
        ({noun: short(each.group)} if len(outlook) > 1 and not outlook.has_ended else {})
        | {"step": str(each.step)}
        | ({"when": each.time} if each.time else {})
        | own
        for each, own in zip(shown, _cells(findings, shown), strict=True)
    ]
    remarks = _why_none(findings, shown)
    remarks += [_the_rest(count, outlook, next_file)] * (len(outlook) > count and not outlook.has_ended)
    span = counted(outlook.steps, findings.step)
    title = f"Forecast for the first {span} of a new {noun}" if outlook.has_ended else f"Forecast for the next {span}"
    return section(title, _table(cells), *map(paragraph, remarks), *_on_calibration(findings, shown))


def _table(cells: list[dict[str, str]]) -> str:
    header = list(dict.fromkeys(name for row in cells for name in row))
    return table([header, *([row.get(name, "") for name in header] for row in cells)], "<" * len(header))


def _the_rest(count: int, outlook: Outlook, next_file: Path | None) -> str:
    where = f"All are in {next_file}." if next_file else "For all of them, give --next FILE.csv or --json."
    return f"These are the first {count} of {len(outlook):,}. {where}"


def _advice(findings: Findings, coming: NextRound) -> str:
    action, losses = brief(coming.action), coming.expected_losses
    if losses is None:
        return f"Best action: {action}"
    others = sorted(((loss, name) for name, loss in losses.items() if name != coming.action), key=lambda pair: pair[0])
    own = losses[coming.action]
    tied = [short(name) for loss, name in others if loss - own <= 1e-9 * findings.run.loss.range]
    tie = f" (a tie with {', '.join(tied[:3])}{' and more' if tied[3:] else ''})" if tied else ""
    if isinstance(findings.run.loss, ZeroOne):
        return f"Best guess: {action}{tie}, with a chance of {percent(own)} of being wrong."
    rivals = ", ".join(f"{figure(loss)} for {short(name)}" for loss, name in others[:_SHOWN_STATES])
    return f"Best action: {action}{tie}. Its expected cost is {figure(own)}{f', against {rivals}' if rivals else ''}."


def _by_group(findings: Findings, outlook: Outlook, next_file: Path | None) -> str:
    noun, loss = findings.group_noun, findings.run.loss
    shown = [outlook.of(number) for number in range(min(len(outlook), _SHOWN_GROUPS))]
    last_outcomes = findings.rounds.frame.drop_duplicates("group", keep="last").set_index("group")["outcome"].dropna()
    lasts = ("" if (last := last_outcomes.get(each.group)) is None else short(brief(last)) for each in shown)
    rows = zip(shown, lasts, _cells(findings, shown), strict=True)
    cells = [{noun: short(each.group), "last seen": last} | own for each, last, own in rows]
    times = {own[0] for own in outlook.times}
    if len(times) > 1:
        cells = [{noun: "", "when": each.time or ""} | row for each, row in zip(shown, cells, strict=True)]

    remarks = _why_none(findings, shown)
    if len(outlook) > len(shown):
        if isinstance(loss, Costs):
            remarks += _tally(outlook)
        remarks.insert(0, _the_rest(len(shown), outlook, next_file))
    time = f", {shown[0].time}," if len(times) == 1 and shown[0].time else ""
    title = f"Forecast for the next {findings.step}{time} for each of {counted(len(outlook), noun)}"
    return section(title, _table(cells), *map(paragraph, remarks), *_on_calibration(findings, shown))


def _tally(outlook: Outlook) -> list[str]:
    """How many groups call for each action. Those that call for a less usual one are named."""
    takers: dict[Any, list[str]] = {}
    for each in outlook:
        if each.action is not None:
            takers.setdefault(each.action, []).append(short(each.group))
    parts: list[str] = []
    for action, groups in sorted(takers.items(), key=lambda item: -len(item[1]))[:_SHOWN_COLUMNS]:
        named = f" ({', '.join(groups[:_SHOWN_GROUPS])}{', ...' if groups[_SHOWN_GROUPS:] else ''})" if parts else ""
        parts.append(f"{short(action)} for {len(groups):,}{named}")
    others = ", and others for the rest" if len(takers) > len(parts) else ""
    return [f"Best actions in all: {'; '.join(parts)}{others}."] if parts else []


def _cells(findings: Findings, every: Sequence[NextRound]) -> list[dict[str, str]]:
    if findings.run.states is not None:
        return [_more_cells(findings, coming) for coming in every]
    # Each group has its own scale.
    numbers = [row for _, own in itertools.groupby(every, lambda each: each.group) for row in _numbers([*own])]
    return [row | _more_cells(findings, coming) for row, coming in zip(numbers, every, strict=True)]


def _more_cells(findings: Findings, coming: NextRound) -> dict[str, str]:
    cells: dict[str, str] = {}
    if coming.next is None:
        return cells
    if findings.run.states is not None:
        likeliest = _ranked(coming.next)[:_SHOWN_COLUMNS]
        chances = coming.next.items() if len(coming.next) <= _SHOWN_COLUMNS else likeliest
        cells["chances"] = ", ".join(f"{short(label)} ({percent(chance, 0)})" for label, chance in chances)
    if coming.action is not None:
        cells["best guess" if isinstance(findings.run.loss, ZeroOne) else "best action"] = short(brief(coming.action))
    if coming.expected_losses and isinstance(findings.run.loss, Costs):
        cheapest = sorted(coming.expected_losses.items(), key=lambda item: item[1])[:_SHOWN_COLUMNS]
        cells["expected cost"] = ", ".join(f"{short(name)} ({figure(loss)})" for name, loss in cheapest)
    return cells
