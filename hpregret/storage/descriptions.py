"""Families, engines, losses and labels as JSON, with every setting under its name."""

import dataclasses
import datetime
from collections.abc import Iterator, Set
from typing import Any

import numpy as np
import pandas as pd

from hpregret import engines, families, losses
from hpregret.core import Predictor
from hpregret.display import Settings
from hpregret.families import BaseFamily, Family, Independent, Law, Mixture
from hpregret.families.predicting import PredictorFamily
from hpregret.sequences.spaces import plain

_OWN = "own."
# The settings that the names of format 1 studies were made from. Never add to these.
_ALWAYS_NAMED = {
    "Markov": "states order concentration start",
    "ContextTree": "states depth concentration stop start",
    "HiddenMarkov": "states hidden concentration",
    "Mixture": "members weights",
    "Family": "data observed memory states",
    "Costs": "matrix actions edges",
    "SMC": "particles threshold moves learning_rate",
    "NUTS": "chains draws warmup threshold every_round target_acceptance learning_rate",
    "StreamingVB": "rule learning_rate nodes scaled_steps",
}


def describe(value: Any, lasting: bool = False) -> Any:
    """Every dict is tagged, so that a label can never be taken for anything else.

    A `lasting` description stays the same when a class gains a setting, unless that setting is used.
    """
    value = plain(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Family):
        kept = {name: x for name, x in _settings(value, lasting).items() if name not in ("model", "args")}
        return {"function": getattr(value.model, "__name__", "model"), "settings": describe(kept, lasting)}
    if isinstance(value, PredictorFamily):
        return _described_predictor(value.predictor)
    if isinstance(value, Settings) and dataclasses.is_dataclass(value):
        return {"class": _name_of(type(value)), "settings": describe(_settings(value, lasting), lasting)}
    if isinstance(value, tuple):
        return [describe(item, lasting) for item in value]
    if isinstance(value, dict):
        return {"dict": {name: describe(item, lasting) for name, item in value.items()}}
    if isinstance(value, np.ndarray):
        return {"array": value.ravel().tolist(), "shape": list(value.shape)}
    if isinstance(value, datetime.date):
        return {"timestamp" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    raise ValueError(f"{value!r} cannot be saved. Labels and group ids can be strings, numbers, dates or tuples.")


def _described_predictor(predictor: Predictor) -> dict[str, Any]:
    """One that its settings cannot make again must be given again, as a function must."""
    try:
        own = describe(predictor)
        is_whole = all(field.repr and field.init for field in dataclasses.fields(predictor))  # type: ignore[arg-type]
        is_whole &= vars(predictor).keys() == predictor.settings().keys()
        is_whole &= not any(isinstance(x, np.ndarray) and x.dtype != np.float64 for x in predictor.settings().values())
    except (ValueError, TypeError):
        is_whole = False
    return {"predictor": type(predictor).__name__, "made": own if is_whole else None}


def _built_in(name: str) -> Any:
    kinds = (getattr(package, name, None) for package in (engines, families, losses))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None)


def _name_of(kind: type) -> str:
    """A class of the user's is marked, so that it can never be taken for one of ours."""
    return kind.__name__ if _built_in(kind.__name__) is kind else f"{_OWN}{kind.__name__}"


def _class_named(name: str, settings: Set[str]) -> Any:
    """A class of the user's is sought among those already defined, newest last. A file never causes an import."""
    if not name.startswith(_OWN):
        return _built_in(name)
    found, unseen = [], [Settings]
    while unseen:
        unseen += (kind := unseen.pop(0)).__subclasses__()
        found += [kind] * (_name_of(kind) == name)
    if not found:
        raise ValueError(f"This learner needs your class {name.removeprefix(_OWN)}. Define or import it first.")
    # Two modules may each have a class of this name.
    return max(reversed(found), key=lambda kind: settings <= getattr(kind, "__dataclass_fields__", {}).keys())


def _settings(value: Any, lasting: bool) -> dict[str, Any]:
    settings, always = value.settings(), _ALWAYS_NAMED.get(type(value).__name__, "").split()
    for field in dataclasses.fields(value) if lasting else ():
        setting = settings.get(field.name)
        if field.name not in always and type(setting) is type(field.default) and setting == field.default:
            settings.pop(field.name, None)
    return settings


def rebuild(value: Any, functions: Iterator[Any]) -> Any:
    """A setting that the description lacks keeps its default. `functions` are the user's models, in order."""
    match value:
        case {"function": name, "settings": settings}:
            given = next(functions, None)
            if not isinstance(given, Family):
                raise ValueError(
                    f"This learner's model is your function {name!r}, and a saved file holds no code. "
                    "Give it again: hp.Learner.load(path, family=...), or --model."
                )
            return dataclasses.replace(given, **rebuild(settings, functions))
        case {"predictor": name, "made": made}:
            if (given := next(functions, None)) is None and made is None:
                raise ValueError(
                    f"This learner's predictor is your {name}, which its fields alone do not describe. "
                    "Give it again: hp.Learner.load(path, family=...), or --model."
                )
            return given or PredictorFamily(rebuild(made, functions))
        case {"class": name, "settings": settings}:
            return _class_named(name, settings["dict"].keys())(**rebuild(settings, functions))
        case {"dict": items}:
            return {name: rebuild(item, functions) for name, item in items.items()}
        case {"array": numbers, "shape": shape}:
            return np.array(numbers, np.float64).reshape(shape)
        case {"timestamp": text}:
            return pd.Timestamp(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case list():
            return tuple(rebuild(item, functions) for item in value)
    return value


def user_families(family: BaseFamily | None) -> Iterator[BaseFamily]:
    if isinstance(family, Family | PredictorFamily):
        yield family
    elif isinstance(family, Law | Independent):
        yield from user_families(family.family)
    elif isinstance(family, Mixture):
        for member in family.members:
            yield from user_families(member)
