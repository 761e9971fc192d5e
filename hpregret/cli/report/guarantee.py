"""How much better anything could have done, in a few lines, and by assumed order for those who ask."""

import math

from hpregret.certificates import Certificate
from hpregret.certificates.refutation import CHANGE, LONGER_MEMORY, MEMORY_OF_NUMBERS, TOGETHER
from hpregret.cli.findings import Findings
from hpregret.cli.wording import counted, measure_of, model_name, paragraph, rounded_up, section, short, table
from hpregret.display import exact_percent
from hpregret.families import Adaptive, Markov, Mixture
from hpregret.losses import ZeroOne

_CAUSES = (LONGER_MEMORY, CHANGE, MEMORY_OF_NUMBERS)


def guarantee(findings: Findings) -> str:
    order = _chosen_order(findings)
    certificate = findings.certificate(order)
    if order is None:
        reading = _martingale_reading(findings, certificate)
        return (
            section("Guarantee", paragraph(reading + _advice(findings, certificate)))
            if findings.run.scored.any()
            else ""
        )
    if certificate.hindsight is None:
        return ""
    readings = _hindsight_reading(findings, order, certificate), _oracle_reading(findings, order, certificate)
    return section("Guarantee", paragraph(" ".join(readings) + _advice(findings, certificate)))


def _advice(findings: Findings, certificate: Certificate) -> str:
    """What to try, once the data have refuted an assumption."""
    family = findings.run.family
    if not certificate.refuted:
        return ""
    explains = "if a column that is known in advance explains it, such as the month, name it with --given"
    if certificate.reason == TOGETHER:
        return f" The bound takes the groups as independent; {explains}."
    if isinstance(family, Adaptive) or (isinstance(family, Mixture) and family.switching):
        if certificate.reason == LONGER_MEMORY:
            return " These forecasts already weigh longer memories; a higher --order allows longer ones still."
        label = f"; {explains}" if findings.run.states and not family.labelled else ""
        return f" These forecasts already follow change, and --plot shows when it came{label}."
    trial = "hpregret predict with its default model, adaptive" if family is None else "--model adaptive"
    if certificate.reason == CHANGE:
        return f" Try {trial}, which follows change; or, {explains}."
    if findings.run.states:
        return f" Try a higher --order, or {trial}, which needs none."
    return f" Try {trial}, or give the model lags, a season or a level that drifts."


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


def _read(findings: Findings, order: int) -> str:
    """What a chain of this order looks at."""
    step, given = findings.step, findings.assumed.chain.given
    past = [f"the last {step}" if order == 1 else f"the last {order} {step}s"] * bool(order)
    return " and ".join(past + ([] if given is None else [f"the {short(given)}"]))


def _amount(findings: Findings, value: str, certificate: Certificate) -> str:
    measure = "mistakes" if isinstance(findings.run.loss, ZeroOne) else f"in {measure_of(findings.run.loss)}"
    these = "this" if certificate.rounds == 1 else "these"
    return f"{value} {measure} per {findings.unit}, on {these} {counted(certificate.rounds, findings.unit)}"


def _hindsight_reading(findings: Findings, order: int, certificate: Certificate) -> str:
    regret = certificate.hindsight or 0.0
    rule = (
        f"fixed rule that looks at {read}" if (read := _read(findings, order)) else "fixed rule that ignores the past"
    )
    amount = _amount(findings, rounded_up(regret).removeprefix("-"), certificate)
    if regret < -1e-12:
        return f"These forecasts beat every {rule}, by at least {amount}."
    return f"No {rule}, even one chosen in hindsight, would have saved more than {amount}."


def _oracle_reading(findings: Findings, order: int, certificate: Certificate) -> str:
    if read := _read(findings, order):
        assumption = f"the chances depend only on {read}, in the same way throughout"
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
    if certificate.refuted and findings.mixes_autoregressions:
        return (
            "To bound what knowing the true chances would have saved, one must assume that the data follow a single "
            "linear autoregression throughout. The data refute each of those that were tested, at level "
            f"{certificate.delta:g}."
        )
    claim = (
        f"then with probability {exact_percent(1 - certificate.delta)}, knowing them would have saved at most "
        f"{_amount(findings, rounded_up(certificate.bound or 0), certificate)}"
    )
    model = "this model" if certificate.assume is findings.run.family else model_name(certificate.assume)
    reading = _conditional(f"the data follow {model}, with some fixed values of its parameters", claim, certificate)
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
