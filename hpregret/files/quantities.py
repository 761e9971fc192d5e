"""Telling whole numbers that measure something, such as sales, from codes. In a long column both repeat."""

from collections.abc import Mapping

import numpy as np

_MOST_ALIKE = 1 / 20
# Neighbours' counts may differ by this many times their sampling variance, plus this share of their squares.
_NOISE, _ROUGHNESS = 2.5, 0.1
# Ten equal ranges, and a χ² that an even spread over them hardly ever passes.
_RANGES, _UNEVEN = 10, 35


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
