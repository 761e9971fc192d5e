"""Telling whole numbers that measure something, such as sales, from codes. In a long column both repeat."""

from collections.abc import Mapping

import numpy as np

_MOST_ALIKE = 1 / 20
# Neighbours' counts may differ by this many times their sampling variance, plus this share of their squares.
_NOISE, _ROUGHNESS = 2.5, 0.1
# Ten equal ranges, and a χ² that an even spread over them hardly ever passes.
_RANGES, _UNEVEN = 10, 35
# Sparse counts go beyond one digit, take this many values, and stray from a smooth histogram by at most this share.
_TOP_OF_CODES, _FEWEST_COUNTS, _JAGGED = 9, 8, 0.15


def are_quantities(rounds_with: Mapping[int, int]) -> bool:
    """Whether values seldom coincide, near ones are about as common as each other, and some range is the commoner."""
    # Days with no sales are often a lump of their own.
    has_lump = 4 * rounds_with.get(1, 0) < rounds_with.get(0, 0) < sum(rounds_with.values()) / 2
    pairs = sorted(pair for pair in rounds_with.items() if pair[0] or not has_lump)
    values, counts = np.reshape(pairs, (-1, 2)).T
    total, squares = counts.sum(), counts @ counts
    if total * _MOST_ALIKE < 2 or squares - total > _MOST_ALIKE * total * (total - 1):
        return False

    def beside(distance: int) -> int:
        return counts @ [rounds_with.get(value + distance, 0) for value in values.tolist()]

    # A sixth of the sum of the histogram's squared second differences.
    step = int(np.gcd.reduce(np.diff(values)))
    roughness = squares - 4 / 3 * beside(step) + beside(2 * step) / 3
    cells = np.arange(_RANGES + 1) * ((values[-1] - values[0]) // step + 1) // _RANGES
    found = np.histogram((values - values[0]) // step, cells, weights=counts)[0]
    even = np.diff(cells) * total / cells[-1]
    is_uneven = np.sum((found - even) ** 2 / even) > _UNEVEN * max(1, roughness / total)
    return bool(is_uneven and roughness <= _NOISE * total + _ROUGHNESS * squares)


def are_sparse_counts(rounds_with: Mapping[int, int]) -> bool:
    """Whether many are 0, and the rest fill a range in which near values are about as common as each other."""
    total, top = sum(rounds_with.values()), max(rounds_with, default=0)
    if min(rounds_with, default=1) != 0 or 4 * rounds_with[0] < total or top <= _TOP_OF_CODES:
        return False
    if len(rounds_with) < min(_FEWEST_COUNTS, 1 + (total - rounds_with[0]) / 2) or len(rounds_with) < 4:
        return False
    # Orders of a dozen, or of 25, stand out from their neighbours, but seldom by this much.
    counts = np.array([rounds_with.get(value, 0) for value in range(1, min(top, 1000) + 2)])
    middles, sides = counts[1:-1], (counts[:-2] + counts[2:]) / 2
    jagged = (abs(middles - sides) - 2 * np.sqrt(middles + sides / 2)).clip(min=0).sum()
    return bool(jagged <= _JAGGED * (total - rounds_with[0]))


def are_codes(values: np.ndarray) -> bool:
    """Whether values come again and again with none near them, and not in runs, as a price would."""
    found, counts = np.unique(values, return_counts=True)
    if len(found) < 3 or abs(found).max() > 1e12:
        return False
    gaps = np.diff(np.round(found * 1000).astype(np.int64))
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    is_lone = (counts >= 3) & (nearest > 5 * max(np.gcd.reduce(gaps), 1)) & (found != 0) & (abs(found) < 1e6)
    # A measurement that was converted from other units has values that are far apart, but evenly so.
    is_even = np.mean(gaps <= 1.5 * gaps.min()) > 0.3
    chance = counts @ counts / len(values) ** 2
    return bool(
        2 * counts[is_lone].sum() > len(values) and np.mean(np.diff(values) == 0) < chance + 0.3 and not is_even
    )
