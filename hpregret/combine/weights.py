"""The weights of a mixture's members, as their log scores come in."""

import numpy as np
from jax import Array, lax
from jaxtyping import Float
from scipy.special import logsumexp

from hpregret import devices
from hpregret.sequences.arrays import Arrays, Tensor, next_size, padded
from hpregret.sequences.rounds import Rounds

# Compiling the loop pays once a sequence has this many rounds, but never for the few of a live stream.
_MOST_ROUNDS_ON_HOST, _FEWEST_COMPILED = 1024, 128


def switch_rate(rounds: Tensor) -> Tensor:
    """The chance of a fresh start after a round that has this many scored rounds before it."""
    return 1 / (rounds + 2)


def switched(weights: Tensor, chances: Tensor, prior: Tensor, rate: Tensor) -> Tensor:
    """Bayes' rule along the first axis, and then a share of the prior."""
    joint = weights * chances
    return (1 - rate) * joint / joint.sum(axis=0) + rate * prior


@devices.float64_jit
def _switched_in_turn(
    weights: Float[Array, " members"],
    chances: Float[Array, "time members"],
    prior: Float[Array, " members"],
    rates: Float[Array, " time"],
) -> Float[Array, "time members"]:
    return lax.scan(lambda now, row: (switched(now, row[0], prior, row[1]),) * 2, weights, (chances, rates))[1]


class Weights:
    def __init__(self, prior: np.ndarray, switching: bool) -> None:
        self.prior, self.switching = prior, switching
        self.logs, self.scored = np.log(prior), 0

    @property
    def now(self) -> np.ndarray:
        return self._normalised(self.logs[:, None])[:, 0]

    def follow(self, scores: Float[np.ndarray, "members time"]) -> Float[np.ndarray, "members time"]:
        """Take in log scores, and return the weights before each round.

        A round that some member leaves unscored counts for none of them.
        """
        counts = ~np.isnan(scores).any(axis=0)
        scores = np.where(counts, scores, 0)
        if self.switching:
            return self._follow_switching(scores, counts)
        logs = np.cumsum(np.concatenate([self.logs[:, None], scores], axis=1), axis=1)
        peak = logs[:, -1].max()
        self.logs, self.scored = logs[:, -1] - (peak if np.isfinite(peak) else 0), self.scored + int(counts.sum())
        return self._normalised(logs[:, :-1])

    def follow_sections(self, scores: np.ndarray, rounds: Rounds) -> tuple[np.ndarray, np.ndarray | None]:
        """`follow` for scores in turn: the weights before each round's cross-section, and the mixture's such scores."""
        weights = self.follow(scores)
        if rounds.with_next is None:
            return weights, None
        return weights[:, rounds.sections()[0]], logsumexp(scores, axis=0, b=weights)

    def _follow_switching(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        peaks, rates = scores.max(axis=0), counts * switch_rate(self.scored + np.cumsum(counts) - counts)
        chances = np.exp(np.subtract(scores, peaks, out=np.zeros_like(scores), where=np.isfinite(peaks))).T
        weights = np.tile(self.now, (len(rates) + 1, 1))
        if len(rates) < _FEWEST_COMPILED or self.scored + len(rates) <= _MOST_ROUNDS_ON_HOST:
            for t, (own, rate) in enumerate(zip(chances, rates.tolist(), strict=True)):
                weights[t + 1] = switched(weights[t], own, self.prior, rate)
        else:
            size = next_size(len(rates), 2048)
            # The loop is short and cannot be split, so it is no work for an accelerator.
            with devices.on_host():
                later = _switched_in_turn(weights[0], padded(chances, size, 1), self.prior, padded(rates, size))
            weights[1:] = np.asarray(later)[: len(rates)]
        self.logs, self.scored = np.log(weights[-1]), self.scored + int(counts.sum())
        return weights[:-1].T

    def _normalised(self, logs: np.ndarray) -> np.ndarray:
        """Once the data has ruled out every member, the prior weights stand in."""
        logs = np.where(np.isfinite(logs.max(axis=0)), logs, np.log(self.prior)[:, None])
        weights = np.exp(logs - logs.max(axis=0))
        return weights / weights.sum(axis=0)

    def saved(self) -> Arrays:
        return {"log_weights": self.logs, "scored": np.array(self.scored)}

    def restore(self, state: Arrays) -> None:
        # Format 1 has no count of rounds, which only switching needs, and no weights for a lone tree.
        self.logs, self.scored = state.get("log_weights", self.logs), int(state.get("scored", 0))
