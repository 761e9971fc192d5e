"""Runs as pandas, xarray and ArviZ objects."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hpregret import __version__
from hpregret.engines.contract import Posterior

if TYPE_CHECKING:
    import xarray as xr

    from hpregret.online.run import Run


def _by_round(run: "Run") -> dict[str, np.ndarray]:
    columns = {"groups": run.groups, "outcomes": run.outcomes}
    if run.states is None:
        columns |= {"mean": run.mean, "median": run.quantiles(0.5)}
    columns |= {"actions": run.actions, "losses": run.losses, "log_scores": run.log_scores}
    return {name: values for name, values in columns.items() if values is not None and values.ndim == 1}


def frame(run: "Run") -> pd.DataFrame:
    singular = {"groups": "group", "outcomes": "outcome", "actions": "action", "losses": "loss"}
    table = pd.DataFrame(_by_round(run), index=run.index).rename(columns=singular | {"log_scores": "log_score"})
    if run.states is None:
        return table
    chances = pd.DataFrame(run.probabilities, index=run.index, columns=[f"p({label})" for label in run.states])
    return pd.concat([table, chances], axis=1)


def _storable(values: np.ndarray) -> np.ndarray:
    """netCDF holds no mixed types and no None, so labels become text, and a missing one is empty."""
    if values.dtype != object:
        return values
    return np.array(["" if value is None else str(value) for value in values], dtype=object)


def _time_coordinate(index: pd.Index) -> tuple[str, Any, dict[str, str]]:
    """netCDF has no zones, periods or tuples. Zoned times become UTC, and the zone's name is kept beside them."""
    if getattr(index, "tz", None) is not None:
        return "time", index.tz_convert(None), {"time_zone": "UTC", "original_time_zone": str(index.tz)}
    if isinstance(index, pd.PeriodIndex):
        return "time", index.to_timestamp(), {"period": index.freqstr}
    values = index.to_flat_index().to_numpy()
    if index.inferred_type in ("date", "datetime"):
        values = pd.to_datetime(index, utc=True).tz_localize(None).to_numpy()
    return "time", _storable(values), {}


def dataset(run: "Run") -> "xr.Dataset":
    import xarray as xr

    variables: dict[str, Any] = {name: ("time", _storable(values)) for name, values in _by_round(run).items()}
    coordinates: dict[str, Any] = {"time": _time_coordinate(run.index)}
    if run.states is not None:
        variables["probabilities"] = ("time", "state"), run.probabilities
        coordinates["state"] = _storable(run.space.decode(np.arange(len(run.states))))
    attributes = {
        "family": repr(run.family),
        "engine": run.health.engine,
        "loss": repr(run.loss),
        "device": run.device,
        "log_evidence": run.log_evidence,
        "hpregret_version": __version__,
    }
    return xr.Dataset(variables, coordinates, attributes)


def observed_data(run: "Run") -> "xr.Dataset":
    import xarray as xr

    return xr.Dataset({"outcomes": ("time", _storable(run.outcomes))}, {"time": _time_coordinate(run.index)})


def inference_data(posterior: Posterior, others: dict[str, "xr.Dataset"], states: Any = None) -> Any:
    import xarray as xr

    with warnings.catch_warnings():
        # ArviZ 0.23 announces its successor on import.
        warnings.simplefilter("ignore", FutureWarning)
        import arviz

    def axes(name: str, values: np.ndarray) -> list[str]:
        names = ["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))]
        is_row = states is not None and name.endswith(("next", "rows", "openings", "emissions"))
        return [*names[:-1], "state"] if is_row and values.shape[2:][-1:] == (len(states),) else names

    groups = dict(others)
    for group, arrays in zip(("posterior", "sample_stats", "log_likelihood"), posterior, strict=True):
        if arrays:
            draws = xr.Dataset({name: (axes(name, values), np.array(values)) for name, values in arrays.items()})
            labels = {axis: np.arange(size) for axis, size in draws.sizes.items()}
            groups[group] = draws.assign_coords(labels | ({"state": list(states)} if "state" in labels else {}))
    tree = xr.DataTree.from_dict(groups)
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
