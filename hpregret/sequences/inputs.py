"""The types of the data that users pass in."""

from collections.abc import Hashable, Iterable, Mapping

import pandas as pd

# A state, a group's id, or a time in an index.
Label = Hashable
# A count, for the symbols 0..S-1, or the labels.
States = int | Iterable[Label]
# A value for each round: a list, a string, an array, or a column or table of pandas, polars, Arrow or xarray.
Column = Iterable[object]
# A time for each round, or the name of a table's column; several names for a date's parts; or False for none.
Times = Iterable[object] | bool
# By name, a column for each covariate; or for a single round, its values; or a table's columns' names.
Covariates = Mapping[str, object] | pd.DataFrame | pd.Series | list[str]
