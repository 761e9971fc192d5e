"""A model as a function of one long point: its parameters, and then standard Normal noise for each round's latents."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from hpregret.adapter.model import ModelProgram, one_round
from hpregret.adapter.program import Parameters
from hpregret.forecasts.gaussians import MultivariateNormalWithGaps, NormalWithGaps
from hpregret.internals import jaxprs
from hpregret.internals.resuming import Sliding
from hpregret.processes.base import Stretch
from hpregret.sequences.arrays import Arrays, Count, Number, Point
from hpregret.sequences.series import window_at

LOCATION = "leaf/loc"
_GAUSSIANS = dist.Normal, NormalWithGaps, dist.MultivariateNormal, MultivariateNormalWithGaps


class Round(NamedTuple):
    log_likelihood: Number
    readout: Arrays
    outcome: Array
    seen: Array


@dataclass(frozen=True)
class Reader:
    program: ModelProgram
    # A window that is enough for a round, with nothing carried into it.
    sliding: Sliding | None = None
    is_single: bool = True

    @property
    def is_gaussian(self) -> bool:
        """If so, the doubt about the outcome's location is integrated in closed form."""
        return self.program.kind.family in _GAUSSIANS

    def size(self, rows: int) -> int:
        return self.program.dimension + rows * self.program.noise_size

    def opened(self, point: Point, data: Arrays) -> tuple[Parameters, Arrays]:
        count, noise = self.program.dimension, self.program.noise_size
        latents = {"seed": point[count:].reshape(-1, noise)} if noise else {}
        return self.program.prior(point[:count]).parameters, data | latents

    def log_prior(self, point: Point) -> Number:
        prior = self.program.prior(point[: self.program.dimension])
        return prior.log_density + prior.log_side - (point[self.program.dimension :] ** 2).sum() / 2

    def log_likelihoods(self, point: Point, stretch: Stretch, stop: Count) -> Array:
        """Of each round that is learned from before `stop`, and 0 for the others."""
        parameters, data = self.opened(point, stretch.data)
        found = self.program.on_one_path(parameters, self._visible(stretch, data, stop))[0]
        return jnp.where(stretch.learned & (jnp.arange(len(found)) < stop), found, 0)

    def log_joint(self, point: Point, stretch: Stretch, stop: Count) -> Number:
        return self.log_prior(point) + self.log_likelihoods(point, stretch, stop).sum()

    def _visible(self, stretch: Stretch, data: Arrays, stop: Count) -> Arrays:
        """Later rows become copies of the last, noise and all, since any of them may stand for it in its series."""
        return stretch._replace(data=data).before(jnp.maximum(stop, self.program.reach)).data

    def round(self, point: Point, stretch: Stretch, row: Count) -> Round:
        program, (parameters, data) = self.program, self.opened(point, stretch.data)
        own = {name: x[row] for name, x in data.items() if name != "extent"}
        if program.local:
            found = one_round(program.conditionals(parameters, jax.tree.map(lambda x: x[None], own)), 0)
        elif self.sliding:
            window = window_at(data, row, stretch.offset, self.sliding.window, self.is_single, program.reach)
            found = program.step(self.sliding, parameters, {}, window, own["time_index"])[0]
        else:
            found = one_round(program.on_one_path(parameters, self._visible(stretch, data, row + 1)), row)
        outcome, seen = (own.get(name, jnp.ones(own["y"].shape, bool)) for name in ("y", "seen"))
        return Round(*found, *((x[own["position"]] for x in (outcome, seen)) if "position" in own else (outcome, seen)))


def varying_parts(program: ModelProgram) -> dict[str, int]:
    """The arrays of a round's distribution that the parameters or the latents can move, and their sizes."""
    noise = {"seed": np.zeros((len(program.example["y"]), program.noise_size))} if program.latents else {}
    unknowns, sizes = (np.zeros(program.dimension), noise), dict[str, int]()

    def readout(data: Arrays, unknowns: tuple[Array, Arrays]) -> Arrays:
        found = program.in_series(program.prior(unknowns[0]).parameters, data | unknowns[1])[1]
        own = {name: x for name, x in found.items() if name.startswith(("leaf/", "chances")) and x.dtype.kind == "f"}
        sizes.update({name: x[0].size for name, x in own.items()})
        return own

    def varies(name: str) -> bool:
        return jaxprs.reads(lambda *given: readout(*given)[name], program.example, unknowns)

    jaxprs.reads(readout, program.example, unknowns)
    return {name: size for name, size in sorted(sizes.items()) if varies(name)}
