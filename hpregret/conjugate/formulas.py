"""The exact core's two formulas. They are plain arithmetic, so they serve NumPy and JAX alike."""

from hpregret.sequences.arrays import Tensor


def dirichlet_chance(count: Tensor, total: Tensor, states: int, concentration: Tensor) -> Tensor:
    """(n_cz + α) / (n_c + Sα): the chance of a symbol that has come `count` times in `total` visits."""
    return (count + concentration) / (total + states * concentration)


def weighted_at_node(stop: Tensor, own: Tensor, below: Tensor) -> Tensor:
    """A tree node's own chances mixed with those from below it, by the posterior probability of stopping there."""
    return stop * own + (1 - stop) * below
