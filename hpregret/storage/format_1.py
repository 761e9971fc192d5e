"""Opening a learner of format 1, which kept the parameters of its past forecasts by position.

The positions followed the hash seed of whichever process added the round, so they can change within one file. The
round's stored log score and mean tell which order it had.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hpregret.forecasts import MixtureDensity, Part, components
from hpregret.internals.distributions import leaf_names
from hpregret.sequences.arrays import Arrays

# For each part of a forecast, the names of its leaves by position.
Order = tuple[tuple[str, ...], ...]

# A run keeps a sample of each forecast's components, so even the right order misses a little.
_SURE, _PLAUSIBLE = 0.01, 0.5
_ROUNDS_AT_ONCE = 32


def named_forecasts(
    like: MixtureDensity, stored: Arrays, outcomes: np.ndarray, log_scores: np.ndarray
) -> tuple[Arrays, bool]:
    """`stored` in today's form, and whether it is whole. `like` is any forecast of the same learner."""
    rounds = _Rounds(like, stored, outcomes, log_scores)
    orders = [order for order in dict.fromkeys(_orders(like)) if rounds.can_hold(order)]
    chosen, misses = np.zeros(len(outcomes), int), np.full(len(outcomes), np.inf)
    # Late rounds have the sharpest forecasts, so they are settled first, and lend their order to doubtful ones.
    current, checked_from = None, len(outcomes)
    for row in reversed(range(len(outcomes))):
        if current is not None and row < checked_from:
            checked_from = max(row + 1 - _ROUNDS_AT_ONCE, 0)
            rows = np.arange(checked_from, row + 1)
            misses[rows] = rounds.misses([orders[current]] * len(rows), rows)
        if current is None or misses[row] > _SURE:
            others = rounds.misses(orders, np.full(len(orders), row), with_cdf=False)
            # A CDF is slow, and is needed only to choose among the orders that fit so far.
            near = np.flatnonzero(others < others.min() + _PLAUSIBLE)
            others[near] = rounds.misses([orders[number] for number in near], np.full(len(near), row))
            if current is None or others.min() < min(_PLAUSIBLE, others[current] / 2):
                current, checked_from, misses[row] = int(others.argmin()), row, others.min()
        chosen[row] = current
    mixture = rounds.mixture([orders[number] for number in chosen], np.arange(len(outcomes)))
    # A fraction that was written over an earlier process's whole numbers has lost its digits.
    has_integers = any(array.dtype.kind != "f" for array in stored.values())
    return mixture.arrays(), not (has_integers and (misses > _PLAUSIBLE).any())


def _orders(like: MixtureDensity) -> Iterator[Order]:
    """One process gave every distribution of a class the same order of fields."""
    laws = [part.kind.build(dict.fromkeys(part.kind.names, 0)) for part in like.parts]
    fields: dict[type, Sequence[str]] = {}
    for law in laws:
        leaf_names(law, lambda kind, names: fields.setdefault(kind, names))
    for choice in itertools.product(*map(itertools.permutations, fields.values())):
        order = dict(zip(fields, choice, strict=True))
        yield tuple(tuple(leaf_names(law, lambda kind, _, order=order: order[kind])) for law in laws)  # type: ignore[misc]


class _Rounds:
    def __init__(self, like: MixtureDensity, stored: Arrays, outcomes: np.ndarray, log_scores: np.ndarray) -> None:
        self.like, self.stored, self.outcomes, self.log_scores = like, stored, outcomes, log_scores

    def can_hold(self, order: Order) -> bool:
        return all(
            self.stored[f"{index}/{position}"].shape[2:] == part.leaves[name].shape[2:]
            for index, (part, names) in enumerate(zip(self.like.parts, order, strict=True))
            for position, name in enumerate(names)
        )

    def mixture(self, orders: Sequence[Order], rows: np.ndarray) -> MixtureDensity:
        """These rounds' forecasts, each read in its own order."""
        parts = []
        for index, part in enumerate(self.like.parts):
            leaves = {
                name: np.array(
                    [
                        self.stored[f"{index}/{order[index].index(name)}"][row]
                        for order, row in zip(orders, rows, strict=True)
                    ]
                )
                for name in part.leaves
            }
            parts.append(Part(part.kind, leaves, self.stored[f"{index}/weights"][rows]))
        return MixtureDensity(self.like.space, tuple(parts), self.stored["mean"][rows])

    def misses(self, orders: Sequence[Order], rows: np.ndarray, with_cdf: bool = True) -> np.ndarray:
        """How far each reading is from the stored score and mean, and its CDF from its density."""
        mixture, y, origin = self.mixture(orders, rows), self.outcomes[rows], np.zeros((len(rows), 1))
        scores, means = self.log_scores[rows], self.stored["mean"][rows]
        with np.errstate(all="ignore"):
            found = mixture.log_density(y)
            misses = _apart(found, scores, 1) + 10 * (1 - mixture.average(components.validity, origin)[:, 0])
            if all(part.kind.has_mean for part in mixture.parts):
                size = np.fmin(np.fmax(abs(means - y), np.exp(-scores)), 1 + abs(means))
                misses += _apart(mixture.average(components.mean, origin)[:, 0], means, size)
            if with_cdf and all(part.kind.has_cdf for part in mixture.parts):
                width = np.ones(len(y)) if mixture.space.whole else np.fmin(1e-4 * np.exp(-found), 1e-4 * (1 + abs(y)))
                ends = np.nan_to_num(np.column_stack([y - width, y]))
                slopes = np.diff(mixture.average(components.cdf, ends))[:, 0] / width
                is_plain = (found > -12) & (mixture.atoms[0] != y[:, None]).all(axis=1) & (slopes != 0)
                misses += _apart(np.log(slopes), np.where(is_plain, found, np.nan), 1)
        return np.where(mixture.made, misses, 0)


def _apart(found: np.ndarray, stored: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    return np.where(np.isfinite(stored), np.fmin(abs(found - stored) / size, 10), 0)
