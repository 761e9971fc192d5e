"""From arrays as a user's model takes them, with time on any axis, to arrays with a row a round."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hpregret.families.base import BaseFamily, Law
from hpregret.families.independent import Independent
from hpregret.families.mixture import Mixture
from hpregret.families.user import Family
from hpregret.sequences.nesting import flattened


def arranged(family: BaseFamily, y: Any, covariates: Any, infers: bool = True) -> tuple[BaseFamily, Any, Any]:
    """With `infers`, the family learns the shape of a round, and each covariate's axis of time, from their sizes."""
    if isinstance(family, Law | Independent):
        own, *data = arranged(family.family, y, covariates, infers)
        return family if own is family.family else dataclasses.replace(family, family=own), *data  # type: ignore[arg-type,return-value]
    if isinstance(family, Mixture):
        each = [arranged(member, y, covariates, infers) for member in family.members]
        members, outcomes, inputs = zip(*each, strict=True)
        if any(new is not old for new, old in zip(members, family.members, strict=True)):
            family = dataclasses.replace(family, members=members)
        return (
            family,
            next((x for x in outcomes if x is not y), y),
            next((x for x in inputs if x is not covariates), covariates),
        )
    if not isinstance(family, Family):
        return family, y, covariates
    covariates = _by_name(family, covariates)
    if isinstance(y, list) and y and (family.time_axis != 0 or np.ndim(y[0]) > 1):
        y = np.array(y, float)
    rank = getattr(y, "ndim", 1)
    if rank > 1 and not isinstance(y, pd.DataFrame) and ((axis := family.axis_of(family.data, rank)) or rank > 2):
        rows: np.ndarray = np.moveaxis(np.ma.filled(np.ma.asarray(y, float), np.nan), axis, 0)
        y = rows.reshape(len(rows), -1)
        if rank > 2 and family.components != rows.shape[1:]:
            if family.components is not None or not infers:
                raise ValueError(
                    f"A round's outcome has several axes. Give hp.Family(model, components={rows.shape[1:]})."
                )
            family = dataclasses.replace(family, components=rows.shape[1:])
    if infers and isinstance(covariates, Mapping) and hasattr(y, "__len__"):
        found = {name: _axis_by_size(family, name, x, len(y), rank) for name, x in covariates.items() if _is_array(x)}
        if any(axis != family.axis_of(name, covariates[name].ndim) for name, axis in found.items()):
            family = dataclasses.replace(family, time_axis={family.data: family.axis_of(family.data, rank)} | found)
    return family, y, in_rows(family, covariates)


def in_rows(family: BaseFamily, covariates: Any, one_round: bool = False) -> Any:
    """Covariates for a family that has been arranged. One round's have no axis of time."""
    if isinstance(family, Law | Independent):
        return in_rows(family.family, covariates, one_round)
    if isinstance(family, Mixture):
        return in_rows(
            next((x for x in family.leaves if isinstance(x, Family)), family.leaves[0]), covariates, one_round
        )
    if (
        not isinstance(family, Family)
        or not isinstance(covariates := _by_name(family, covariates), Mapping)
        or one_round
    ):
        return covariates
    moved = {name: axis for name, x in covariates.items() if _is_array(x) and (axis := family.axis_of(name, x.ndim))}
    return (
        {n: np.moveaxis(np.asanyarray(x), moved[n], 0) if n in moved else x for n, x in covariates.items()}
        if moved
        else covariates
    )


def _is_array(values: Any) -> bool:
    """One with labels goes by those."""
    return getattr(values, "ndim", 0) > 1 and not isinstance(values, pd.DataFrame) and not hasattr(values, "dims")


def _by_name(family: Family, covariates: Any) -> Any:
    """A model of one covariate may be given just its array."""
    is_bare = hasattr(covariates, "ndim") and not isinstance(covariates, pd.DataFrame | pd.Series | pd.Index)
    return (
        {next(iter(family.covariates)): covariates}
        if is_bare and len(family.covariates) == 1
        else flattened(covariates)
    )


def _axis_by_size(family: Family, name: str, values: Any, rounds: int, rank: int) -> int:
    usual, axes = family.axis_of(name, values.ndim), [n for n, size in enumerate(values.shape) if size == rounds]
    if not axes or (isinstance(family.time_axis, Mapping) and name in family.time_axis):
        return usual
    if len(axes) == 1:
        return axes[0]
    # Where time comes first, or the array is laid out as the outcomes are, there is no doubt.
    if usual in axes and (not family.axis_of(family.data, rank) or values.ndim == rank):
        return usual
    said = {family.data: family.axis_of(family.data, rank), name: axes[-1]}
    raise ValueError(
        f"Covariate {name!r} has shape {values.shape}, so its axis of time may be any of {axes}. "
        f"Say which, as in hp.Family(model, time_axis={said})."
    )
