"""Checks of a model's distributions that need no data, made once before any forecast."""

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.adapter import sites
from hpregret.adapter.model import ModelProgram
from hpregret.adapter.program import Program, differ
from hpregret.forecasts.closed_forms import check_closed_forms
from hpregret.forecasts.outcomes import NAN_SHARE
from hpregret.sequences.spaces import Numbers


def examine(program: ModelProgram) -> str | None:
    """Decide which closed forms to trust, and return why the model must learn no more, if it must not.

    That is not raised here, so that a saved learner of such a model still opens.
    """
    findings = program.findings
    if not findings.is_examined:
        findings.takes_gaps = bool(program.filtered_state and program.compiled(_survives_gaps, optimise=False)())
        findings.problem, findings.is_examined = _problem(program), True
    return findings.problem


def _survives_gaps(program: ModelProgram) -> jax.Array:
    """A model may read its series in other places too, where a NaN would spread."""
    data, parameters = program.patterned(program.usual_values), program.prior(jnp.zeros(program.dimension)).parameters
    leaves = program.outcomes.leaves(program.site_at(parameters, data | {"y": data["y"].at[1::3].set(jnp.nan)}))
    return jnp.array([jnp.isfinite(leaf).all() for leaf in leaves.values()]).all()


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
    if kind is not None and isinstance(space, Numbers):
        points = program.probes(4, np.random.default_rng(0))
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


def _moved_by_choices(program: Program, point: jax.Array) -> dict[str, jax.Array]:
    values = jax.vmap(lambda z: {name: program.prior_trace(point, z)[name]["value"] for name in program.shapes})
    return {name: differ(x, x[0]).any() for name, x in values(program.choices).items()}


def _invalid_priors(program: Program, points: jax.Array) -> dict[str, jax.Array]:
    def at(point: jax.Array) -> dict[str, jax.Array]:
        trace = sites.latents(program.prior_trace(point))
        return {name: jnp.isnan(sites.log_density(site)) for name, site in trace.items()}

    return jax.vmap(at)(points)


def _one_round(program: ModelProgram, points: jax.Array) -> dict[str, jax.Array]:
    def at(point: jax.Array) -> dict[str, jax.Array]:
        data = program.patterned(program.usual_values)
        leaves = program.outcomes.leaves(program.site_at(program.prior(point).parameters, data))
        return {name: leaf[min(program.skip + 2, len(leaf) - 1)][None] for name, leaf in leaves.items()}

    return jax.vmap(at)(points)
