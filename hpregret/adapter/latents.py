"""Latents that have a value a round, each drawn from its own round's seed.

With the "seed" of every round as data, such a model is again an ordinary function of its parameters and its rows. With
a "choice" too, that number gives the values of the round's discrete latents, so that they can be summed over. A round's
seed may instead be a row of standard Normal noise, of which its latents are then a smooth function.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import DTypeLike
from numpyro.primitives import Messenger

from hpregret.adapter import sites
from hpregret.checks import ModelError
from hpregret.forecasts import rows
from hpregret.forecasts.scalars import unwrapped
from hpregret.internals import handlers
from hpregret.internals.dependence import ROW_BY_ROW
from hpregret.internals.distributions import leaf_names, rebatched
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.keys import key_for, scramble

MOST_CHOICES = 64


@dataclass
class RoundSite:
    """One such latent, as it was in a series of `rounds` rows."""

    name: str
    is_scanned: bool
    # The axis of time, and the shape of one round's value.
    axis: int
    shape: tuple[int, ...]
    # How many more rows it has than the series.
    lead: int
    # The values of one element, if it is discrete and they are few.
    values: range | None
    is_discrete: bool
    # Outside `scan`: the form of one row's distribution, and which of its leaves have a row a round.
    template: jax.tree_util.PyTreeDef | None = None
    leaf_rows: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, site: sites.Site, axis: int, rounds: int) -> "RoundSite":
        shape, is_scanned = jnp.shape(site["value"]), handlers.is_scanned(site)
        rest, values = shape[:axis] + shape[axis + 1 :], sites.values_of(site["fn"])
        found = cls(site["name"], is_scanned, axis, rest, shape[axis] - rounds, values, site["fn"].support.is_discrete)
        law, _ = _innovations(site["fn"], len(shape) - axis)
        if is_scanned or isinstance(law, dist.GaussianRandomWalk):
            return found
        if axis and not law.event_shape and not found.is_discrete:
            return found
        if axis or len(law.event_shape) == len(shape):
            raise ModelError(
                f"Site {site['name']!r} has a value for each round, which its {type(law).__name__} distribution cannot "
                "draw one round at a time. Sample it under scan, as a GaussianRandomWalk, or under a plate."
            )
        one_row = rebatched(law, lambda batch: (1, *batch[1:]) if batch[:1] == shape[:1] else batch)
        found.template = jax.tree.structure(one_row)
        found.leaf_rows = dict(zip(leaf_names(law), rows.rows_of_leaves(law, shape[0]), strict=True))
        return found

    @property
    def count(self) -> float:
        """How many values one round can give it."""
        return math.inf if self.values is None or self.lead > 0 else len(self.values) ** math.prod(self.shape)

    def chosen(self, choice: Array) -> Array:
        assert self.values is not None
        powers = len(self.values) ** np.arange(math.prod(self.shape)).reshape(self.shape)
        return self.values.start + jnp.reshape(choice, (*jnp.shape(choice), *[1] * powers.ndim)) // powers % len(
            self.values
        )

    def drawn(self, message: handlers.Message, seeds: Array, precision: DTypeLike) -> Array:
        """Every row, outside `scan`."""
        shape = message["fn"].shape(message["kwargs"]["sample_shape"])
        law, transforms = _innovations(message["fn"], len(shape) - self.axis)
        if isinstance(law, dist.GaussianRandomWalk):
            steps = self._by_row(lambda key, _: jax.random.normal(key, self.shape, precision).astype(float), seeds, {})
            return transforms(jnp.cumsum(jnp.moveaxis(steps, 0, -1) * jnp.expand_dims(law.scale, -1), axis=-1))
        if self.axis:
            normals = self._by_row(
                lambda key, _: jax.random.normal(key, self.shape, precision).astype(float), seeds, {}
            )
            return self.from_noise(message, normals, is_inside=False)
        batch = (1, *shape[1 : len(shape) - len(law.event_shape)])

        def row(key: Array, leaves: dict[str, Array]) -> Array:
            own = [leaves[name][None] if has == "each" else leaves[name] for name, has in self.leaf_rows.items()]
            return _draw(jax.tree.unflatten(self.template, own).expand(batch), key, precision)[0]

        pairs = zip(self.leaf_rows.items(), map(jnp.asarray, jax.tree.leaves(law)), strict=True)
        return transforms(self._by_row(row, seeds, {name: x if has == "each" else x[None] for (name, has), x in pairs}))

    def from_noise(self, message: handlers.Message, noise: Array, is_inside: bool) -> Array:
        """`noise` has a row a round, or under `scan` is this round's."""
        shape = message["fn"].shape(message["kwargs"]["sample_shape"])
        normals = noise.reshape(shape) if is_inside else jnp.moveaxis(noise.reshape(-1, *self.shape), 0, self.axis)
        return _from_normals(message["fn"], normals)

    def _by_row(self, draw: Callable[..., Array], seeds: Array, leaves: dict[str, Array]) -> Array:
        """Under a name which tells that the rows are apart, as a sampler's loops would not show."""

        def mapped(seeds: Array, leaves: dict[str, Array]) -> Array:
            axes = {name: None if len(leaf) == 1 else 0 for name, leaf in leaves.items()}
            own = {name: leaf[0] if len(leaf) == 1 else leaf for name, leaf in leaves.items()}
            return jax.vmap(lambda seed, row: draw(key_for(seed, self.is_discrete), row), (0, axes))(seeds, own)

        mapped.__name__ = ROW_BY_ROW
        return jax.jit(mapped)(seeds, leaves)


def _draw(law: dist.Distribution, key: Array, precision: DTypeLike, sample_shape: tuple[int, ...] = ()) -> Array:
    if type(base := unwrapped(law)) is dist.Normal:
        return base.loc + base.scale * jax.random.normal(key, law.shape(sample_shape), precision).astype(float)
    return law.sample(key, sample_shape)


def _from_normals(law: dist.Distribution, normals: Array) -> Array:
    law = unwrapped(law)
    if type(law) is dist.Normal:
        return law.loc + law.scale * normals
    if type(law) is dist.MultivariateNormal:
        return law.loc + (law.scale_tril @ normals[..., None])[..., 0]
    if type(law) is dist.GaussianRandomWalk:
        return jnp.cumsum(normals * jnp.expand_dims(law.scale, -1), axis=-1)
    if isinstance(law, dist.TransformedDistribution):
        return dist.transforms.ComposeTransform(law.transforms)(_from_normals(law.base_dist, normals))
    return law.icdf(ndtr(normals))


def _innovations(law: dist.Distribution, depth: int) -> tuple[dist.Distribution, Callable[[Array], Array]]:
    """What a distribution draws from, and the transforms that then tie its rounds together."""
    law = unwrapped(law)
    if not (isinstance(law, dist.TransformedDistribution) and len(law.event_shape) >= depth):
        return law, lambda values: values
    base, earlier = _innovations(law.base_dist, depth)
    return base, lambda values: dist.transforms.ComposeTransform(law.transforms)(earlier(values))


def round_sites(trace: sites.Trace, rounds: int, trace_of: Callable[[int], sites.Trace]) -> dict[str, RoundSite]:
    """The latents that gain a row when the series does. `trace_of` runs the model on another length."""
    shapes = {name: jnp.shape(site["value"]) for name, site in sites.latents(trace).items()}
    large = {name: shape for name, shape in shapes.items() if 2 * max(shape, default=0) > rounds}
    try:
        longer = trace_of(rounds + 6) if large else {}
        growth = {name: np.subtract(jnp.shape(longer[name]["value"]), shape) for name, shape in large.items()}
    except (ModelError, KeyError, ValueError):
        # A model that takes one length only is judged by its sizes.
        growth = {name: 6 * (abs(np.subtract(shape, rounds)) <= 1) * (rounds > 16) for name, shape in large.items()}
    axes = {name: int(gain.argmax()) for name, gain in growth.items() if gain.max() == 6 == abs(gain).sum()}
    return {name: RoundSite.of(trace[name], axis, rounds) for name, axis in axes.items()}


class Supplied(Messenger):
    """Gives the latents their values, and steadies the names of all the sites."""

    def __init__(
        self, latents: dict[str, RoundSite], noise: Arrays, precision: DTypeLike, is_inside: bool = False
    ) -> None:
        """`precision` is that of the Normal noise."""
        super().__init__()
        self.latents, self.noise, self.precision, self.is_inside = latents, noise, precision, is_inside

    def __call__(self, model: Callable[[], object]) -> Callable[[], object]:  # type: ignore[override]
        def run() -> object:
            with self:
                return model()

        return run

    def process_message(self, message: handlers.Message) -> None:
        if handlers.is_control_flow(message):
            inside = functools.partial(Supplied, self.latents, precision=self.precision, is_inside=True)
            handlers.scan_within(message, inside, lambda count: {} if self.is_inside else self._last(count))
        elif message["type"] in ("sample", "deterministic"):
            message["name"] = handlers.steady_name(message["name"])
        if message["type"] == "sample" and message["name"] in self.latents:
            message["infer"] = message["infer"] | {sites.PER_ROUND: True}
            if message["value"] is None:
                message["value"] = self._value(self.latents[message["name"]], message)

    def _last(self, count: int) -> Arrays:
        """The last row goes with the last round. Rows before the first round take their seeds from it."""
        noise = {}
        for name, values in self.noise.items():
            if len(extra := np.arange(1, count - len(values) + 1).astype(values.dtype)):
                values = jnp.concatenate([scramble(values[0] + extra) if name == "seed" else 0 * extra, values])
            noise[name] = values[-count:]
        return noise

    def _value(self, site: RoundSite, message: handlers.Message) -> Array:
        count = 1 if self.is_inside else message["fn"].shape(message["kwargs"]["sample_shape"])[site.axis]
        noise, earlier = self.noise if self.is_inside else self._last(count), [*self.latents].index(site.name)
        if "choice" in noise:
            return site.chosen(noise["choice"] // int(math.prod(x.count for x in [*self.latents.values()][:earlier])))
        if noise["seed"].dtype.kind == "f":
            first = sum(math.prod(x.shape) for x in [*self.latents.values()][:earlier])
            return site.from_noise(message, noise["seed"][..., first : first + math.prod(site.shape)], self.is_inside)
        seeds = scramble(noise["seed"] + np.uint64(earlier))
        if self.is_inside:
            return _draw(
                message["fn"], key_for(seeds, site.is_discrete), self.precision, message["kwargs"]["sample_shape"]
            )
        return site.drawn(message, seeds, self.precision)


def by_round(values: Array, rounds: int, fill: float) -> Array:
    """Rows that end at the last round, cut or filled to begin at the first."""
    return jnp.pad(
        values[-rounds:], [(max(rounds - len(values), 0), 0)] + [(0, 0)] * (values.ndim - 1), constant_values=fill
    )


def log_chances(latents: dict[str, RoundSite], trace: sites.Trace, rounds: int) -> Array:
    """Of each round's discrete values, given the past. Before a site's first row its values are all alike."""
    total = jnp.zeros(rounds)
    for name, site in latents.items():
        terms = trace[name]["fn"].log_prob(trace[name]["value"])
        total += by_round(terms.reshape(len(terms), -1).sum(axis=1), rounds, -math.log(site.count))
    return total
