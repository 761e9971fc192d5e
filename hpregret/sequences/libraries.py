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


def like_table(frame: pd.DataFrame, given: Any) -> Any:
    """The frame as a table of the library that `given` is of, with the types of the columns that they share."""
    found = nw.from_native(given, allow_series=True, pass_through=True)
    if not isinstance(found, nw.DataFrame | nw.LazyFrame | nw.Series) or isinstance(given, pd.DataFrame | pd.Series):
        return frame
    found = found.to_frame() if isinstance(found, nw.Series) else found.head(0).lazy().collect()
    zoned = {name: str(x.dt.tz) for name, x in frame.items() if isinstance(x.dtype, pd.DatetimeTZDtype)}
    frame = frame.assign(**{str(name): frame[name].dt.tz_convert(None) for name in zoned})
    columns = {str(name): x.to_numpy() if x.dtype.kind in "biufM" else x.tolist() for name, x in frame.items()}
    table = nw.from_dict(columns, backend=found.implementation)
    for name, kind in found.schema.items():
        if name in zoned:
            table = table.with_columns(nw.col(name).dt.replace_time_zone("UTC").dt.convert_time_zone(zoned[name]))
        elif name in table.columns[: table.columns.index("step")] and (
            kind == nw.Date or not table[name].dtype.is_temporal()
        ):
            table = table.with_columns(nw.col(name).cast(kind))
    return table.to_native()
