"""What comes next, and what to do about it."""

from pathlib import Path
from typing import Any

from hpregret.cli.findings import Findings
from hpregret.cli.outlook import NextRound, Outlook
from hpregret.cli.wording import counted, figure, paragraph, percent, section, short, table
from hpregret.display import brief
from hpregret.losses import Costs, ZeroOne

_SHOWN_STATES = 5
_SHOWN_GROUPS = 5
_SHOWN_COLUMNS = 3
_BAR_WIDTH = 30
_NEEDS_COVARIATES = "The model needs its covariates: add a last row that has them, with the outcome left empty."


def forecast(findings: Findings, next_file: Path | None) -> str:
    outlook = findings.outlook
    if not outlook:
        return ""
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
        return [paragraph(_NEEDS_COVARIATES)]
    if findings.run.states is None:
        rows = [["mean", figure(coming.next["mean"], 4), ""]]
        rows += [[f"{level:.0%} quantile", figure(value, 4), ""] for level, value in coming.next["quantiles"].items()]
    else:
        ranked = _ranked(coming.next)
        count = _SHOWN_STATES + (len(ranked) == _SHOWN_STATES + 1)
        rows = [[short(label), percent(p), "#" * round(p * _BAR_WIDTH)] for label, p in ranked[:count]]
        if rest := ranked[count:]:
            rows.append([f"({counted(len(rest), 'other')})", percent(sum(p for _, p in rest)), ""])
    return [table(rows, "<><"), "" if coming.action is None else paragraph(_advice(findings, coming))]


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
    cells = [{noun: short(each.group)} | _cells(findings, each, last_outcomes.get(each.group)) for each in shown]
    times = set(outlook.times)
    if len(times) > 1:
        cells = [{noun: "", "when": each.time or ""} | row for each, row in zip(shown, cells, strict=True)]
    header = list(dict.fromkeys(name for row in cells for name in row))
    body = table([header, *([row.get(name, "") for name in header] for row in cells)], "<" * len(header))

    remarks = [_NEEDS_COVARIATES] if any(each.next is None for each in shown) else []
    if len(outlook) > len(shown):
        if isinstance(loss, Costs):
            remarks += _tally(outlook)
        where = f"All are in {next_file}." if next_file else "For all of them, give --next FILE.csv or --json."
        remarks.insert(0, f"These are the first {len(shown)} of {len(outlook):,}. {where}")
    time = f", {outlook.times[0]}," if len(times) == 1 and outlook.times[0] else ""
    title = f"Forecast for the next {findings.step}{time} for each of {counted(len(outlook), noun)}"
    return section(title, body, *map(paragraph, remarks))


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


def _cells(findings: Findings, coming: NextRound, last: Any) -> dict[str, str]:
    cells = {"last seen": "" if last is None else short(brief(last))}
    if coming.next is None:
        return cells
    if findings.run.states is None:
        cells["mean"] = figure(coming.next["mean"], 4)
        cells |= {f"{level:.0%} quantile": figure(value, 4) for level, value in coming.next["quantiles"].items()}
    else:
        likeliest = _ranked(coming.next)[:_SHOWN_COLUMNS]
        chances = coming.next.items() if len(coming.next) <= _SHOWN_COLUMNS else likeliest
        cells["chances"] = ", ".join(f"{short(label)} ({percent(chance, 0)})" for label, chance in chances)
    if coming.action is not None:
        cells["best guess" if isinstance(findings.run.loss, ZeroOne) else "best action"] = short(brief(coming.action))
    if coming.expected_losses and isinstance(findings.run.loss, Costs):
        cheapest = sorted(coming.expected_losses.items(), key=lambda item: item[1])[:_SHOWN_COLUMNS]
        cells["expected cost"] = ", ".join(f"{short(name)} ({figure(loss)})" for name, loss in cheapest)
    return cells
