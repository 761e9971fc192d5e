"""Checks of a model's distributions that need no data, made once before any forecast."""

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.adapter import sites
from hpregret.adapter.model import ModelProgram, observed_leaves
from hpregret.adapter.prior import Parameters
from hpregret.adapter.program import Program
from hpregret.forecasts.closed_forms import check_closed_forms, trust_if_known
from hpregret.forecasts.outcomes import NAN_SHARE
from hpregret.sequences.spaces import Numbers


def examine(program: ModelProgram) -> str | None:
    """Decide which closed forms to trust, and return why the model must learn no more, if it must not.

    That is not raised here, so that a saved learner of such a model still opens.
    """
    return program.remembered(_problem)


def probes(program: Program, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points at which to check a model. Wide priors can saturate it and hide a fault, so the first is mild."""
    return np.concatenate([rng.normal(0, 0.4, (1, program.dimension)), program.draw(count - 1, rng)])


def differ(a: jax.Array, b: jax.Array, tolerance: float = 1e-7) -> jax.Array:
    return ~jnp.isclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)


def _problem(program: ModelProgram) -> str | None:
    for name in (
        kind.__name__ for kind in program.outcomes.distributions if kind.__name__.endswith("CensoredDistribution")
    ):
        return (
            f"The observed site {program.observed!r} is censored. The flags of {name} tell part of the outcome in "
            "advance, so it is a likelihood and no forecast. For a Tobit model, censored at 0, use "
            "dist.HurdleDistribution(dist.TruncatedNormal(loc, scale, low=0), gate=dist.Normal(loc, scale).cdf(0))."
        )
    problem = None
    kind, space = getattr(program.kind, "component", program.kind), getattr(program.space, "each", program.space)
    if kind is not None and isinstance(space, Numbers) and not trust_if_known(kind):
        points = probes(program, 4, np.random.default_rng(0))
        leaves = jax.device_get(program.compiled(_one_round, optimise=False)(points))
        problem = check_closed_forms(kind, space, leaves | {"component": np.zeros((4, 1), int)})
    return (None if program.training else problem_with_prior(program)) or problem


def problem_with_prior(program: Program) -> str | None:
    """A prior whose own parameters are drawn can be given values that it does not allow."""
    if len(program.shapes) + len(program.choices) < 2 and not program.training:
        return None
    points = program.draw(256, np.random.default_rng(0))
    if program.choices and (moved := [name for name, x in program.compiled(_moved_by_choices)(points[0]).items() if x]):
        return f"The range of {moved[0]!r} depends on a discrete latent. Give it one range, and rescale it afterwards."
    for name, flags in program.compiled(_invalid_priors, optimise=False)(points).items():
        if (share := np.mean(np.asarray(flags))) > NAN_SHARE:
            return (
                f"The prior of {name!r} is given parameters outside their constraints in {share:.0%} of the draws "
                "from the priors above it. Give those a prior that keeps to the range, such as HalfNormal or Beta."
                + " If it is set from the training rounds, see that they are not all the same."
                * bool(program.training)
            )
    return None


def _values(program: Program, point: jax.Array, choice: Parameters) -> Parameters:
    trace = program.parameter_space.trace_at(program.run_prior, point, choice)
    return {name: trace[name]["value"] for name in program.shapes}


def _moved_by_choices(program: Program, point: jax.Array) -> dict[str, jax.Array]:
    values = jax.vmap(program.staged(_values), (None, 0))(point, program.choices)
    return {name: differ(x, x[0]).any() for name, x in values.items()}


def _invalid_at(program: Program, point: jax.Array) -> dict[str, jax.Array]:
    trace = sites.latents(program.parameter_space.trace_at(program.run_prior, point))
    return {name: jnp.isnan(sites.log_density(site)) for name, site in trace.items()}


def _invalid_priors(program: Program, points: jax.Array) -> dict[str, jax.Array]:
    return jax.vmap(program.staged(_invalid_at))(points)


def _one_round(program: ModelProgram, points: jax.Array) -> dict[str, jax.Array]:
    def at(point: jax.Array) -> dict[str, jax.Array]:
        data = program.patterned(program.usual_values)
        leaves = program.staged(observed_leaves)(program.prior(point).parameters, data)
        return {name: leaf[min(program.skip + 2, len(leaf) - 1)][None] for name, leaf in leaves.items()}

    return jax.vmap(at)(points)
