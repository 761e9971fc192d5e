"""A study's results as an xarray Dataset, with every envelope that applies."""

import contextlib
import math
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from hpregret import __version__, bounds, devices
from hpregret.families.base import NoClosedFormError
from hpregret.online.regret import MEANINGS
from hpregret.studies.study import VARIABLES, Study
from hpregret.studies.worst_cases import Leader

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


def versions() -> dict[str, str]:
    return {"hpregret_version": __version__} | {
        f"{name}_version": version(name) for name in ("jax", "numpy", "numpyro")
    }


def as_dataset(study: Study, results: np.ndarray) -> "xr.Dataset":
    import xarray as xr

    variables: dict = {
        name: (("run", "time"), values, {"long_name": MEANINGS[name]})
        for name, values in zip(VARIABLES, results, strict=True)
    }
    # A column at a time, so that a million runs need no second copy.
    means, errors = np.array([[_mean_and_error(column) for column in results[i].T] for i in (1, 2)]).transpose(2, 0, 1)
    means[1], errors[1] = np.maximum(means[1], 0) * study.times, errors[1] * study.times
    for name, mean, error in zip(("mean_tv", "divergence"), means, errors, strict=True):
        variables |= {name: ("time", mean), f"{name}_error": ("time", error)}
    redundancy = _redundancy(study)
    leader = None if redundancy is None else Leader.of(study.family, study.loss, study.horizon)
    envelopes = envelopes_at(study.delta, study.loss.range, study.times, means[0], means[1], redundancy, leader)
    variables["envelope"] = ("bound", "time"), np.reshape(list(envelopes.values()), (len(envelopes), len(study.times)))
    if redundancy is not None:
        variables["redundancy"] = "time", redundancy

    coordinates = {"run": np.arange(study.runs), "time": study.times, "bound": np.array(list(envelopes), dtype="U16")}
    attributes = {
        "family": repr(study.family),
        "truth": repr(study.truth),
        "engine": "Exact()" if study.is_exact else repr(study.sampler),
        "loss": repr(study.loss),
        "loss_range": study.loss.range,
        "horizon": study.horizon,
        "runs": study.runs,
        "delta": study.delta,
        "seed": int(study.seed),
        "device": devices.device_name(),
        "format_version": FORMAT_VERSION,
    }
    attributes |= {f"leader_{name}": value for name, value in (leader._asdict() if leader else {}).items()}
    return xr.Dataset(variables, coordinates, attributes | versions())


def envelopes_at(
    delta: float,
    loss_range: float,
    times: np.ndarray,
    tv: np.ndarray,
    divergence: np.ndarray,
    redundancy: np.ndarray | None,
    leader: Leader | None,
) -> dict[str, np.ndarray]:
    if math.isinf(loss_range):
        return {}
    tail: dict[str, Any] = {"horizon": times, "delta": delta, "loss_range": loss_range}
    envelopes = {
        "expected_tv": bounds.expected_tv(tv=tv, loss_range=loss_range),
        "expected_kl": bounds.expected_kl(divergence=divergence, horizon=times, loss_range=loss_range),
        "tail_tv": bounds.tail_tv(tv=tv, **tail),
        "tail_kl": bounds.tail_kl(divergence=divergence, **tail),
    }
    if redundancy is not None:
        envelopes["tail_redundancy"] = bounds.tail_redundancy(redundancy=redundancy, **tail)
    return envelopes | ({} if leader is None else {"tail_leader": leader.envelope(times, delta)})


def _redundancy(study: Study) -> np.ndarray | None:
    """Only the exact mixture has a worst case, and only against a truth in its family."""
    if study.is_exact and study.family.contains(study.truth):
        with contextlib.suppress(NoClosedFormError):
            return np.array([study.family.redundancy(time) for time in study.times.tolist()])
    return None


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    values = np.ascontiguousarray(values)
    with np.errstate(invalid="ignore"):
        return values.mean(), values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else np.nan
