"""Streaming variational Bayes: one Gaussian belief, updated after every round."""

import contextlib
import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jaxtyping import Float

from hpregret import checks
from hpregret.adapter.program import Program
from hpregret.core import driver
from hpregret.core.forecaster import DRAWS, Engine, Forecaster, Posterior, Source, check_dimension
from hpregret.core.health import MOST_SHORTFALL, Health, few_particles, in_nats
from hpregret.core.jobs import Job
from hpregret.core.predictor import BlockPredictor
from hpregret.engines.following import IN_TURN, Following, PriorDraws, summarised
from hpregret.engines.gaussian_rules import Gaussian, nearest, scaled_svb_step, standard_nodes, sva_step, svb_step
from hpregret.engines.particles import Sampler
from hpregret.engines.rolling import Origins
from hpregret.engines.smc import MANY_PARAMETERS, SMC
from hpregret.processes.base import Process, Stretch
from hpregret.processes.target import Target
from hpregret.sequences.arrays import (
    Arrays,
    Count,
    Flag,
    Number,
    Point,
    Points,
    Tensor,
    next_size,
    padded,
    prefixed,
    under,
)
from hpregret.sequences.futures import Futures

RULES = ("broderick", "svb", "sva")
_LARGEST_FULL_COVARIANCE = 64
# A linearised step of more standard deviations than this has left the region where it was computed.
_OVERSHOOT = 10
# How many laws are drawn from the belief, to look ahead with.
_MOST_LAWS = 2048
_AUDITOR = SMC(particles=256)
# Before a run ends, it is audited at this many rounds, and each time that they have quadrupled.
_FIRST_AUDIT = 256


@dataclass(frozen=True, repr=False)
class StreamingVB(Engine):
    """A Gaussian q over the unconstrained parameters, started from the one nearest to the prior.

    - "broderick" minimises E_q loss + KL(q‖q_t)/η in full (Broderick et al. 2013), with a full covariance for up to 64
      parameters. It cannot diverge.
    - "svb" linearises the loss first.
    - "sva" sums the linearised losses and stays close to the prior (Chérief-Abdellatif et al. 2019).

    Args:
        rule: One of the three above.
        learning_rate: η. The default is 1, and 1/√t for "sva".
        nodes: The least number of points over which an expectation is taken.
        scaled_steps: For "svb": use η = learning_rate/σ², the schedule for which it has a regret bound.

    >>> import hpregret as hp
    >>> hp.Learner(hp.HiddenMarkov(2, hidden=2), engine=hp.StreamingVB("svb")).engine.rule
    'svb'
    """

    rule: str = "broderick"
    learning_rate: float | None = None
    nodes: int = 128
    scaled_steps: bool = False

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise ValueError(f"rule takes one of {RULES}, not {self.rule!r}.")
        if self.scaled_steps and self.rule != "svb":
            raise ValueError("scaled_steps is a schedule for rule='svb' only.")
        self._set(nodes=checks.whole_number("nodes", self.nodes, 4, 2**16), scaled_steps=bool(self.scaled_steps))
        if self.learning_rate is not None:
            self._set(learning_rate=checks.positive("learning_rate", self.learning_rate))

    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        return Belief(self, source.target(horizon), seed)


class State(NamedTuple):
    belief: Gaussian
    prior: Gaussian
    # The belief as it stood before the latest cross-section, if that has yet to end. Forecasts come from this.
    held: Gaussian
    nodes: Points
    # For the mean, and for the factor.
    gradient_sum: Float[Tensor, "2 dimension"]
    squared_gradients: Float[Tensor, "2 dimension"]
    # Whether the belief has been fitted to the prior. That waits for the first round, to share its compilation.
    started: Flag
    updates: Count
    overshoots: Count
    # The sum of the log scores of the rounds learned from.
    log_evidence: Number
    # By how much the updates' lower bounds on those scores exceed them: what the nodes lost, and the belief did not.
    missed: Number


class Belief(Following):
    longest_block = 1024
    follows_one_law = False

    def __init__(self, engine: StreamingVB, target: Target, seed: int) -> None:
        dimension = target.program.dimension
        check_dimension(dimension)
        self.engine, self.full = engine, engine.rule == "broderick" and dimension <= _LARGEST_FULL_COVARIANCE
        count = max(engine.nodes, 4 * dimension) if self.full else engine.nodes
        self._nodes = standard_nodes(count, dimension)
        super().__init__(target, len(self._nodes), seed)
        # A rule that tempers, or a Gibbs posterior, does not aim at the mixture's evidence.
        is_bayes = engine.rule != "sva" and engine.learning_rate in (None, 1) and not engine.scaled_steps
        self._aims_at_evidence = is_bayes and target.program.observed is not None
        self.forget()

    def forget(self) -> None:
        self._has_drawn, blank = False, np.zeros((2, self.target.program.dimension))
        # The rounds that were last audited, and the shortfall on them.
        self._audit = np.array([0.5, 0])
        self._next_audit = _FIRST_AUDIT
        counts = np.array(False), np.array(0), np.array(0), np.array(0.0), np.array(0.0)
        self.now = State(Gaussian(*blank), Gaussian(*blank), Gaussian(*blank), self._nodes, blank, blank, *counts)

    def _ready(self) -> Job[None]:
        if self._has_drawn:
            return
        # The draws only start the search for the Gaussian nearest to the prior, so all runs share them.
        draws = yield PriorDraws(self.target.program, 256, (0, 0))
        low, middle, high = np.sort(draws, axis=0)[(len(draws) * np.array([0.16, 0.5, 0.84])).astype(int)]
        scales = np.maximum((high - low) / 2, 1e-12)
        guess = Gaussian(middle, np.diag(scales) if self.full else scales)
        self.now, self._has_drawn = self.now._replace(belief=guess, prior=guess, held=guess), True

    def flips(self, start: int, count: int) -> np.ndarray:
        """Each round's signs for the nodes' coordinates. They keep the moments, and stop errors from adding up."""
        dimension = self.now.nodes.shape[1]
        # One uniform draw takes one step of this generator, so any round's signs can be reached at once.
        generator = np.random.Generator(np.random.PCG64([self.seed, 1]).advance(start * dimension))
        return np.where(generator.random((count, dimension)) < 0.5, -1.0, 1.0)

    def read(self, start: int, stop: int, keep: bool) -> Job[Arrays]:
        yield from self._ready()
        process, rate = self.process(), self.engine.learning_rate
        # The rate is an array of the predictor, so that all rates share one compilation.
        rule = dataclasses.replace(self.engine, learning_rate=None if rate is None and self.engine.rule == "sva" else 1)
        flips, stretch = (
            padded(self.flips(start, stop - start), self.block),
            self.target.recent(process, start, self.block),
        )
        block = _Block(stretch, flips, np.array(start), np.array(stop))
        predictor = Variational(np.array(rate or 1.0), rule, process)
        state, (summaries, are_sound) = yield self.advancing(predictor, process, self.now, block)
        is_sound = are_sound[: stop - start].all()
        reached = stop if is_sound else start + int(are_sound.argmin()) + 1
        summary = self.filled(summaries, start, reached)
        if not is_sound:
            remedy = "hp.SMC()" if self.engine.rule == "broderick" else "a smaller learning_rate, or rule='broderick'"
            raise ValueError(
                f"StreamingVB's rule {self.engine.rule!r} broke down at position {reached - 1}: the outcome is "
                f"impossible under its belief, or the step is not finite. Try {remedy}."
            )
        # A look ahead learns nothing, so its state is always safe to keep.
        unscored: Arrays = dict.fromkeys(("log_evidence", "missed"), np.array(0.0))
        self.now = state._replace(**unscored) if stop == self.target.program.training else state
        return summary

    def watched_now(self, futures: Futures) -> Job[Arrays]:
        if not self.now.started:
            yield from self.read(self.target.length - 1, self.target.length, keep=False)
        return {name: np.broadcast_to(x, (len(futures), *x.shape)) for name, x in self.now.belief._asdict().items()}

    def origins(self, watched: Arrays, futures: Futures) -> Origins:
        count, points = min(-(-futures.draws // 2), _MOST_LAWS // 2), []
        for mean, factor, seed in zip(watched["mean"], watched["factor"], futures.seeds, strict=True):
            half = np.random.default_rng(seed).standard_normal((count, len(mean)))
            points.append(Gaussian(mean, factor).at(np.concatenate([half, -half])))
        return Origins(np.stack(points), np.ones((len(points), 2 * count)), {})

    def posterior(self, rng: np.random.Generator) -> Posterior:
        points = self.now.belief.at(rng.standard_normal((np.prod(DRAWS), self.now.nodes.shape[1])))
        draws = {name: x.reshape(*DRAWS, *x.shape[1:]) for name, x in self.target.program.constrain(points).items()}
        return Posterior(draws, {}).completed(self.target)

    def points(self, program: Program) -> list[np.ndarray]:
        return program.points_like(self.target.program, self.now.belief.at(self.now.nodes))

    def audit(self, is_last: bool) -> Job[None]:
        """A Gaussian cannot tell all that it has missed, so a sampler reads the rounds too, each time they double."""
        length, (audited, _) = self.target.length, self._audit
        if is_last:
            is_due, audited = not self.now.overshoots and length >= 2 * audited, length
        elif is_due := length >= self._next_audit:
            self._next_audit = _audit_after(length)
            # Near the end of a run, the last audit will do.
            is_due = not self.health().warnings and 2 * length <= (self.target.horizon or np.inf)
        if is_due and self._aims_at_evidence:
            # A sampler that finds the rounds impossible has no evidence to set beside this one.
            with contextlib.suppress(ValueError):
                self._audit = np.array([audited, (yield from self._shortfall())])

    def health_so_far(self) -> Health | None:
        is_short = max(self._audit[1], self.now.missed) > MOST_SHORTFALL
        return (
            self.health() if self.target.length != self.target.horizon and (is_short or self.now.overshoots) else None
        )

    def health(self) -> Health:
        rule, health = self.engine.rule, Health("StreamingVB")
        missed = float(self.now.missed) if self._aims_at_evidence else 0
        shortfall = max(missed, float(self._audit[1]))
        if self.now.overshoots:
            health.add_warning(
                "overshoot",
                f"StreamingVB's rule {rule!r} overshot in {self.now.overshoots} rounds. "
                "Lower learning_rate, or use rule='broderick'.",
            )
        elif shortfall > MOST_SHORTFALL and missed > shortfall / 2:
            health.add_warning("few particles", few_particles(shortfall, "nodes"))
        elif shortfall > MOST_SHORTFALL:
            uncorrelated = "" if self.full else "parameters that are correlated, "
            health.add_warning(
                "not Gaussian",
                f"StreamingVB's forecasts scored {in_nats(shortfall)} below the exact mixture's, as a run of "
                "SMC estimates that. Either the prior is too vague, or one Gaussian cannot follow this posterior, as "
                f"with {uncorrelated}a change point or several modes. Use hp.SMC().",
            )
        return health

    def _shortfall(self) -> Job[float]:
        auditor = Sampler(_AUDITOR, self.target, self.seed)
        yield from auditor.catch_up(self.target.length)
        evidence = auditor.state.log_evidence[1]
        if self.target.program.dimension >= MANY_PARAMETERS:
            evidence = max(evidence, auditor.estimate_evidence().log_evidence)
        return float(evidence - self.now.log_evidence)

    def saved(self) -> Arrays:
        arrays = self.now._asdict()
        del arrays["held"]
        for name in ("prior", "belief"):
            arrays |= prefixed(name, arrays.pop(name)._asdict())
        return arrays | {"audit": self._audit} | prefixed("target", self.target.saved())

    def restore(self, state: Arrays) -> None:
        # A file without the scores' sum cannot be audited, and NaN never counts as a shortfall.
        fields = (
            {"log_evidence": np.array(np.nan), "missed": np.array(0.0)}
            | state
            | {x: Gaussian(**under(x, state)) for x in ("prior", "belief")}
        )
        self.now, self._has_drawn = State._make(map((fields | {"held": fields["belief"]}).get, State._fields)), True
        self._audit = state.get("audit", self._audit)
        self.target.restore(under("target", state))
        self._next_audit = _audit_after(self.target.length)


def _audit_after(rounds: int) -> int:
    return next_size(rounds + 1, _FIRST_AUDIT, 4)


class _Block(NamedTuple):
    stretch: Stretch
    # For each round, the signs of the nodes' coordinates.
    flips: Float[Tensor, "time dimension"]
    start: Count
    stop: Count


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Variational(BlockPredictor):
    """What streaming variational Bayes makes of a process. With each summary it tells whether the rule held up."""

    rate: Number
    engine: StreamingVB = jax.tree.static()
    process: Process = jax.tree.static()

    def advance(self, state: State, block: _Block) -> tuple[State, tuple[Arrays, Array]]:
        # Two searches first fit the prior. The full rule makes them as steps of its scan, to compile the search once.
        lead, is_new = 2 * (self.engine.rule == "broderick"), ~state.started
        state = state._replace(started=jnp.array(True))
        if not lead:
            fitted = lax.fori_loop(0, 2 * is_new, lambda _, q: nearest(self._to_prior, q, state.nodes)[0], state.belief)
            prior, held = optax.tree.where(is_new, (fitted, fitted), (state.prior, state.held))
            state = state._replace(belief=fitted, prior=prior, held=held)
        times = block.start + jnp.arange(-lead, len(block.flips))
        is_real = jnp.where(times < block.start, is_new, times < block.stop)
        state, by_round = driver.scan(functools.partial(self._step, block), state, times, is_real)
        return state, jax.tree.map(lambda array: array[lead:], by_round)

    def _to_prior(self, point: Point, _: Point) -> Number:
        prior = self.process.program.prior(point)
        return -prior.log_density - prior.log_side

    def _step(self, block: _Block, state: State, t: Count) -> tuple[State, tuple[Arrays, Array]]:
        process, stretch, is_full = self.process, block.stretch, self.engine.rule == "broderick"
        is_prior, is_real, t = is_full and t < block.start, t < block.stop, jnp.clip(t, block.start, block.stop - 1)
        nodes, row = state.nodes * jnp.where(is_prior, 1, block.flips[t - block.start]), t - stretch.offset
        visible, learns = process.visible(stretch, t + 1), stretch.learned[row] & is_real & jnp.logical_not(is_prior)

        def read(point: Array) -> tuple[Array, Arrays]:
            return process.read(process.program.prior(point).parameters, {}, visible, t, jnp.array(1), 1)[1:]

        def expected_loss(belief: Gaussian) -> tuple[Array, Any]:
            log_likelihoods, readout = jax.vmap(read, out_axes=1)(belief.at(nodes))
            return -log_likelihoods.mean(), (log_likelihoods, readout)

        def to_posterior(point: Array, offset: Array) -> Array:
            return -self.rate * read(point)[0][0] + jnp.sum(offset**2) / 2

        if is_full:
            log_likelihoods, readout = expected_loss(state.belief)[1]
            energy = functools.partial(lax.cond, is_prior, self._to_prior, to_posterior)
            belief, least = lax.cond(
                is_prior | learns, lambda: nearest(energy, state.belief, nodes), lambda: (state.belief, jnp.zeros(()))
            )
            moved = state._replace(belief=belief, prior=optax.tree.where(is_prior, belief, state.prior))
        else:
            gradient, (log_likelihoods, readout) = jax.grad(expected_loss, has_aux=True)(state.belief)
            moved = state._replace(**_linearised(self.engine, state, gradient, self.rate, learns))
        score = jax.nn.logsumexp(jnp.where(jnp.isnan(log_likelihoods), -jnp.inf, log_likelihoods)) - jnp.log(len(nodes))
        moved = moved._replace(
            updates=state.updates + learns, log_evidence=state.log_evidence + jnp.where(learns, score, 0)
        )
        if is_full:
            bound = len(state.belief.mean) / 2 - least
            moved = moved._replace(missed=state.missed + jnp.where(learns & jnp.isfinite(bound), bound - score, 0))
        weights = jnp.full(log_likelihoods.shape, jnp.where(stretch.made[row], 1 / len(nodes), jnp.nan))
        is_sound = jnp.isfinite(score + moved.belief.mean.sum() + moved.belief.factor.sum())
        watched, held, in_turn = {name: x[None] for name, x in state.belief._asdict().items()}, moved.belief, {}
        if stretch.with_next is not None:
            log_likelihoods, readout = expected_loss(state.held)[1]
            held = optax.tree.where(stretch.with_next[row] & jnp.logical_not(is_prior), state.held, held)
            in_turn = {IN_TURN: jnp.where(learns, score, jnp.nan)[None]}
        summary = summarised(process, readout, jnp.where(learns, log_likelihoods, 0), weights, watched) | in_turn
        return moved._replace(held=held), ({name: x[0] for name, x in summary.items()}, is_sound | ~learns)


def _linearised(engine: StreamingVB, state: State, gradient: Gaussian, rate: Number, learns: Flag) -> Arrays:
    """The fields of the state that a linearised step changes."""
    gradients = jnp.where(learns, jnp.stack(gradient), 0)
    total = state.gradient_sum + gradients
    if engine.rule == "sva":
        belief = sva_step(
            state.prior, Gaussian(*total), rate if engine.learning_rate else (state.updates + 1.0) ** -0.5
        )
    else:
        belief = (scaled_svb_step if engine.scaled_steps else svb_step)(state.belief, gradient, rate)
    belief = optax.tree.where(learns, belief, state.belief)
    overshot = (abs(belief.mean - state.belief.mean) > _OVERSHOOT * state.prior.factor).any()
    squares, overshoots = state.squared_gradients + gradients**2, state.overshoots + overshot
    return {"belief": belief, "gradient_sum": total, "squared_gradients": squares, "overshoots": overshoots}
