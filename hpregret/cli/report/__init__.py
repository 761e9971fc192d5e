"""The report of `predict` and `score`, for a reader who is no specialist. It says no more than is proved."""

import math
from pathlib import Path

from hpregret.cli.findings import Findings
from hpregret.cli.report.forecast import forecast
from hpregret.cli.report.guarantee import guarantee, table_of_orders
from hpregret.cli.report.lessons import lessons
from hpregret.cli.report.verdict import verdict
from hpregret.cli.wording import counted, figure, model_name, paragraph, section
from hpregret.files.spelling import NUMBER

_MANY_NUMBERS = 10


def report(findings: Findings, with_orders: bool, next_file: Path | None) -> str:
    parts = [forecast(findings, next_file), verdict(findings), lessons(findings), guarantee(findings)]
    parts += [table_of_orders(findings) if with_orders else "", _provenance(findings)]
    return "\n\n".join(part for part in parts if part)


def _provenance(findings: Findings) -> str:
    run, health, gaps = findings.run, findings.run.health, findings.rounds.gaps
    lines = [*findings.notes]
    if missing := int((~run.rounds.observed).sum()):
        absent = f", of which {gaps:,} had no row" if gaps else ""
        lines.append(f"Missing: {counted(missing, findings.unit)}{absent}. A gap keeps its place, and is not scored.")
    if (
        run.states
        and len(run.states) > _MANY_NUMBERS
        and not findings.rounds.reading.edges
        and all(NUMBER.fullmatch(str(x)) for x in run.states)
    ):
        lines.append(
            f"The {len(run.states):,} different outcomes were taken as labels. If they are quantities, give --numbers."
        )
    if run.family is not None:
        lines.append(f"Model: {model_name(run.family)}. Engine: {health.engine}, on {run.device}.")
    bits = -run.log_evidence / max(int(run.scored.sum()), 1) / math.log(2)
    per_round = f", or {figure(bits)} bits per {findings.unit}" if run.states else ""
    lines.append(f"Log score: {run.log_evidence:,.1f}{per_round}. Of two models, prefer the higher score.")
    facts = {name: value for name, value in health.summary().items() if isinstance(value, int | float)}
    if facts:
        lines.append(f"Engine health: {', '.join(f'{name} {figure(value, 4)}' for name, value in facts.items())}.")
    return section("About this run", *map(paragraph, [*lines, *health.warnings, *health.notes]))
