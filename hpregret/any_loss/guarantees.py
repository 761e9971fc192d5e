"""Which regret bound applies to a Gibbs fit, and whether what was seen allows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.optimize import minimize

from hpregret.bounds import any_loss
from hpregret.display import Displayed
from hpregret.engines import Forecaster
from hpregret.engines.gaussian_rules import Gaussian
from hpregret.engines.particles import Sampler
from hpregret.engines.variational import Belief
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays, under

_ROUNDING = 1e-9


class Evidence(NamedTuple):
    """What a finished fit knows. `record` has each round's means, and the losses of its particles."""

    forecaster: Forecaster
    target: Target
    data: Arrays
    record: Arrays
    rate: float
    limits: tuple[float, float] | None


@dataclass(frozen=True, repr=False)
class Guarantee(Displayed):
    """`regret` ≤ `bound`, in total, against a comparator whose own total is `comparator_loss`."""

    name: str | None = None
    comparator: str | None = None
    conditions: str | None = None
    comparator_loss: float | None = None
    regret: float | None = None
    bound: float | None = None
    reason: str | None = None

    def _facts(self) -> Mapping[str, Any]:
        return {name.replace("_", " "): value for name, value in vars(self).items() if value is not None}


def guarantee_for(evidence: Evidence, best: np.ndarray, best_loss: float) -> Guarantee:
    forecaster, total = evidence.forecaster, float(evidence.record["played"].sum())
    if reason := _missing_theorem(evidence) or _broken_range(evidence) or _broken_convexity(evidence, best):
        return Guarantee(reason=reason)
    if isinstance(forecaster, Sampler):
        assert evidence.limits is not None
        low, high = evidence.limits
        # Hoeffding's lemma holds for the particles as they were, so their error cannot break this bound.
        loss = -float(forecaster.state.log_evidence[0]) / evidence.rate
        comparator = "the best distribution p over parameters, charged KL(p‖prior)/η, as the particles estimate it"
        bound = any_loss.gibbs_bound(evidence.rate, high - low, len(evidence.record["played"]))
        conditions = f"a convex loss in [{low:g}, {high:g}], and a constant rate"
        return Guarantee("Donsker-Varadhan", comparator, conditions, loss, total - loss, bound)

    assert isinstance(forecaster, Belief)
    prior, squares = forecaster.now.prior, forecaster.now.squared_gradients.sum(axis=0)
    if forecaster.engine.rule == "svb":
        bound = any_loss.svb_bound(best - prior.mean, evidence.rate, prior.factor, squares)
        conditions = "a convex loss, and steps η = c/σ²"
        return Guarantee("SVB", "the best fixed parameter", conditions, best_loss, total - best_loss, bound)
    loss, divergence = _best_gaussian(evidence, forecaster)
    # A linear loss attains this bound, so it is rounded up.
    bound = any_loss.sva_bound(divergence, evidence.rate, prior.factor, squares) * (1 + _ROUNDING)
    comparator = "the Gaussian q with the least expected loss plus KL(q‖prior)/η"
    return Guarantee("SVA", comparator, "a convex loss, and a constant rate", loss, total - loss, bound)


def _missing_theorem(evidence: Evidence) -> str | None:
    forecaster, program = evidence.forecaster, evidence.target.program
    if not isinstance(forecaster, Belief):
        return None if evidence.limits else "the Donsker-Varadhan bound needs a bounded loss; give loss_range"
    if forecaster.engine.rule == "broderick":
        return "no regret bound is known for the rule 'broderick'"
    if forecaster.engine.rule == "svb" and not forecaster.engine.scaled_steps:
        return "no bound is known for 'svb' at a constant rate; StreamingVB('svb', scaled_steps=True) has one"
    points = forecaster.now.prior.at(forecaster.now.nodes)
    parameters = program.constrain(points)
    flat = np.concatenate([parameters[name].reshape(len(points), -1) for name in program.shapes], axis=1)
    if flat.shape != points.shape or not np.allclose(flat, points):
        return "this bound needs parameters that range over all real numbers, and a prior constrains one"
    return None


def _broken_range(evidence: Evidence) -> str | None:
    if evidence.limits is None:
        return None
    # The Gibbs bound averages over the particles, so it needs their losses in range too.
    names = ("played", "least", "most") if isinstance(evidence.forecaster, Sampler) else ("played",)
    (low, high), losses = evidence.limits, np.stack([evidence.record[name] for name in names], axis=1)
    slack = _ROUNDING * (high - low)
    outside = np.argwhere((losses < low - slack) | (losses > high + slack))
    if not len(outside):
        return None
    return f"a loss of {losses[*outside[0]]:.4g} in round {outside[0, 0]} is outside loss_range [{low:g}, {high:g}]"


def _broken_convexity(evidence: Evidence, best: np.ndarray) -> str | None:
    """Jensen's inequality at every round: over the belief, and half-way from its mean to the best parameter."""
    program: Any = evidence.target.program
    means, played = under("means", evidence.record), evidence.record["played"]
    ends = {name: np.broadcast_to(x, means[name].shape) for name, x in program.constrain(best[None]).items()}
    middles = {name: (means[name] + ends[name]) / 2 for name in means}
    chords = (played + program.losses_of(ends, evidence.data)) / 2
    broken = _above(played, evidence.record["expected"]) | _above(program.losses_of(middles, evidence.data), chords)
    return f"the loss is not convex in the parameters, as round {np.argmax(broken)} shows" if broken.any() else None


def _above(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return values > limits + _ROUNDING * (1 + abs(limits))


def _best_gaussian(evidence: Evidence, belief: Belief) -> tuple[float, float]:
    """SVA's comparator: its total expected loss, over the nodes that each round used, and its divergence."""
    flips = belief.flips(0, len(evidence.record["played"]))
    objective = evidence.target.program.compiled(_penalised_loss)

    def evaluate(free: np.ndarray) -> Any:
        return jax.device_get(objective(free, belief.now.prior, belief.now.nodes, flips, evidence.data, evidence.rate))

    def value_and_gradient(free: np.ndarray) -> tuple[float, np.ndarray]:
        (value, _), gradient = evaluate(free)
        return value, gradient

    start = np.zeros(2 * len(belief.now.prior.mean))
    found = minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x
    loss, divergence = evaluate(found)[0][1]
    return float(loss), float(divergence)


def _penalised_loss(program: Any, free: Any, prior: Gaussian, nodes: Any, flips: Any, data: Arrays, rate: Any) -> Any:
    def penalised(free: jax.Array) -> Any:
        shift, log_scale = free.reshape(2, -1)
        q = Gaussian(prior.at(shift), prior.factor * jnp.exp(log_scale))

        def expected(inputs: Any) -> jax.Array:
            flip, row = inputs
            return jax.vmap(lambda point: program.loss(program.prior(point).parameters, row))(q.at(nodes * flip)).mean()

        loss = lax.map(expected, (flips, data), batch_size=256).sum()
        divergence = jnp.sum((shift**2 + jnp.exp(2 * log_scale) - 1) / 2 - log_scale)
        return loss + divergence / rate, (loss, divergence)

    return jax.value_and_grad(penalised, has_aux=True)(free)
