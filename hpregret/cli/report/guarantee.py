"""How much better anything could have done, in a few lines, and by assumed order for those who ask."""

import math

from hpregret.certificates import Certificate
from hpregret.cli.findings import Findings
from hpregret.cli.wording import counted, measure_of, paragraph, rounded_up, section, table
from hpregret.families import Markov
from hpregret.losses import ZeroOne

_CAUSES = ("longer memory", "change over time")


def guarantee(findings: Findings) -> str:
    order = _chosen_order(findings)
    certificate = findings.certificate(order)
    if order is None:
        return section("Guarantee", paragraph(_martingale_reading(findings, certificate)))
    if certificate.hindsight is None:
        return ""
    readings = _hindsight_reading(findings, order, certificate), _oracle_reading(findings, order, certificate)
    return section("Guarantee", paragraph(" ".join(readings)))


def _is_roomy(order: int, certificate: Certificate) -> bool:
    """With nearly as many contexts as rounds, a rule chosen in hindsight has simply memorised the data."""
    return not order or certificate.rounds > 4 * (certificate.contexts or 0)


def _chosen_order(findings: Findings) -> int | None:
    """A chain's own order; otherwise the lowest that the data do not refute, or the highest that says anything."""
    highest = findings.orders[-1]
    if highest is None or (isinstance(findings.run.family, Markov) and findings.certificate(highest).rounds):
        return highest
    for order in range(highest + 1):
        if not _is_roomy(order, findings.certificate(order)):
            return order - 1
        if not findings.certificate(order).refuted:
            return order
    return highest


def _last(order: int, step: str) -> str:
    return f"the last {step}" if order == 1 else f"the last {order} {step}s"


def _amount(findings: Findings, value: str, certificate: Certificate) -> str:
    measure = "mistakes" if isinstance(findings.run.loss, ZeroOne) else f"in {measure_of(findings.run.loss)}"
    these = "this" if certificate.rounds == 1 else "these"
    return f"{value} {measure} per {findings.unit}, on {these} {counted(certificate.rounds, findings.unit)}"


def _hindsight_reading(findings: Findings, order: int, certificate: Certificate) -> str:
    regret = certificate.hindsight or 0.0
    rule = f"fixed rule that looks at {_last(order, findings.step)}" if order else "fixed rule that ignores the past"
    amount = _amount(findings, rounded_up(regret).removeprefix("-"), certificate)
    if regret < -1e-12:
        return f"These forecasts beat every {rule}, by at least {amount}."
    return f"No {rule}, even one chosen in hindsight, would have saved more than {amount}."


def _oracle_reading(findings: Findings, order: int, certificate: Certificate) -> str:
    if order:
        assumption = f"the chances depend only on {_last(order, findings.step)}, in the same way throughout"
    else:
        assumption = f"every {findings.unit} has the same chances"
    gain = "nothing" if (certificate.hindsight or 0) <= 1e-12 else "no more"
    return _conditional(assumption, f"knowing them would have saved {gain}", certificate)


def _martingale_reading(findings: Findings, certificate: Certificate) -> str:
    if certificate.reason and not certificate.refuted:
        if not math.isfinite(certificate.bound or 0):
            return f"There is no useful bound, because {certificate.reason}."
        amount = _amount(findings, rounded_up(certificate.bound or 0), certificate)
        return (
            f"Whatever the truth, knowing it would have saved at most {amount}. "
            f"There is no better bound, because {certificate.reason}."
        )
    claim = (
        f"then with probability {100 * (1 - certificate.delta):.10g}%, knowing them would have saved at most "
        f"{_amount(findings, rounded_up(certificate.bound or 0), certificate)}"
    )
    reading = _conditional("the data follow this model, with some fixed values of its parameters", claim, certificate)
    by_search = certificate.maximum == "search" and not certificate.refuted
    return reading + (" The bound rests on a numerical search for the likeliest values." if by_search else "")


def _conditional(assumption: str, claim: str, certificate: Certificate) -> str:
    level = f"at level {certificate.delta:g}"
    if certificate.refuted:
        likelier = f": a model with {certificate.reason} fits far better" if certificate.reason in _CAUSES else ""
        return (
            f"To bound what knowing the true chances would have saved, one must assume that {assumption}."
            f" The data refute this {level}{likelier}."
        )
    if certificate.refuted is None:
        return f"If {assumption}, {claim}. This assumption is untested."
    return f"If {assumption}, {claim}. The data do not refute this {level}, which does not prove it."


def table_of_orders(findings: Findings) -> str:
    every = {order: each for order, each in findings.certificates().items() if order is not None}
    if not every:
        return ""
    shown = {order: each for order, each in every.items() if _is_roomy(order, each) or order == _chosen_order(findings)}
    rows = [["order", f"{findings.unit}s covered", "behind the best fixed rule", "as an assumption"]]
    for order, each in shown.items():
        cause = f"refuted: {each.reason}" if each.reason in _CAUSES else "refuted"
        verdict = {True: cause, False: "not refuted", None: "untested"}[each.refuted]
        rows.append([str(order), f"{each.rounds:,}", rounded_up(each.hindsight or 0), verdict])
    remarks = ["A negative value beats every such rule. These do not rank models: a lower order has a weaker oracle."]
    if crowded := sorted(every.keys() - shown.keys()):
        span = f"Order {crowded[0]} has" if len(crowded) == 1 else f"Orders {crowded[0]} to {crowded[-1]} have"
        remarks.insert(0, f"{span} nearly as many contexts as {findings.unit}s, which is too many to say anything.")
    title = f"By assumed order: how many past {findings.step}s matter"
    return section(title, table(rows, ">>><"), *map(paragraph, remarks))
