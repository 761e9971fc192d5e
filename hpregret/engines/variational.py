"""Streaming variational Bayes: one Gaussian belief, updated after every round."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret import checks
from hpregret.engines.contract import DRAWS, Engine, Forecaster, Posterior, Source, check_dimension
from hpregret.engines.gaussian_rules import Gaussian, nearest, scaled_svb_step, standard_nodes, sva_step, svb_step
from hpregret.engines.health import Health
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.targets.program import Program
from hpregret.targets.target import Target

RULES = ("broderick", "svb", "sva")
_LARGEST_FULL_COVARIANCE = 64
# A linearised step of more standard deviations than this has left the region where it was computed.
_OVERSHOOT = 10


@dataclass(frozen=True, repr=False)
class StreamingVB(Engine):
    """A Gaussian over the unconstrained parameters, started from the one nearest to the prior.

    - "broderick" minimises E_q loss + KL(q‖q_t)/η in full (Broderick et al. 2013), with a full
      covariance for up to 64 parameters. It cannot diverge.
    - "svb" linearises the loss first. With `scaled_steps` it uses η = learning_rate/σ², the schedule
      for which it has a regret bound.
    - "sva" sums the linearised losses and stays close to the prior (Chérief-Abdellatif et al. 2019).

    `learning_rate` is η: by default 1, and 1/√t for "sva". Expectations use at least `nodes` points.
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


class Belief(Forecaster):
    block = 32

    def __init__(self, engine: StreamingVB, target: Target, seed: int) -> None:
        dimension = target.program.dimension
        check_dimension(dimension)
        self.engine, self.target, self.seed = engine, target, seed
        self.full = engine.rule == "broderick" and dimension <= _LARGEST_FULL_COVARIANCE
        count = max(engine.nodes, 4 * dimension) if self.full else engine.nodes
        self.nodes = standard_nodes(count, dimension, np.random.default_rng([seed, 0]))
        # The prior's Gaussian is found at the first round, whose data gives the compiled step its shapes.
        self.prior = self.belief = Gaussian(np.zeros(dimension), np.zeros(dimension))
        self.started = False
        self.gradient_sum, self.squared_gradients = np.zeros((2, dimension)), np.zeros((2, dimension))
        self.updates = self.overshoots = 0

    def flips_at(self, position: int) -> np.ndarray:
        """Signs for the nodes' coordinates. They keep the moments, and stop errors from adding up over rounds."""
        return np.random.default_rng([self.seed, position + 1]).choice([-1.0, 1.0], (self.nodes.shape[1],))

    def advance(self, rounds: Any) -> Any:
        start = self.target.length
        self.target.append(rounds)
        return self.target.forecast([self._round(t, learn=True) for t in range(start, self.target.length)])

    def peek(self, rounds: Any) -> Any:
        with self.target.looking_at(rounds):
            return self.target.forecast([self._round(self.target.length - 1, learn=False)])

    def _round(self, position: int, learn: bool) -> Arrays:
        if not self.started:
            self._start()
        nodes = self.nodes * self.flips_at(position)
        reading = self.target.read(self.belief.at(nodes), position, position + 1, alone=True)
        summary = self.target.summarise(reading, np.full((1, len(nodes)), 1 / len(nodes)))
        if learn and reading.learned[0]:
            if not np.isfinite(reading.log_likelihoods).any():
                raise self._lost(position)
            self.updates += 1
            (self._minimise if self.engine.rule == "broderick" else self._linearise)(nodes, position)
        return summary

    def _start(self) -> None:
        draws = self.target.program.draw(256, np.random.default_rng([self.seed, 0]))
        low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        scales = np.maximum((high - low) / 2, 1e-12)
        self.belief = Gaussian(middle, np.diag(scales) if self.full else scales)
        for _ in range(2):
            self._project(self.nodes, 0, rate=0.0)
        self.prior, self.started = self.belief, True

    def _project(self, nodes: np.ndarray, position: int, rate: float) -> None:
        step = self.target.program.compiled(_project)
        self.belief = jax.device_get(step(self.belief, nodes, *self.target.round(position), rate))

    def _minimise(self, nodes: np.ndarray, position: int) -> None:
        self._project(nodes, position, self.engine.learning_rate or 1.0)

    def _linearise(self, nodes: np.ndarray, position: int) -> None:
        gradient = self.target.program.compiled(_gradient)(self.belief, nodes, *self.target.round(position))
        gradient, rate = np.asarray(gradient), self.engine.learning_rate
        with np.errstate(all="ignore"):
            self.gradient_sum = self.gradient_sum + gradient
            self.squared_gradients = self.squared_gradients + gradient**2
            if self.engine.rule == "sva":
                belief = sva_step(self.prior, Gaussian(*self.gradient_sum), rate or self.updates**-0.5)
            else:
                step = scaled_svb_step if self.engine.scaled_steps else svb_step
                belief = step(self.belief, Gaussian(*gradient), rate or 1.0)
            self.overshoots += bool((abs(belief.mean - self.belief.mean) > _OVERSHOOT * self.prior.factor).any())
        if not np.isfinite(belief).all():
            raise self._lost(position)
        self.belief = belief

    def _lost(self, position: int) -> ValueError:
        remedy = "hp.SMC()" if self.engine.rule == "broderick" else "a smaller learning_rate, or rule='broderick'"
        return ValueError(
            f"StreamingVB's rule {self.engine.rule!r} broke down at position {position}: the outcome is impossible "
            f"under its belief, or the step is not finite. Try {remedy}."
        )

    def posterior(self, rng: np.random.Generator) -> Posterior:
        points = self.belief.at(rng.standard_normal((np.prod(DRAWS), len(self.belief.mean))))
        parameters = self.target.program.constrain(points)
        draws = {name: x.reshape(*DRAWS, *x.shape[1:]) for name, x in parameters.items()}
        return Posterior(draws, {}).completed(self.target)

    def points(self, program: Program) -> list[np.ndarray]:
        return program.points_like(self.target.program, self.belief.at(self.nodes))

    def health(self) -> Health:
        warning = (
            f"StreamingVB's rule {self.engine.rule!r} overshot in {self.overshoots} rounds. "
            "Lower learning_rate, or use rule='broderick'."
        )
        return Health("StreamingVB", warnings=(warning,) if self.overshoots else ())

    def state(self) -> Arrays:
        arrays = {name: np.asarray(getattr(self, name)) for name in _ARRAYS + _COUNTS}
        beliefs = prefixed("prior", self.prior._asdict()) | prefixed("belief", self.belief._asdict())
        return arrays | beliefs | prefixed("target", self.target.state())

    def restore(self, state: Arrays) -> None:
        self.__dict__ |= {name: state[name] for name in _ARRAYS} | {name: state[name].item() for name in _COUNTS}
        self.prior, self.belief = Gaussian(**under("prior", state)), Gaussian(**under("belief", state))
        self.target.restore(under("target", state))


_ARRAYS = ("nodes", "gradient_sum", "squared_gradients")
_COUNTS = ("started", "updates", "overshoots")


def _loss(program: Program, point: jax.Array, data: Arrays, row: jax.Array) -> jax.Array:
    return -program.conditionals(program.prior(point).parameters, data)[0][row]


def _project(program: Program, belief: Gaussian, nodes: jax.Array, data: Arrays, row: Any, rate: Any) -> Gaussian:
    """Broderick's step. A rate of 0 asks for the Gaussian nearest to the prior, from the same compilation."""

    def to_prior(point: jax.Array, offset: jax.Array) -> jax.Array:
        prior = program.prior(point)
        return -prior.log_density - prior.log_side

    def to_posterior(point: jax.Array, offset: jax.Array) -> jax.Array:
        return rate * _loss(program, point, data, row) + jnp.sum(offset**2) / 2

    return nearest(lambda *where: lax.cond(rate > 0, to_posterior, to_prior, *where), belief, nodes)


def _gradient(program: Program, belief: Gaussian, nodes: jax.Array, data: Arrays, row: jax.Array) -> jax.Array:
    """The gradients g_m and g_σ of the expected loss."""

    def expected(belief: Gaussian) -> jax.Array:
        return jnp.mean(jax.vmap(lambda point: _loss(program, point, data, row))(belief.at(nodes)))

    return jnp.stack(jax.grad(expected)(belief))
