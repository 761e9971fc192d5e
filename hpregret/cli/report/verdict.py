"""Whether the forecasts have done better than rules that need no model."""

import numpy as np

from hpregret.cli.findings import Findings
from hpregret.cli.wording import counted, figure, measure_of, paragraph, section, short, table
from hpregret.losses import Costs
from hpregret.online.baselines import BEST_ACTION, best_single_action

# A difference within this many standard errors could well be luck.
_TIE = 2


def verdict(findings: Findings) -> str:
    run, unit = findings.run, findings.unit
    ours, times = run.losses[run.scored], run.rounds.sections()[0]
    span = f"{measure_of(run.loss).capitalize()} per {unit}, over {counted(len(ours), unit)}"
    if not findings.baselines and run.states is None and findings.errors[1]:
        ours, *_ = (rules := dict(findings.errors[1])).values()
        span = f"Absolute error of the median, over the last {counted(len(ours), unit)}"
        span += "" if run.rounds.observed.all() else " with an outcome"
        return _beside(rules.pop("these forecasts"), rules, times[findings.errors[0]], span)
    if not findings.baselines:
        return section("How the forecasts did", paragraph(f"{span}: {figure(run.mean_loss)}.")) if len(ours) else ""
    rules = {_named(findings, rule): losses for rule, losses in findings.baselines.items()}
    if isinstance(run.loss, Costs) and len({losses.tobytes() for losses in list(rules.values())[1:]}) == 1:
        # It takes the best single action, so it would be the same line twice.
        del rules["always the commonest"]
    return _beside(ours, rules, times[run.scored], span)


def _beside(ours: np.ndarray, rules: dict[str, np.ndarray], times: np.ndarray, span: str) -> str:
    results = {rule: _result(ours, losses, times) for rule, losses in rules.items()}
    rows = [["these forecasts", figure(ours.mean()), ""]]
    rows += [[rule, figure(losses.mean()), _remark(results[rule], ours, losses)] for rule, losses in rules.items()]

    hardest = min(rules, key=lambda rule: (results[rule], rules[rule].mean()))
    summary = {
        1: "these forecasts beat " + {1: "the naive rule", 2: "both naive rules"}.get(len(rules), "every naive rule"),
        0: f'a tie with the naive rule "{hardest}"',
        -1: f'these forecasts lost to the naive rule "{hardest}"',
    }
    return section(f"Verdict: {summary[results[hardest]]}", f"  {span}:", table(rows, "<<<", indent=4))


def _named(findings: Findings, rule: str) -> str:
    return f"always {short(best_single_action(findings.run)[0])}" if rule == BEST_ACTION else rule


def _result(ours: np.ndarray, theirs: np.ndarray, times: np.ndarray) -> int:
    """1 for a win, 0 for a tie and -1 for a loss. Groups may move together, so each time counts once."""
    gains = np.bincount(times, theirs - ours)
    if not np.isfinite(gains).all():
        return -1
    return int(np.sign(gains.sum())) if abs(gains.sum()) > _TIE * np.sqrt(gains @ gains) + 1e-9 else 0


def _remark(result: int, ours: np.ndarray, theirs: np.ndarray) -> str:
    if not result:
        return "a tie" if np.isclose(ours.mean(), theirs.mean()) else "a tie: the difference could be luck"
    margin = f" by {figure(abs(theirs.mean() - ours.mean()))}" if np.isfinite(ours.mean()) else ""
    return f"{'worse' if result > 0 else 'better'} than these forecasts{margin}"
