"""What followed what in the data, as counts that a reader can check."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hpregret.cli.findings import Findings
from hpregret.cli.wording import paragraph, percent, plural, section, short
from hpregret.sequences.contexts import Chain, digits

_SHOWN = 4
_DEEPEST = 4
_FEWEST_VISITS = 10
# A longer past is shown only if its counts come this much closer to the forecast, for each further round.
_CLOSER = 0.01


def lessons(findings: Findings) -> str:
    run = findings.run
    if run.states is None or len(run.states) < 2:
        return ""
    seen = run.rounds.observed
    # For each outcome, the ones 1, 2, ... rounds before it in its group, or -1 where those are unknown.
    lags = [lag[seen] - 1 for lag in digits(Chain(len(run.states), _DEEPEST, None).tails(), run.rounds)]
    outcomes, visits = run.rounds.outcomes[seen], np.bincount(lags[0][lags[0] >= 0], minlength=len(run.states))
    recent = _recent_past(findings)
    first = recent[:1] if recent and visits[recent[0]] else []
    shown = [state for state in dict.fromkeys([*first, *np.argsort(-visits, kind="stable")]) if visits[state]]
    lines = [_sentence(run.states, [state], outcomes[lags[0] == state], state in first) for state in shown[:_SHOWN]]
    if first and len(past := _telling_past(findings, recent, lags, outcomes)) > 1:
        lines[0] = _sentence(run.states, first, outcomes[lags[0] == first[0]], is_now=False)
        lines = [_sentence(run.states, past, outcomes[_follows(past, lags)], is_now=True), *lines[: _SHOWN - 1]]
    if not lines:
        return ""
    if findings.rounds.reading.separator and findings.rounds.reading.end is None:
        lines.append("All this is of sequences that went on. To learn where they stop, give --end LABEL.")
    title = "What was learned" if findings.outlook else "What the outcomes show"
    pooled = f", from all {plural(findings.group_noun)} together" if len(run.group_labels) > 1 else ""
    return section(title + pooled, *map(paragraph, lines))


def _recent_past(findings: Findings) -> list[int]:
    """The latest outcomes of a single sequence that goes on, newest first, as far back as they are known."""
    outlook = findings.outlook
    if not outlook or len(outlook) > 1 or outlook.has_ended:
        return []
    recent = findings.run.rounds.outcomes[: -_DEEPEST - 1 : -1].tolist()
    return recent[: [*recent, -1].index(-1)]


def _follows(past: Sequence[int], lags: list[np.ndarray]) -> np.ndarray:
    return np.all([lag == state for lag, state in zip(lags, past, strict=False)], axis=0)


def _telling_past(findings: Findings, recent: list[int], lags: list[np.ndarray], outcomes: np.ndarray) -> list[int]:
    """As much of the recent past as best accounts for the forecast."""
    assert findings.outlook is not None
    chances, chain = findings.outlook.of(0).next, findings.assumed.chain
    if chances is None or chain is None:
        return recent[:1]

    def distance(depth: int) -> float:
        counts = np.bincount(outcomes[_follows(recent[:depth], lags)], minlength=len(chances))
        if depth > 1 and counts.sum() < _FEWEST_VISITS:
            return np.inf
        return abs(counts / counts.sum() - list(chances.values())).sum() / 2 + _CLOSER * depth

    return recent[: min(range(1, min(len(recent), chain.order) + 1), key=distance, default=1)]


def _sentence(states: Sequence[Any], past: Sequence[int], after: np.ndarray, is_now: bool) -> str:
    counts = pd.Series(after).value_counts().sort_index()
    counts = counts.iloc[np.lexsort((counts.index != past[0], -counts))]
    if len(states) == 2 and past[0] in counts:
        counts = counts[[past[0]]]
    (state, count), *others = counts[: 1 if len(states) == 2 else 3].items()
    share = {1: "every time", 0.5: "half the time"}.get(
        count / len(after), f"{percent(count / len(after), 0)} of the time"
    )
    rest = " or ".join(f"{_name(states, past, other)} ({percent(n / len(after), 0)})" for other, n in others)
    context = " then ".join(short(states[state]) for state in reversed(past))
    return (
        f"After {context}{' (as now)' if is_now else ''} came {_name(states, past, state)}, {share}"
        f" ({count:,} of {len(after):,}){f', else mostly {rest}' if rest else ''}."
    )


def _name(states: Sequence[Any], past: Sequence[int], state: int) -> str:
    return short(states[state]) + (" again" if state == past[0] else "")
