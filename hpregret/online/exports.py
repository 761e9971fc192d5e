"""Runs as pandas, xarray and ArviZ objects."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hpregret.core.forecaster import Posterior
from hpregret.sequences.arrays import Arrays

if TYPE_CHECKING:
    import xarray as xr


def frame(columns: Arrays, index: pd.Index, components: Sequence[Any], more: pd.DataFrame | None) -> pd.DataFrame:
    singular = {
        "groups": "group",
        "outcomes": "outcome",
        "actions": "action",
        "losses": "loss",
        "log_scores": "log_score",
    }
    flat: Arrays = {}
    for name, values in ((singular.get(name, name), values) for name, values in columns.items()):
        flat |= (
            {name: values}
            if values.ndim == 1
            else {f"{name}({k})": x for k, x in zip(components, values.T, strict=True)}
        )
    table = pd.DataFrame(flat, index=index)
    return table if more is None else pd.concat([table, more], axis=1)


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


def dataset(
    columns: Arrays, index: pd.Index, across: tuple[str, np.ndarray] | None = None, attributes: dict | None = None
) -> "xr.Dataset":
    """`across` names and labels the second axis of the arrays that have one."""
    import xarray as xr

    axes, coordinates = ["time"], {"time": _time_coordinate(index)}
    if across is not None:
        axes, coordinates = ["time", across[0]], coordinates | {across[0]: (across[0], _storable(across[1]), {})}
    # HDF5 takes a slash for a folder, so a label that has one is kept whole beside a name that has none.
    variables = {
        name.replace("/", "∕"): (axes[: x.ndim], _storable(x), {"long_name": name} if "/" in name else {})
        for name, x in columns.items()
    }
    return xr.Dataset(variables, coordinates, attributes)


def inference_data(
    posterior: Posterior, others: dict[str, "xr.Dataset"], states: Any = None, series: Any = None
) -> Any:
    """With the labels of some `series`, each site's first axis is theirs."""
    import xarray as xr

    with warnings.catch_warnings():
        # ArviZ 0.23 announces its successor on import.
        warnings.simplefilter("ignore", FutureWarning)
        import arviz

    def axes(name: str, values: np.ndarray) -> list[str]:
        names = ["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))]
        names[2:3] = names[2:3] if series is None else ["group"]
        is_row = states is not None and name.endswith(("next", "rows", "openings", "emissions"))
        return [*names[:-1], "state"] if is_row and values.shape[2:][-1:] == (len(states),) else names

    groups = dict(others)
    for group, arrays in zip(("posterior", "sample_stats", "log_likelihood"), posterior, strict=True):
        if arrays:
            draws = xr.Dataset({name: (axes(name, values), np.array(values)) for name, values in arrays.items()})
            labels = {axis: np.arange(size) for axis, size in draws.sizes.items()}
            labels |= {} if series is None else {"group": _storable(pd.Index(series, tupleize_cols=False).to_numpy())}
            groups[group] = draws.assign_coords(labels | ({"state": list(states)} if "state" in labels else {}))
    tree = xr.DataTree.from_dict(groups)
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
