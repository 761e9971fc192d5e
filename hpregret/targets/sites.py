"""Reading the sites of a NumPyro trace, and refusing those that would be misread."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from hpregret.limits import MAX_STATES
from hpregret.sequences.spaces import Alphabet, Numbers, Space

Trace = Mapping[str, dict[str, Any]]


class ModelError(ValueError):
    """A model that hpregret cannot read as a forecast of each round from the rounds before it."""


def drawn(model: Callable[[], Any], key: Any = 0) -> Trace:
    return handlers.trace(handlers.seed(model, key)).get_trace()


def substituted(model: Callable[[], Any], value_of: Callable[[dict[str, Any]], Any]) -> Trace:
    """Trace the model with `value_of(site)` at each latent site."""
    chosen = handlers.substitute(model, substitute_fn=lambda site: value_of(site) if _is_latent(site) else None)
    return handlers.trace(chosen).get_trace()


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def latents(trace: Trace) -> Trace:
    return {name: site for name, site in trace.items() if _is_latent(site)}


def observations(trace: Trace) -> Trace:
    """Observed sites, `numpyro.factor`s among them."""
    return {name: site for name, site in trace.items() if site["type"] == "sample" and site["is_observed"]}


def is_factor(site: dict[str, Any]) -> bool:
    return isinstance(unwrapped(site["fn"]), dist.Unit)


def log_density(site: dict[str, Any]) -> jax.Array:
    return jnp.sum(site["fn"].log_prob(site["value"]) * (1.0 if site["scale"] is None else site["scale"]))


def transform(site: dict[str, Any]) -> Any:
    return dist.biject_to(site["fn"].support)


def unwrapped(law: dist.Distribution) -> dist.Distribution:
    while isinstance(law, dist.ExpandedDistribution | dist.Independent):
        law = law.base_dist
    return law


def check_parameters(trace: Trace) -> None:
    for name, site in trace.items():
        if site["type"] in ("param", "mutable"):
            raise ModelError(f"Site {name!r} is a numpyro.param. Give it a prior with numpyro.sample.")
        if _is_latent(site) and site["fn"].support.is_discrete:
            raise ModelError(
                f"Site {name!r} is a discrete latent variable. Sum it out in the model, as "
                "dist.MixtureSameFamily and a forward filter do, or compare its values with hp.Mixture."
            )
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
    raise ModelError(
        f"The model has several observed sites, {names[:6]}{' and more' if names[6:] else ''}. One site must observe "
        "the whole series. If the others are fixed side data, name that one with hp.Family(model, observed=...)."
    )


def check_observed(site: dict[str, Any], rounds: int) -> None:
    name, law, shape = site["name"], unwrapped(site["fn"]), jnp.shape(site["value"])
    if isinstance(law, dist.MaskedDistribution) or site["scale"] is not None:
        raise ModelError(
            f"The observed site {name!r} is masked, scaled or subsampled, so it is not a distribution for each "
            "round. Mark missing outcomes with NaN, and temper with the engine's learning_rate."
        )
    if law.event_shape or len(shape) != 1 or len(law.batch_shape) > 1:
        raise ModelError(
            f"The observed site {name!r} has a vector outcome (value {shape}, distribution {law.shape()}). "
            "It must give one scalar distribution for each round."
        )
    if not 0 < shape[0] <= rounds:
        raise ModelError(f"The observed site {name!r} has {shape[0]} values for a series of {rounds} rounds.")


def space_of(law: dist.Distribution) -> Space:
    support = unwrapped(law).support
    if isinstance(support, type(dist.constraints.boolean)):
        return Alphabet((0, 1))
    low, high = _fixed_bound(support, "lower_bound", -np.inf), _fixed_bound(support, "upper_bound", np.inf)
    if support.is_discrete and low == 0 and high < MAX_STATES:
        return Alphabet(tuple(range(int(high) + 1)))
    return Numbers(bool(support.is_discrete), low, high)


def _fixed_bound(support: Any, name: str, otherwise: float) -> float:
    bound = getattr(support, name, otherwise)
    return otherwise if isinstance(bound, jax.core.Tracer) or np.size(bound) != 1 else np.asarray(bound).item()


def without_time(node: Any, rounds: int) -> Any:
    """A copy of a distribution whose recorded batch shapes have lost their time axis."""
    if not isinstance(node, dist.Distribution):
        return node
    fields, fixed = node.tree_flatten()
    fields = jax.tree.map(
        lambda field: without_time(field, rounds), fields, is_leaf=lambda x: isinstance(x, dist.Distribution)
    )
    copy = type(node).tree_unflatten(fixed, fields)
    if copy.batch_shape[:1] == (rounds,):
        copy._batch_shape = copy.batch_shape[1:]
    return copy
