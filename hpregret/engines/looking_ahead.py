"""The host's side of running a model on from some cutoffs."""

import operator
from typing import cast

import jax
import numpy as np

from hpregret.adapter.model import ModelProgram
from hpregret.forecasts import Prospect
from hpregret.forecasts.outcomes import NAN_SHARE
from hpregret.processes.base import Process
from hpregret.processes.rolling import Origins, Rolling, roll
from hpregret.processes.target import Target
from hpregret.sequences.arrays import padded, prefixed
from hpregret.sequences.futures import Futures

_CELLS_AT_ONCE = 2**19


def rolled(target: Target, process: Process, origins: Origins, futures: Futures, most: int) -> Prospect:
    """`process` made the origins' carries, if there are any. `most` is the most cutoffs that ever come at once."""
    program, stepped = cast(ModelProgram, target.program), target.stepped_like(process)
    rolling, past = Rolling(stepped, target.layout.with_outcomes, futures.draws), None
    if stepped is not None and stepped.blank_carries() and not origins.carries:
        past = target.everything(stepped)
    window = 1 if stepped is None else stepped.filter.sliding.window
    size = min(max(_CELLS_AT_ONCE // (futures.steps * max(futures.draws * program.readout_size // 4, window)), 1), most)

    prospects = []
    for span in (slice(first, first + size) for first in range(0, len(futures), size)):
        own, steps = futures[span], np.arange(futures.steps)
        data, places, made = target.coming(own, window)
        rows = prefixed("data", data) | {"time_index": places, "step": np.broadcast_to(steps, places.shape)}
        cutoffs = {"seed": own.seeds.astype(np.int64), "own_seed": own.own_seeds.astype(np.int64)}
        cutoffs |= {"seen": own.seen, "slot": target.series_of(own)}
        arrays = jax.tree.map(
            lambda x: padded(x, size), (jax.tree.map(operator.itemgetter(span), origins), rows, cutoffs)
        )
        found = jax.device_get(program.compiled(roll, rolling)(*arrays, np.array(len(own)), past))
        summary = {name: x[: len(own)].reshape(-1, *x.shape[2:]) for name, x in found[0].items()}
        is_lost = (summary.pop("lost") > NAN_SHARE) & made.ravel()
        if not (is_made := made.ravel() & ~is_lost).all():
            name = "weights" if "weights" in summary else "probabilities"
            summary[name] = np.where(is_made[:, None], summary[name], np.nan)
        paths = _mended(found[1][: len(own)], is_made.reshape(made.shape))
        prospects.append(Prospect(program.forecast(target.space, summary), paths, is_lost))
    return Prospect.joined(prospects)


def _mended(paths: np.ndarray, made: np.ndarray) -> np.ndarray:
    """The few paths that broke before the last step with a forecast give way to copies of others."""
    last = paths[np.arange(len(paths)), made.cumsum(axis=1).argmax(axis=1)]
    broken = np.isnan(last.reshape(*last.shape[:2], -1)).any(axis=2)
    paths = paths.copy() if broken.any() else paths
    for own, is_broken in zip(paths, broken, strict=True):
        if is_broken.any() and not is_broken.all():
            own[:, is_broken] = own[:, np.resize(np.flatnonzero(~is_broken), is_broken.sum())]
    return paths
