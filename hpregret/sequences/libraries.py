"""Tables and columns of polars, Arrow and xarray, as those of pandas."""

import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd


def as_pandas(values: Any) -> Any:
    """Anything else is left as it is."""
    if isinstance(values, np.ndarray | list | str | pd.Series | pd.DataFrame | None):
        return values
    if (xarray := sys.modules.get("xarray")) and isinstance(values, xarray.DataArray | xarray.Dataset):
        return _from_xarray(values) if isinstance(values, xarray.DataArray) else values.to_dataframe()
    if (arrow := sys.modules.get("pyarrow")) and isinstance(values, arrow.Array | arrow.RecordBatch):
        values = arrow.chunked_array([values]) if isinstance(values, arrow.Array) else arrow.table(values)
    found = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    if isinstance(found, nw.DataFrame):
        return pd.DataFrame({name: _column(found[name]) for name in found.columns})
    return _column(found) if isinstance(found, nw.Series) else values


def _column(column: Any) -> pd.Series:
    """By way of NumPy, since polars needs Arrow to make pandas objects itself."""
    if column.dtype == nw.Date:
        column = column.cast(nw.Datetime())
    if column.dtype == nw.Datetime and (zone := column.dtype.time_zone):
        naive = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return pd.Series(naive.to_numpy(), name=column.name).dt.tz_localize("UTC").dt.tz_convert(zone)
    is_plain = column.dtype.is_numeric() or column.dtype.is_temporal()
    return pd.Series(column.to_numpy() if is_plain else column.to_list(), name=column.name or None)


def _from_xarray(array: Any) -> Any:
    dated = [own for own in array.coords.values() if own.ndim == 1 and own.dtype.kind == "M"]
    if not array.ndim:
        return array.values
    axis = dated[0].dims[0] if len(dated) == 1 else array.dims[0]
    array = array.transpose(axis, ...)
    index = dated[0].to_index() if len(dated) == 1 else array.indexes.get(axis, pd.RangeIndex(len(array)))
    if array.ndim == 1:
        return pd.Series(array.values, index)
    if array.ndim == 2:
        return pd.DataFrame(array.values, index, array.indexes.get(array.dims[1]))
    return pd.Series(list(array.values), index, dtype=object)
