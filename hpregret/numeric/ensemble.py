"""One round of one series: every member's forecast, their mixture, and what the outcome teaches them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from hpregret.numeric import counts, covariates
from hpregret.numeric.history import FIRST_OUTCOMES, History
from hpregret.numeric.lags import Lesson, Ring
from hpregret.numeric.smoothing import Belief, ByMember, Filters
from hpregret.sequences.arrays import Number, Tensor

# A robust member's chance of a shock, which is Student's t with 2 degrees of freedom and this many times as wide.
SHOCK, SHOCK_WIDTH = 0.002, 6.0
# A shock is all but certain or all but ruled out, since even a slight doubt would leave a wide level behind.
_SHARPNESS = 3.0
# The most that a shock adds to the level's variance, over σ². Beyond it, the next update would be lost to rounding.
_LARGEST_JUMP = 1e12
# A member begins again once its noise is this many times the series' usual change.
_ABSURD = 30.0
# The weights fade towards the prior and stay within so many nats of it, so that the best member may change.
_FADING, _FURTHEST = 0.998, 40.0
# Errors of one step tell only so much about later steps. So a long series counts as this many rounds, at the most,
# but for a score that is so many nats behind the best; and members are scored as if their tails were heavy.
_MOST_ROUNDS, _FAR_BEHIND, _SCORED_DF, _NARROWING = 100, 15.0, 7.0, 0.85
_LEAST_DF, _LEAST_SCALE = 3.0, 1e-6
_COUNTS_WEIGHT = 0.2


class Noise(NamedTuple):
    """σ² is `squares` over a χ² with `errors` degrees of freedom. `shocks` counts the latest of those."""

    squares: ByMember
    errors: ByMember
    shocks: ByMember


class State(NamedTuple):
    age: Number
    history: History
    scales: covariates.Scales
    beliefs: tuple[Belief, ...]
    ring: Ring | None
    noise: Noise
    rates: counts.Rates
    # The smoothers', and then the count models'.
    log_weights: Float[Tensor, " all_members"]


ByRound = Float[Tensor, " *rounds"]


class Summary(NamedTuple):
    """A round's forecast. The arrays are of the smoothers, of those on logs, of a shock, and of the count models."""

    weights: Float[Tensor, "*rounds 4"]
    df: Float[Tensor, "*rounds 4"]
    loc: Float[Tensor, "*rounds 4"]
    scale: Float[Tensor, "*rounds 4"]
    # For the members on logs.
    zero_chance: ByRound
    largest: ByRound
    has_floor: ByRound
    is_whole: ByRound
    is_scored: ByRound


class Readout(NamedTuple):
    """With what paths need: each smoother's forecast and noise, in the series' unit, and each bank's inputs."""

    summary: Summary
    weights: Float[Tensor, "*rounds all_members"]
    loc: Float[Tensor, "*rounds smoothers"]
    variance: Float[Tensor, "*rounds smoothers"]
    df: Float[Tensor, "*rounds smoothers"]
    regressors: list[Tensor]
    growth: Tensor


class Ensemble:
    """The last of the `banks` may be of members with lags."""

    def __init__(self, banks: Sequence[Filters], numbers: int, labelled: int) -> None:
        self.banks, self.numbers, self.labelled = tuple(banks), numbers, labelled
        self.members = [member for bank in banks for member in bank.members]
        self.lags = banks[-1].lags
        edges = np.cumsum([0, *(len(bank.members) for bank in banks)])
        self.spans = [slice(*ends) for ends in itertools.pairwise(edges.tolist())]
        self.is_log, self.is_robust, self.discounts, weights = (
            np.array([getattr(member, name) for member in self.members])
            for name in ("is_log", "is_robust", "discount", "weight")
        )
        self.first_spreads = np.concatenate([1 + bank.variances[1:].sum(axis=0) for bank in banks])
        self.may_jump = np.array([not member.has_peaks for member in self.members])
        rates = np.full(len(counts.DISCOUNTS), _COUNTS_WEIGHT / len(counts.DISCOUNTS))
        self.log_prior = np.log(np.append(weights / weights.sum(), rates))

    def first(self) -> State:
        none = np.zeros(len(self.members))
        return State(
            np.zeros(()),
            History.first(),
            covariates.first(self.numbers, self.labelled),
            tuple(bank.first() for bank in self.banks),
            self.lags and self.lags.first(),
            Noise(none, none - 1, none),
            counts.first(),
            self.log_prior,
        )

    def blank(self) -> Readout:
        summary, each = Summary(*np.zeros((4, 4)), *np.zeros(5)), np.zeros((3, len(self.members)))
        regressors, growth = [np.zeros(bank.size) for bank in self.banks], np.ones(self.banks[0].columns)
        return Readout(summary, self.log_prior, each[0], each[1], each[2], regressors, growth)

    def _by_scale(self, pair: Tensor) -> ByMember:
        return jnp.where(self.is_log, pair[1], pair[0])

    def _with_lags(self, values: Tensor, otherwise: float) -> ByMember:
        return jnp.concatenate([jnp.full(self.spans[-1].start, otherwise, values.dtype), values])

    def step(self, state: State, outcome: Array, inputs: Array) -> tuple[State, Readout]:
        """A missing outcome, or covariate, is NaN."""
        past, noise, count = state.history, state.noise, len(self.members)
        history, values = past.update(outcome)
        seen = ~jnp.isnan(outcome)
        has_floor, is_whole = past.negatives == 0, past.fractions == 0

        # Each member's forecast.
        scales, columns, growth = covariates.regressors(state.scales, inputs)
        regressors = [bank.regressors(state.age, columns) for bank in self.banks]
        beliefs = [bank.rescaled(own, growth)[0] for bank, own in zip(self.banks, state.beliefs, strict=True)]
        loadings = [bank.loading(own) for bank, own in zip(self.banks, regressors, strict=True)]
        means, spreads, crosses = zip(*map(Filters.predict, self.banks, beliefs, loadings), strict=True)
        mean, spread = jnp.concatenate(means), jnp.concatenate(spreads)
        base, stand_ins, visits = 0.0, 0.0, jnp.full(count, 2.0)
        if self.lags:
            places = self.lags.places(state.ring, state.age)
            base, stand_ins = (self._with_lags(x[0] + x[1], 0) for x in (places.average, places.variance))
            visits = self._with_lags(self.lags.visits(places), 2)
        variance, df = self._variances(noise, past), jnp.maximum(noise.errors, _LEAST_DF)
        loc, width = base + mean, variance * (spread + stand_ins)
        rate, ratio = counts.predict(state.rates)

        # A member that has too little to go on is asleep: it neither gains weight nor loses any. One whose lag has been
        # seen once is scored, but has no vote, since that outcome may have been a slip.
        is_ready = (
            (noise.errors >= jnp.minimum(past.outcomes - 1, 2)) & (noise.errors >= 0) & (has_floor | ~self.is_log)
        )
        are_counts = jnp.full(len(rate), has_floor & is_whole & (past.outcomes > 0))
        has_vote = jnp.concatenate([is_ready & (visits > 1), are_counts])
        weights = jnp.where(has_vote, jnp.exp(state.log_weights), 0)
        weights /= weights.sum()
        summary = self._summary(weights, loc, width, df, rate, ratio, past)

        # Each member's log score, and for a robust one the chance that the outcome was a shock.
        value = self._by_scale(values)
        usable = ~jnp.isnan(value) & (visits > 0)
        error = jnp.where(usable, value - loc, 0)
        own = self._log_scores(outcome, values, loc, width, df, past)
        reach = jnp.maximum(summary.scale[2], is_whole * 1.0)
        shock = _log_student((outcome - summary.loc[2]) / reach, 1.0, 2.0) + jnp.log(SHOCK / reach)
        is_judged = past.is_scored & seen
        may_be_shock = self.is_robust & is_ready & usable & (past.outcomes >= FIRST_OUTCOMES)
        doubt = jnp.where(may_be_shock, jax.nn.sigmoid(_SHARPNESS * (shock - own)), 0)
        of_counts = counts.log_chance(jnp.round(outcome).clip(min=0), rate, ratio)
        scores = jnp.concatenate([jnp.where(self.is_robust, jnp.logaddexp(own, shock), own), of_counts])
        is_awake = jnp.concatenate([is_ready & (visits > 0), are_counts]) & (past.outcomes >= FIRST_OUTCOMES)
        log_weights = jnp.where(
            seen,
            self._reweighed(state.log_weights, _tempered(scores, has_vote, past), is_awake, has_vote),
            state.log_weights,
        )

        # What each learns.
        usual = self._by_scale(past.usual_changes.max(axis=0))
        is_absurd = is_judged & (variance > (_ABSURD * usual) ** 2)
        is_fresh = usable & ((noise.errors < 0) | is_absurd)
        learned = self._noise_after(noise, error**2 / (spread + stand_ins), variance, doubt)
        size = error**2 / jnp.maximum(variance, self._variances(learned, history))
        trust, jump = usable * (1 - doubt), self.may_jump * doubt * jnp.minimum(size, _LARGEST_JUMP)
        trust, news, jump = (jnp.where(is_fresh, new, old) for new, old in ((1, trust), (0, error), (0, jump)))
        after = []
        for bank, span, belief, cross, loading, row in zip(
            self.banks, self.spans, beliefs, crosses, loadings, regressors, strict=True
        ):
            belief, cross = bank.begun_again(belief, cross, loading, (value - base)[span], is_fresh[span])
            after.append(bank.update(belief, row, cross, news[span], trust[span], jump[span]))
        ring, last = None, self.spans[-1]
        if self.lags:
            has_value = ~jnp.isnan(value)
            left = jnp.where(has_value, value - base, mean)
            is_wild = is_judged & (abs(error) > _ABSURD * usual)
            given = left, spread, has_value, is_wild, error, doubt > 1 / 2
            ring = self.lags.update(state.ring, state.age, places, Lesson(*(own[last] for own in given)))
        seed = jnp.where(is_absurd, 2.0, 0)
        fresh = Noise(jnp.where(is_absurd, seed * self._by_scale(past.usual_changes[1]) ** 2, 0), seed, 0.0)
        noise = jax.tree.map(lambda x, y, z: jnp.where(is_fresh, x, jnp.where(usable, y, z)), fresh, learned, noise)
        rates = jax.tree.map(
            lambda x, y: jnp.where(seen, x, y),
            counts.update(state.rates, outcome.clip(0, 1e15)),
            counts.skip(state.rates),
        )
        state = State(state.age + 1, history, scales, tuple(after), ring, noise, rates, log_weights)
        return state, Readout(summary, weights, loc, variance, df, regressors, growth)

    def _variances(self, noise: Noise, past: History) -> ByMember:
        """Until there are a few errors, a third of the outcomes' size stands in for those that are lacking."""
        lacking = (FIRST_OUTCOMES - 1 - noise.errors).clip(0, jnp.maximum(FIRST_OUTCOMES - past.outcomes, 0)) / 3
        guess = jnp.where(self.is_log, 1, past.largest) ** 2 / (9 * self.first_spreads)
        variance = (noise.squares + lacking * guess) / jnp.maximum(noise.errors + lacking, 1)
        usual = self._by_scale(jnp.where(past.changes[0] > 0, past.usual_changes[0], _LEAST_SCALE))
        return jnp.maximum(variance, (_LEAST_SCALE * usual) ** 2)

    def _noise_after(self, noise: Noise, square: ByMember, variance: ByMember, doubt: ByMember) -> Noise:
        """A lone shock says little of the noise, and several in a row say that it has grown."""
        bounded = jnp.minimum(square, 9 * variance * 1000**noise.shocks)
        return Noise(
            self.discounts * noise.squares + (1 - doubt) * square + doubt * bounded,
            jnp.where(noise.errors < 2, 1, self.discounts) * noise.errors + 1,
            0.7 * noise.shocks + doubt,
        )

    def _log_scores(self, outcome: Array, values: Array, loc: Array, width: Array, df: Array, past: History) -> Array:
        """In one measure for all members. They serve only to weigh them, so the chance of a count is approximate."""
        unit, is_whole = jnp.where(past.unit > 0, past.unit, 1), past.fractions == 0
        own = jnp.where(past.unit > 0, values[0], outcome)
        stretch = jnp.where(self.is_log, own, 1) * unit
        width += 1 / (12 * jnp.where(is_whole & (stretch > 0), stretch, jnp.inf) ** 2)
        error = jnp.where(self.is_log, values[1], own) - loc
        density = _log_student(error, width * _NARROWING, jnp.minimum(df, _SCORED_DF)) - jnp.log(stretch)
        density = jnp.where(is_whole, jnp.minimum(density, 0), density)
        # Student's t is nearly Normal on this scale, and the Normal CDF nearly logistic on the next.
        distance = is_whole / (2 * unit) - loc
        z = jnp.sign(distance) * jnp.sqrt((df - 0.5) * jnp.log1p(distance**2 / (df * width)))
        below = jnp.where(z < -3, -z * z / 2 - jnp.log(2.5 * abs(z)), jax.nn.log_sigmoid(1.6 * z + 0.07 * z**3))
        zero = past.zero_chance
        at_zero = jnp.where(self.is_log, jnp.log(zero), below)
        density += jnp.where(self.is_log, jnp.log1p(-zero), 0)
        scores = jnp.where((outcome == 0) & (past.negatives == 0), at_zero, density)
        return jnp.where(jnp.isnan(scores), -jnp.inf, scores)

    def _reweighed(self, log_weights: Array, scores: Array, is_awake: Array, has_vote: Array) -> Array:
        """Bayes' rule, which leaves those that vote with a weight of 1 in all."""
        after = log_weights + scores
        after -= jax.nn.logsumexp(jnp.where(has_vote, after, -1e300))
        gained = jnp.where(is_awake, after, log_weights) - self.log_prior
        return self.log_prior + (_FADING * gained).clip(-_FURTHEST, _FURTHEST / 2)

    def _summary(
        self, weights: Array, loc: Array, width: Array, df: Array, rate: Array, ratio: Array, past: History
    ) -> Summary:
        """The members of each kind are merged into one distribution. Averaged variances would let a wild one decide."""
        count, unit = len(self.members), jnp.where(past.unit > 0, past.unit, 1)
        shocks = SHOCK * self.is_robust * weights[:count]
        kinds = np.array([~self.is_log, self.is_log]) * (weights[:count] - shocks)
        totals, of_counts = kinds.sum(axis=1), weights[count:].sum()
        shares, count_shares = kinds / totals.clip(min=1e-300)[:, None], weights[count:] / of_counts.clip(min=1e-300)
        centres, dfs = (shares * jnp.stack([loc, df])[:, None]).sum(axis=2)
        scales = (shares * jnp.sqrt(width + (loc - centres[:, None]) ** 2)).sum(axis=1)
        mean = (count_shares * rate).sum()
        variance = (count_shares * (rate * ratio + (rate - mean) ** 2)).sum()
        # A shock is centred on the weightier of the two.
        typical = jnp.minimum(jnp.exp(centres[1]), 2 * past.largest)
        is_plain = totals[0] >= totals[1]
        centre, spread = jnp.where(is_plain, centres[0], typical), jnp.where(is_plain, scales[0], typical * scales[1])
        return Summary(
            jnp.stack([*totals, shocks.sum(), of_counts]),
            jnp.stack([*dfs, 2.0, 2.0]).clip(min=2),
            jnp.stack([unit * centres[0], centres[1] + jnp.log(unit), unit * centre, mean]),
            jnp.stack([unit * scales[0], scales[1], unit * SHOCK_WIDTH * spread, variance / mean]),
            past.zero_chance * (past.zeros > 0),
            unit * past.largest,
            *(1.0 * flag for flag in (past.negatives == 0, past.fractions == 0, past.is_scored)),
        )


def _tempered(scores: Array, has_vote: Array, past: History) -> Array:
    behind = (scores - jnp.where(has_vote, scores, -1e6).max()).clip(min=-1e6)
    rate = jnp.minimum(1, _MOST_ROUNDS / jnp.minimum(past.outcomes, 1 / (1 - _FADING)))
    return rate * behind + (1 - rate) * jnp.minimum(behind + _FAR_BEHIND, 0)


def _log_student(error: Tensor, width: Tensor, df: Tensor) -> Array:
    """`width` is the scale's square. The constant is the first terms of its series, which are quick to compile."""
    constant = -1 / (4 * df) + 1 / (24 * df**3) - jnp.log(2 * np.pi * width) / 2
    return constant - (df + 1) / 2 * jnp.log1p(error**2 / (df * width))
