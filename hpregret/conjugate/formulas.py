"""The exact core's formulas. They are plain arithmetic, so they serve floats, NumPy and JAX alike."""

from collections.abc import Iterable

from hpregret.sequences.arrays import Tensor


def dirichlet_chance(count: Tensor, total: Tensor, states: int, concentration: Tensor) -> Tensor:
    """(n_cz + α) / (n_c + Sα): the chance of a symbol that has come `count` times in `total` visits."""
    return (count + concentration) / (total + states * concentration)


def weighted_at_node(stop: Tensor, own: Tensor, below: Tensor) -> Tensor:
    """A tree node's own chances mixed with those from below it, by the posterior probability of stopping there."""
    return stop * own + (1 - stop) * below


def weighted_along(stops: Tensor, own: Tensor) -> tuple[list[Tensor], Tensor]:
    """Up a context's nodes, given by depth: each one's likelihood ratio for stopping, and the tree's chance."""
    ratios, below = [], own[-1]
    for stop, chance in zip(stops[::-1], own[::-1], strict=True):
        ratios.append(chance / below)
        below = weighted_at_node(stop, chance, below)
    return ratios[::-1], below


def depth_weights(stops: Iterable[Tensor]) -> list[Tensor]:
    """The probability that a tree's forecast comes from each depth."""
    shares, left = [], 1
    for stop in stops:
        shares.append(left * stop)
        left = left * (1 - stop)
    return shares
