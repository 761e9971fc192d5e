"""Reading the sites of a NumPyro trace, and refusing those that would be misread."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from hpregret.checks import ModelError
from hpregret.forecasts import scalars
from hpregret.forecasts.scalars import unwrapped
from hpregret.forecasts.supports import declared_space
from hpregret.internals.precision import ONE_READER
from hpregret.sequences.keys import threefry_key
from hpregret.sequences.spaces import Alphabet

Site = dict[str, Any]
Trace = Mapping[str, Site]

_LONGEST_UNROLLED = 8
# In a site's `infer`: the mark of a latent that has a value a round.
PER_ROUND = "hpregret_per_round"
# The deterministic site that says which outcomes the model's mask leaves in.
MASK = "hpregret_mask"


class SeveralSitesError(ModelError):
    pass


@contextlib.contextmanager
def explained(subject: str) -> Iterator[None]:
    """Report whatever a user's function raises as their mistake, with its cause attached."""
    try:
        yield
    except ModelError:
        raise
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ModelError(
            f"{subject} is compiled, so it must handle its data with jax.numpy, not with NumPy or Python's `if`, "
            f"and must wrap a NumPy array in jnp.asarray to index it. JAX said: {str(error).splitlines()[0]}"
        ) from error
    except NotImplementedError as error:
        raise ModelError(
            f"{subject} has a distribution that cannot be drawn from. Every parameter needs a proper prior, "
            "which ImproperUniform is not."
        ) from error
    except Exception as error:
        if re.search(r"input carry.* has type \w+32\[.* has type \w+64\[", str(error)):
            raise ModelError(
                f"{subject} has a scan whose first carry has 32 bits, and hpregret computes in 64. Make it with "
                "dtype=float or dtype=int."
            ) from error
        raise ModelError(f"{subject} raised {type(error).__name__}: {error}") from error


def _trace_of(model: Callable[[], object]) -> Trace:
    with ONE_READER:
        return handlers.trace(model).get_trace()


def drawn(model: Callable[[], object], key: jax.Array | None = None) -> Trace:
    return _trace_of(handlers.seed(model, threefry_key(0) if key is None else key))


def substituted(model: Callable[[], object], value_of: Callable[[Site], jax.Array]) -> Trace:
    """Trace the model with `value_of(site)` at each latent site."""
    chosen = handlers.substitute(model, substitute_fn=lambda site: value_of(site) if _is_latent(site) else None)
    return _trace_of(_WithKeys(chosen))


class _WithKeys(Messenger):
    """A Flax module asks for a key, to make weights that are then replaced."""

    def process_message(self, message: Site) -> None:
        if message["type"] == "prng_key" and message["value"] is None:
            message["value"] = threefry_key(0)


def _is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"] and PER_ROUND not in site["infer"]


def latents(trace: Trace) -> Trace:
    return {name: site for name, site in trace.items() if _is_latent(site)}


def parameters(trace: Trace) -> Trace:
    """The continuous latents. The discrete ones are summed out."""
    return {name: site for name, site in latents(trace).items() if not site["fn"].support.is_discrete}


def values_of(law: dist.Distribution) -> range | None:
    """Those of each element of a discrete distribution, if they are finitely many and known in advance."""
    if not law.support.is_discrete or unwrapped(law).event_shape:
        return None
    space = declared_space(law)
    if isinstance(space, Alphabet):
        return range(space.size)
    return range(int(space.low), int(space.high) + 1) if np.isfinite(space.high - space.low) else None


def observations(trace: Trace) -> Trace:
    """Observed sites, `numpyro.factor`s among them."""
    return {name: site for name, site in trace.items() if site["type"] == "sample" and site["is_observed"]}


def deterministic(trace: Trace) -> dict[str, jax.Array]:
    return {name: site["value"] for name, site in trace.items() if site["type"] == "deterministic" and name != MASK}


def plates_of(site: Site) -> dict[int, str]:
    """The names of a site's plates, by the axes of its value."""
    batch = jnp.ndim(site["value"]) - site["fn"].event_dim
    return {batch + plate.dim: plate.name for plate in site["cond_indep_stack"]}


def is_factor(site: Site) -> bool:
    return isinstance(unwrapped(site["fn"]), dist.Unit)


def log_density(site: Site) -> jax.Array:
    """Without `handlers.scale`. It is NaN where the distribution's parameters are outside their constraints."""
    is_valid = jnp.all(scalars.read(site["fn"]).is_valid())
    return jnp.where(is_valid, jnp.sum(site["fn"].log_prob(site["value"])), jnp.nan)


def log_scaling(site: Site) -> jax.Array | float:
    """What `handlers.scale` adds to `log_density`."""
    return 0.0 if site["scale"] is None else jnp.sum(site["fn"].log_prob(site["value"]) * (site["scale"] - 1))


def transform(site: Site) -> dist.transforms.Transform:
    support = site["fn"].support
    inner = support.base_constraint if isinstance(support, dist.constraints.independent) else support
    if inner is dist.constraints.simplex and site["fn"].shape()[-1] <= _LONGEST_UNROLLED:
        return dist.transforms.IndependentTransform(_ShortStick(), support.event_dim - 1)
    return dist.biject_to(support)


class _ShortStick(dist.transforms.StickBreakingTransform):
    """NumPyro's own map to the simplex, unrolled. Its padding and cumulative product cost more than most models do."""

    def __call__(self, x: Any) -> Any:
        limits, count = jnp.finfo(x.dtype), x.shape[-1]
        pieces, rest = [], jnp.ones(x.shape[:-1], x.dtype)
        for number, free in enumerate(jnp.unstack(x, axis=-1)):
            share = jax.nn.sigmoid(free - np.log(count - number)) * (1 - limits.eps) + limits.tiny
            pieces.append(rest * share)
            rest *= 1 - share
        return jnp.stack([*pieces, rest], axis=-1)


def check_parameters(trace: Trace) -> None:
    for name, site in trace.items():
        # A Flax module whose weights all have priors leaves only their shapes in its own site.
        if site["type"] in ("param", "mutable") and any(
            hasattr(x, "dtype") or np.isscalar(x) for x in jax.tree.leaves(site["value"])
        ):
            raise ModelError(f"Site {name!r} is a numpyro.param. Give it a prior with numpyro.sample.")
        if _is_latent(site) and isinstance(unwrapped(site["fn"]), dist.MaskedDistribution):
            raise ModelError(f"Site {name!r} has a masked prior. Every parameter needs a proper prior.")


def observed_name(trace: Trace, chosen: str | None) -> str:
    """The site that observes the series."""
    factors = [name for name, site in observations(trace).items() if is_factor(site)]
    names = [name for name in observations(trace) if name not in factors]
    if chosen in names or (chosen is None and len(names) == 1):
        return chosen or names[0]
    if factors and (not names or chosen in factors):
        raise ModelError(
            f"The likelihood is inside numpyro.factor({factors[0]!r}), which gives no distribution for each "
            "round. Observe the series with numpyro.sample(..., obs=y)."
        )
    if not names:
        raise ModelError("The model has no observed site. Observe the series with numpyro.sample(..., obs=y).")
    if chosen is not None:
        raise ModelError(f"observed takes the name of an observed site, one of {names}, not {chosen!r}.")
    raise SeveralSitesError(
        f"The model has several observed sites, {names[:6]}{' and more' if names[6:] else ''}. Together they must "
        "observe the series' columns in order, with one kind of distribution. List them in that order, and leave out "
        "any of fixed side data, in hp.Family(model, observed=[...])."
    )


def check_observed(site: Site, series: tuple[int, ...]) -> None:
    name, law, shape, rounds = site["name"], unwrapped(site["fn"]), jnp.shape(site["value"]), series[0]
    if site["scale"] is not None:
        raise ModelError(
            f"The observed site {name!r} is scaled or subsampled, so it is not a distribution for each round. "
            "Temper with the engine's learning_rate."
        )
    is_row = bool(shape) and shape[1:] in (series[1:], series[1:] or (1,))
    is_row &= len(shape) == 1 or law.shape()[-1:] in ((), (1,), shape[1:])
    if not is_row or law.event_shape not in ((), shape[1:]) or len(law.shape()) > len(shape):
        raise ModelError(
            f"The observed site {name!r} has a value of shape {shape} and a distribution of shape {law.shape()}, for a "
            f"series of shape {series}. It must give one distribution for each round. Pass vector outcomes as a series "
            "of shape (rounds, components)."
        )
    if not 0 < shape[0] <= rounds:
        raise ModelError(
            f"The observed site {name!r} has {shape[0]} values for a series of {rounds} rounds. If the model adds "
            "rounds of its own, as a `future` argument does, set that to 0 in hp.Family(model, args=...)."
        )
