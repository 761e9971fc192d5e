"""However a model observes its series, the rest of hpregret sees one site, with a row a round and no mask."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import Messenger

from hpregret.adapter import sites
from hpregret.checks import ModelError
from hpregret.forecasts.scalars import unwrapped
from hpregret.internals import handlers
from hpregret.internals.distributions import unmasked, with_arrays


@dataclass(frozen=True)
class Observing:
    # The series' sites. With none named, they are all that are observed.
    names: tuple[str, ...] = ()
    # The axis of time, among so many.
    axis: int = 0
    rank: int = 1
    # Whether the sites must be laid out again. One with a row a round is left where it is.
    is_gathered: bool = False

    @property
    def name(self) -> str | None:
        """That of the one site."""
        return "+".join(self.names) or None

    def run(self, model: Callable[[], object], rounds: int) -> object:
        with (found := _Found(self)):
            result = model()
        if self.is_gathered and found.sites:
            self._gather(found.sites)
        if any(site.mask is not None for site in found.sites.values()):
            mask = jnp.hstack([self._rows(site, site.whole_mask) for site in self._in_order(found.sites)])
            numpyro.deterministic(sites.MASK, jnp.pad(mask, ((rounds - len(mask), 0), (0, 0)), constant_values=True))
        return result

    def _in_order(self, found: dict[str, "_Site"]) -> list["_Site"]:
        if lacking := [name for name in self.names if name not in found]:
            raise ModelError(f"observed takes the names of observed sites, and {lacking[0]!r} is none.")
        return [found[name] for name in self.names or found]

    def _rows(self, site: "_Site", array: Array, event_dim: int = 0) -> Array:
        """From an array that goes with the site's value, to one of shape (rounds, components, ...)."""
        shape = jnp.shape(site.value)
        array = site.aligned(array, event_dim)
        event = array.shape[len(shape) :]
        axis = 0 if site.is_scanned or not self.axis else self.axis if len(shape) == self.rank else len(shape) - 1
        array = jnp.moveaxis(jnp.broadcast_to(array, shape + event), axis, 0)
        return array.reshape(shape[axis], math.prod(shape) // shape[axis], *event)

    def _gather(self, found: dict[str, "_Site"]) -> None:
        each, laws = self._in_order(found), []
        values = [self._rows(site, site.value) for site in each]
        if len({len(own) for own in values}) > 1:
            raise ModelError(f"The sites {[*found]} must all observe the same rounds.")
        shape = len(values[0]), sum(own.shape[1] for own in values)
        for site in each:
            if (law := unwrapped(site.law)).event_shape:
                raise ModelError(
                    f"The {type(law).__name__} distribution of site {site.name!r} is joint, so it must be the only "
                    "observed site, of a series of shape (rounds, components)."
                )
            laws.append(with_arrays(law, functools.partial(self._rows, site), shape))
        if len(set(map(jax.tree.structure, laws))) > 1:
            raise ModelError(
                f"The sites {[*found]} observe the series together, so they need one kind of distribution."
            )
        law = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis=1), *laws)
        numpyro.sample(self.name or "+".join(found), law, obs=jnp.hstack(values))


@dataclass
class _Site:
    name: str
    law: dist.Distribution
    value: Array
    is_scanned: bool
    # With the number of the value's last axes that it lacks.
    mask: tuple[Array, int] | None

    def aligned(self, array: Array, event_dim: int) -> Array:
        """With an axis for each of the value's. `scan` stacks a round's arrays as they are, so theirs is the first."""
        array = jnp.asarray(array)
        first = int(self.is_scanned and array.ndim > event_dim)
        lacking = jnp.ndim(self.value) + event_dim - array.ndim
        return array.reshape(*array.shape[:first], *[1] * lacking, *array.shape[first:])

    @property
    def whole_mask(self) -> Array:
        mask, lacking = self.mask or (np.array(True), 0)
        return jnp.reshape(mask, jnp.shape(mask) + (1,) * lacking).astype(bool)


class _Found(Messenger):
    def __init__(self, observing: Observing, is_inside: bool = False) -> None:
        super().__init__()
        self.observing, self.is_inside, self.sites = observing, is_inside, dict[str, _Site]()
        self._outcomes: dict[str, Array] = {}

    def __enter__(self) -> "_Found":
        super().__enter__()
        return self

    def process_message(self, message: handlers.Message) -> None:
        if handlers.is_control_flow(message):
            return handlers.scan_within(message, lambda _: _Found(self.observing, is_inside=True), lambda count: ())
        if message["type"] not in ("sample", "deterministic"):
            return None
        # With `obs_mask`, NumPyro draws what is missing at a site of its own. Here that is a gap.
        name = handlers.steady_name(message["name"])
        if (plain := name.removesuffix("_unobserved")) in self._outcomes:
            message["value"], message["stop"] = self._outcomes[plain], True
        elif message["type"] == "sample" and message["is_observed"] and not sites.is_factor(message):
            self._observed(name, message)
        return None

    def _observed(self, name: str, message: handlers.Message) -> None:
        law, mask = unmasked(message["fn"])
        plain = name.removesuffix("_observed") if mask is not None else name
        if self.observing.names and plain not in self.observing.names:
            return
        if plain != name:
            self._outcomes[plain] = message["value"]
        if not self.is_inside:
            self.sites[plain] = _Site(plain, law, message["value"], handlers.is_scanned(message), mask)
            message["fn"], message["name"] = law, plain
            if self.observing.is_gathered and message["scale"] is None:
                message["stop"] = True
