"""Checks of a model's distributions that need no data, made once before any forecast."""

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.forecasts import Blend, Part, components
from hpregret.sequences.spaces import Numbers
from hpregret.targets import sites
from hpregret.targets.model import NAN_SHARE, ModelProgram
from hpregret.targets.program import Program, differ

_LEVELS = np.linspace(0.05, 0.95, 7)
# How far a closed form may be from the integral of its density, which has errors of its own.
_TOLERANCE = 3e-3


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
        problem = _check_closed_forms(kind, space, leaves | {"component": np.zeros((4, 1), int)})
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


def _check_closed_forms(kind: components.Kind, space: Numbers, leaves: dict[str, np.ndarray]) -> str | None:
    """Each probe is a round of a forecast with one component, whose density is then integrated."""
    probes = Blend(space, (Part(kind, leaves, np.ones((4, 1))),))
    totals, table = probes.tabulated_total(), probes.table
    usable = probes.average(components.validity, np.zeros((4, 1)))[:, 0] > 0
    complete = usable & (abs(totals - 1) < _TOLERANCE / 3)
    picks = [np.searchsorted(row, _LEVELS * row[-1]).clip(max=len(row) - 1) for row in table.totals]
    points = np.take_along_axis(table.points, np.stack(picks), axis=1)

    try:
        stated = probes.average(components.cdf, points)
    except NotImplementedError:
        stated = np.full(points.shape, np.nan)
    errors = stated - probes.tabulated_cdf(points, np.arange(4))
    kind.has_cdf = not (np.isnan(stated).all() or (abs(errors[complete]) > _TOLERANCE).any())
    kind.has_mean = _means_agree(probes, points, complete)
    # A table can miss a sharp peak, but where it keeps pace with the CDF, the CDF vouches for the rest.
    keeps_pace = (np.ptp(errors, axis=1) < _TOLERANCE) & (np.ptp(stated, axis=1) > 0.2)
    if usable.any() and not (keeps_pace | (abs(totals - 1) < 0.02))[usable].any():
        return (
            f"The {kind.family.__name__} distribution of the outcomes has a total probability of "
            f"{totals[usable][0]:.3g} over {space}, not 1. Look for a density that is not normalised, counts moved "
            "by something other than a whole number, or a mixture of counts with real values."
        )
    return None


def _means_agree(probes: Blend, points: np.ndarray, complete: np.ndarray) -> bool:
    try:
        stated = probes.average(components.mean, points[:, :1])[:, 0]
    except NotImplementedError:
        return False
    with np.errstate(invalid="ignore", divide="ignore"):
        means, spread = probes.tabulated_mean() / probes.tabulated_total(), np.ptp(points, axis=1) + probes.space.whole
        differs = abs(stated - means) > 0.02 * (spread + abs(means - np.median(points, axis=1)))
    return not (complete & np.isfinite(stated) & np.isfinite(means) & differs).any()
