"""The report of `predict` and `score`, for a reader who is no specialist. It says no more than is proved."""

import math

from hpregret.cli.findings import Findings
from hpregret.cli.wording import counted, figure, model_name, paragraph, rounded_up, section, table
from hpregret.display import brief, printable
from hpregret.families import Markov
from hpregret.losses import Log, ZeroOne
from hpregret.online import Certificate

_SHOWN_STATES = 8
_BAR_WIDTH = 30
_CAUSES = ("longer memory", "change over time")


def report(findings: Findings) -> str:
    parts = [_forecast(findings), _performance(findings), *_guarantees(findings), _provenance(findings)]
    return "\n\n".join(part for part in parts if part)


def _forecast(findings: Findings) -> str:
    run, forecast, action = findings.run, findings.next, findings.next_action
    group = "" if run.groups is None else f", in group {printable(run.groups[-1])}"
    title = f"Forecast for the next {findings.unit}{group}"
    if forecast is None:
        hint = "The model needs its covariates: add a last row that has them, with the outcome left empty."
        return "" if run.family is None else section(title, paragraph(hint))
    if run.states is None:
        rows = [["mean", figure(forecast["mean"], 4)]]
        rows += [[f"{level:.0%} quantile", figure(value, 4)] for level, value in forecast["quantiles"].items()]
        body = table(rows, "<>")
    else:
        ranked = sorted(forecast.items(), key=lambda item: -item[1])
        shown, rest = ranked[:_SHOWN_STATES], ranked[_SHOWN_STATES:]
        rows = [[printable(label), _percent(p), "#" * round(p * _BAR_WIDTH)] for label, p in shown]
        rows += [[f"({counted(len(rest), 'other')})", _percent(sum(p for _, p in rest)), ""]] if rest else []
        body = table(rows, "<><")
    verb = "Best guess" if isinstance(run.loss, ZeroOne) else "Best action"
    return section(title, body, "" if action is None else f"  {verb}: {brief(action)}")


def _percent(chance: float) -> str:
    return "<0.1%" if 0 < chance < 0.001 else ">99.9%" if 0.999 < chance < 1 else f"{chance:.1%}"


def _performance(findings: Findings) -> str:
    run, unit, scored = findings.run, findings.unit, int(findings.run.scored.sum())
    measure = {ZeroOne: "Mistakes", Log: "Log loss"}.get(type(run.loss), "Mean loss")
    rows = [[rule, figure(loss)] for rule, loss in ({"these forecasts": run.mean_loss} | findings.baselines).items()]
    bits = -run.log_evidence / max(scored, 1) / math.log(2)
    per_round = f", or {figure(bits)} bits per {unit}" if run.states else ""
    score = f"Log score: {run.log_evidence:,.1f}{per_round}. To choose between models, prefer the higher log score."
    return section(f"{measure} per {unit}, over {counted(scored, unit)}", table(rows, "<<"), paragraph(score))


def _each(unit: str) -> str:
    return f"an {unit}" if unit.startswith(("a", "e", "i", "o", "hour")) else f"a {unit}"


def _guarantees(findings: Findings) -> list[str]:
    if None in findings.certificates:
        return [section("Against an oracle", paragraph(_martingale_reading(findings, findings.certificates[None])))]
    by_order = {order: each for order, each in findings.certificates.items() if order is not None}
    # With nearly as many contexts as rounds, a rule chosen in hindsight has simply memorised the data.
    roomy = {order: each for order, each in by_order.items() if each.rounds > 4 * (each.contexts or 0) or not order}
    if isinstance(findings.run.family, Markov) and by_order[max(by_order)].rounds:
        order = max(by_order)
    else:
        order = next((order for order, each in roomy.items() if not each.refuted), max(roomy))
    if by_order[order].hindsight is None:
        return []
    return [
        section("What needs no assumption", paragraph(_hindsight_reading(findings, order, by_order[order]))),
        section("Against an oracle", paragraph(_oracle_reading(findings.unit, order, by_order[order]))),
        _orders(findings.unit, roomy | {order: by_order[order]}, by_order) if len(by_order) > 1 else "",
    ]


def _last(order: int, unit: str) -> str:
    return f"the last {unit}" if order == 1 else f"the last {order} {unit}s"


def _hindsight_reading(findings: Findings, order: int, certificate: Certificate) -> str:
    unit, regret = findings.unit, certificate.hindsight or 0.0
    rule = f"fixed rule that looks at {_last(order, unit)}" if order else "fixed rule that ignores the past"
    span = f"{_each(unit)}, on {'this' if certificate.rounds == 1 else 'these'} {counted(certificate.rounds, unit)}"
    mistakes = isinstance(findings.run.loss, ZeroOne)
    if regret < -1e-12:
        margin = f"{rounded_up(regret).removeprefix('-')} {'mistakes' if mistakes else 'in loss'}"
        return f"These forecasts beat every {rule}, by at least {margin} {span}."
    saving = (
        f"made more than {rounded_up(regret)} fewer mistakes" if mistakes else f"saved more than {rounded_up(regret)}"
    )
    return f"No {rule} would have {saving} {span}."


def _oracle_reading(unit: str, order: int, certificate: Certificate) -> str:
    if order:
        assumption = f"each {unit}'s chances depend only on {_last(order, unit)}, in the same way throughout"
    else:
        assumption = f"every {unit} has the same chances, whatever came before"
    gain = "nothing" if (certificate.hindsight or 0) <= 1e-12 else "at most that much"
    return _conditional(assumption, f"knowing them would have saved {gain}", certificate)


def _martingale_reading(findings: Findings, certificate: Certificate) -> str:
    unit = findings.unit
    if certificate.reason and not certificate.refuted:
        return f"There is no useful bound, because {certificate.reason}."
    claim = (
        f"then with probability {100 * (1 - certificate.delta):.10g}%, knowing them would have saved at most "
        f"{rounded_up(certificate.bound or 0)} {_each(unit)}, on these {counted(certificate.rounds, unit)}"
    )
    return _conditional("the data follow this model, with some fixed values of its parameters", claim, certificate)


def _conditional(assumption: str, claim: str, certificate: Certificate) -> str:
    level = f"at level {certificate.delta:g}"
    if certificate.refuted:
        likelier = f" A model with {certificate.reason} fits them far better." if certificate.reason in _CAUSES else ""
        return (
            f"A bound would have to assume that {assumption}. The data refute this {level}, so there is none. "
            f"The usual causes are longer memory, or change over time.{likelier}"
        )
    verdict = "This assumption is untested."
    if certificate.refuted is not None:
        verdict = f"The data do not refute this assumption {level}, which does not prove it."
    return f"If {assumption}, {claim}. {verdict}"


def _orders(unit: str, shown: dict[int, Certificate], every: dict[int, Certificate]) -> str:
    rows = [["order", f"{unit}s covered", "behind the best fixed rule", "as an assumption"]]
    for order, each in sorted(shown.items()):
        cause = f"refuted: {each.reason}" if each.reason in _CAUSES else "refuted"
        verdict = {True: cause, False: "not refuted", None: "untested"}[each.refuted]
        rows.append([str(order), f"{each.rounds:,}", rounded_up(each.hindsight or 0), verdict])
    crowded = sorted(every.keys() - shown.keys())
    span = (
        f"Order {crowded[0]} has"
        if len(crowded) == 1
        else f"Orders {min(crowded or [0])} to {max(crowded or [0])} have"
    )
    return section(
        f"By assumed order: how many past {unit}s matter",
        table(rows, ">>><"),
        paragraph(f"{span} nearly as many contexts as {unit}s, which is too many to say anything.") if crowded else "",
        paragraph(
            "A negative value beats every such rule. These do not rank models: a lower order has a weaker oracle."
        ),
    )


def _provenance(findings: Findings) -> str:
    run, health = findings.run, findings.run.health
    missing = int((~run.rounds.observed).sum())
    lines = [*findings.notes]
    if missing:
        gaps = f", of which {findings.gaps:,} had no row" if findings.gaps else ""
        lines.append(f"Missing: {counted(missing, findings.unit)}{gaps}. The two sides of a gap are never joined.")
    if run.family is not None:
        lines.append(f"Model: {model_name(run.family)}. Engine: {health.engine}, on {run.device}.")
    facts = {name: value for name, value in health.summary().items() if isinstance(value, int | float)}
    if facts:
        lines.append(f"Engine health: {', '.join(f'{name} {figure(value, 4)}' for name, value in facts.items())}.")
    return section("About this run", *map(paragraph, [*lines, *health.warnings, *health.notes]))
