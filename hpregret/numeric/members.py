"""Which smoothing filters the default mixes.

The two long tables were picked one row at a time from about a thousand candidates, each time for the lowest error on
the M3 competition and on simulated series. The lags were chosen on M4's hourly series.
"""

import itertools
from collections.abc import Iterable, Sequence

from hpregret.numeric.smoothing import MOST_HARMONICS, Filters, Smoother

# Quarters, days of the week and months; and to be followed place by place, working days, hours and weeks too.
_LIKELY_PERIODS, _LIKELY_LAGS = (4, 7, 12), (4, 5, 7, 12, 24, 48, 52)
# A week of minutes. A longer season has harmonics only.
_LONGEST_LAG = 10_080
# The prior variance of a covariate's effect, over the noise's.
_EFFECT = 30.0

# α, β, φ, the slope's prior variance, ρ₁, and the prior weight.
_TRENDS = [
    (0.0, 0.0, 1.0, 1.0, 0.5, 1),
    (0.0, 0.005, 0.98, 0.1, 0.0, 1),
    (0.0, 0.02, 0.9, 0.3, 0.0, 1),
    (0.03, 0.0, 1.0, 0.0, 0.5, 1),
    (0.03, 0.005, 0.98, 0.1, 0.0, 1),
    (0.1, 0.0, 1.0, 0.0, 0.0, 1),
    (0.1, 0.0, 1.0, 0.0, 0.5, 1),
    (0.2, 0.0, 1.0, 0.0, 0.5, 2),
    (0.35, 0.017, 0.98, 0.1, 0.5, 1),
    (0.7, 0.0, 1.0, 0.1, 0.0, 2),
    (0.85, 0.0, 1.0, 0.002, 0.5, 1),
    (0.85, 0.0, 1.0, 0.1, 0.0, 5),
    (1.0, 0.0, 1.0, 0.002, 0.5, 3),
    (1.0, 0.0, 1.0, 0.1, 0.0, 1),
    (1.0, 0.05, 0.98, 0.1, 0.0, 1),
    (1.0, 0.2, 0.9, 0.3, 0.0, 2),
    (1.3, 0.0, 1.0, 0.02, 0.0, 1),
    (1.3, 0.0, 1.0, 0.1, 0.0, 2),
    (1.3, 0.065, 0.98, 0.1, 0.0, 3),
    (1.3, 0.26, 0.9, 0.3, 0.0, 1),
]
# α, β, φ, the slope's prior variance, ρ, γ, the season's prior variance and its smoothness. The most useful come first.
_SEASONS = [
    (0.35, 0.0, 1.0, 0.02, (0.0, 0.0), 0.26, 30, 0),
    (0.2, 0.0, 0.99, 0.1, (0.0, 0.0), 0.16, 10, 0),
    (0.85, 0.0, 1.0, 0.1, (0.0, 0.0), 0.03, 10, 0),
    (0.35, 0.0, 1.0, 0.002, (0.0, 0.0), 0.07, 2, 1),
    (0.1, 0.0, 1.0, 0.0, (0.6, 0.0), 0.0, 300, 2),
    (0.1, 0.0, 1.0, 0.002, (0.0, 0.0), 0.18, 300, 2),
    (0.1, 0.0, 1.0, 0.02, (0.0, 0.0), 0.36, 2, 1),
    (0.35, 0.017, 0.98, 0.1, (0.0, 0.0), 0.0, 30, 0),
    (0.2, 0.03, 0.99, 0.3, (0.6, 0.0), 0.08, 1000, 2),
    (0.0, 0.0, 1.0, 0.0, (1.15, -0.25), 0.0, 300, 2),
    (0.7, 0.0, 1.0, 0.1, (0.0, 0.0), 0.18, 2, 1),
    (0.5, 0.0, 1.0, 0.1, (0.0, 0.0), 0.0, 100, 0),
    (0.1, 0.0, 1.0, 0.0, (0.0, 0.0), 0.09, 2, 1),
    (0.2, 0.0, 1.0, 0.002, (0.0, 0.0), 0.48, 10, 0),
    (0.0, 0.0, 1.0, 0.0, (0.6, 0.0), 0.15, 3, 1),
    (0.0, 0.05, 0.8, 0.5, (1.15, -0.25), 0.15, 3, 1),
    (0.35, 0.0, 0.99, 0.1, (0.0, 0.0), 0.39, 100, 0),
    (0.35, 0.0, 1.0, 0.002, (0.0, 0.0), 0.39, 0.3, 0),
    (0.2, 0.0, 1.0, 0.002, (0.0, 0.0), 0.16, 10, 0),
    (0.1, 0.02, 0.9, 0.3, (0.0, 0.0), 0.0, 2, 1),
    (1.0, 0.0, 0.99, 0.1, (0.0, 0.0), 0.12, 2, 1),
    (0.1, 0.0, 1.0, 0.0, (0.0, 0.0), 0.0, 300, 2),
    (0.7, 0.0, 1.0, 0.1, (0.0, 0.0), 0.18, 300, 2),
    (0.35, 0.003, 0.99, 0.1, (0.3, 0.0), 0.39, 10, 0),
    (0.2, 0.0, 1.0, 0.002, (0.0, 0.0), 0.32, 30, 0),
    (0.1, 0.005, 0.98, 0.1, (0.0, 0.0), 0.09, 10, 0),
    (0.2, 0.0, 1.0, 0.1, (0.0, 0.0), 0.08, 10, 0),
    (0.5, 0.005, 0.99, 0.1, (0.0, 0.0), 0.2, 0.3, 0),
    (0.03, 0.005, 0.98, 0.1, (0.0, 0.0), 0.0, 0.3, 0),
    (0.5, 0.0, 0.99, 0.1, (0.0, 0.0), 0.3, 30, 0),
    (0.2, 0.0, 1.0, 0.0, (0.0, 0.0), 0.0, 100, 0),
    (0.0, 0.0, 1.0, 1.0, (1.15, -0.25), 0.4, 30, 1),
    (0.7, 0.007, 0.99, 0.02, (0.0, 0.0), 0.12, 30, 1),
]
_FEW = 10
# With a long second season: α, ρ₁, γ and the seasons' prior variance. A level that is quick would hide that season.
_TWO_SEASONS = [
    (0.003, 0.7, 0.0, 100),
    (0.01, 0.0, 0.0, 30),
    (0.01, 0.4, 0.03, 300),
    (0.03, 0.6, 0.0, 30),
    (0.03, 0.85, 0.05, 1000),
    (0.1, 0.0, 0.05, 300),
    (0.1, 0.4, 0.0, 30),
    (0.4, 0.0, 0.1, 1000),
]
# Running averages: the gains of the shorter season and of the longer, the α and ρ that follow what they leave, and
# whether the member is robust.
_LAGS = [
    (1.0, None, 0.05, (0.85, 0.0), False),
    (None, 0.2, 0.01, (0.6, 0.0), False),
    (None, 0.2, 0.0, (1.3, -0.38), True),
    (1.0, None, 0.0, (1.3, -0.38), False),
    (0.03, 0.15, 1.0, (0.0, 0.0), True),
    (0.6, 0.15, 1.0, (0.0, 0.0), True),
    (0.75, None, 0.1, (0.3, 0.0), True),
    (None, 0.5, 0.01, (0.6, 0.0), False),
    (1.0, None, 0.01, (0.6, 0.0), False),
    (None, 0.2, 1.0, (0.0, 0.0), False),
    (0.03, 0.3, 0.01, (0.6, 0.0), False),
    (0.15, None, 0.0, (0.0, 0.0), False),
]


def banks_for(periods: Sequence[float] | None, columns: int) -> list[Filters]:
    """For seasons of these lengths, or of the likely ones; and for so many columns of covariates."""
    plain, effect = _plain(), _EFFECT * bool(columns)
    plain += [member._replace(effect=effect) for member in plain if effect]
    seasonal = [Smoother(*row, effect=effect, weight=3 / (1 + bool(effect))) for row in _SEASONS]
    # Of several that might be the season, each has fewer members.
    each = seasonal if periods is not None else seasonal[:_FEW]
    banks = [Filters(_on_both_scales(plain), (), columns)]
    banks += [
        Filters(_on_both_scales(each), [own], columns) for own in (_LIKELY_PERIODS if periods is None else periods[:1])
    ]
    if periods and len(periods) > 1:
        both = [
            seasonal[0]._replace(alpha=a, slope=1e-4, rho=(r, 0.0), gamma=g, season=v, smoothness=2)
            for a, r, g, v in _TWO_SEASONS
        ]
        banks.append(Filters(_on_both_scales(both), periods, columns))
    if periods is None:
        lagged = _lagged(24, 168, _LAGS[:6]) + [x for own in _LIKELY_LAGS for x in _lagged(own, own, _LAGS[:3])]
        lagged += _peaked([_LIKELY_LAGS[-1]])
    else:
        lagged = _lagged(lags[0], lags[-1], _LAGS) + _peaked(periods) if (lags := _whole(periods)) else []
    return banks + ([Filters(_on_both_scales(lagged), (), 0)] if lagged else [])


def _plain() -> list[Smoother]:
    members = [Smoother(*row[:4], (row[4], 0.0), weight=row[5]) for row in _TRENDS]
    members += [Smoother(alpha, weight=0.3) for alpha in (0.0, 0.03, 0.25, 0.5, 1.0)]
    members += [Smoother(0.0, slope=1e4, weight=0.1), Smoother(1.0, 0.7, 0.9, 10, weight=0.05)]
    # Partial autocorrelations within (−1, 1) are exactly the autoregressions that cannot explode.
    partial = itertools.product((-0.8, -0.4, 0.3, 0.7, 0.85, 0.95), (-0.7, -0.3, 0.0, 0.4))
    members += [Smoother(0.0, rho=(first * (1 - second), second), weight=0.05) for first, second in partial]
    # Where wild outcomes are the rule, or their size changes, it is better to learn from them all and forget soon.
    return members + [Smoother(alpha, discount=0.9, is_robust=False, weight=0.3) for alpha in (0.03, 0.3, 1.0)]


def _lagged(short: int, long: int, rows: Sequence[tuple]) -> list[Smoother]:
    """With one season, the two periods are the same."""
    members = []
    for *gains, alpha, rho, is_robust in rows:
        lags = tuple((period, gain) for period, gain in zip((short, long), gains, strict=True) if gain)
        if len(lags) == 1 or short < long:
            members.append(Smoother(alpha, rho=rho, lags=lags, is_robust=is_robust, weight=0.03))
    return members


def _peaked(periods: Sequence[float]) -> list[Smoother]:
    """For a peak such as Christmas, in a season that has more places than its harmonics can tell apart."""
    lengths = [round(own) for own in periods if round(own) <= _LONGEST_LAG]
    lags = ((lengths[0], 0.1) if lengths[1:] else (1, 0.0)), (lengths[-1], 0.0)
    members = [Smoother(alpha, lags=lags, has_peaks=True, weight=0.2) for alpha in (0.02, 0.15, 0.6)]
    return members if lengths[-1] > 2 * MOST_HARMONICS + 1 else []


def _whole(periods: Sequence[float]) -> list[int]:
    """A longer season is rounded to a multiple of the first, as a year of days is to 52 weeks."""
    lags = [round(period / periods[0]) * round(periods[0]) for period in periods]
    return [lag for lag in dict.fromkeys(lags) if lag <= _LONGEST_LAG]


def _on_both_scales(members: Iterable[Smoother]) -> list[Smoother]:
    return [member._replace(is_log=is_log) for member in members for is_log in (False, True)]


def name_of(member: Smoother, periods: Sequence[float]) -> str:
    """What sort of member it is, in words for a reader who is no specialist."""
    if member.has_peaks:
        name = f"peaks every {member.lags[1][0]}"
    elif lengths := [period for period, _ in member.lags] or periods:
        name = f"season{'s' * (len(lengths) > 1)} of {' and '.join(f'{length:.0f}' for length in lengths)}"
    elif member.slope > 0.01:
        name = "trend"
    else:
        name = "drifting level" if member.alpha else "swings about a level" if any(member.rho) else "steady level"
    return name + ", in percent" * member.is_log + ", with covariates" * bool(member.effect)
