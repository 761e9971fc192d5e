"""A covariate that is a dict of arrays is kept as several, with names such as `weather['rain']`."""

import ast
import re
from collections.abc import Mapping
from typing import Any

_KEY = re.compile(r"""\[('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+)\]""")


def flattened(covariates: Any) -> Any:
    if not isinstance(covariates, Mapping) or not any(isinstance(x, Mapping) for x in covariates.values()):
        return covariates
    flat: dict[str, Any] = {}
    for name, values in covariates.items():
        inner = {f"{name}[{key!r}]": x for key, x in values.items()} if isinstance(values, Mapping) else {name: values}
        flat |= inner
    return flattened(flat)


def path_of(name: str) -> list[Any]:
    """The argument's name, and then the keys within it."""
    root, *keys = _KEY.split(name)
    return [root, *map(ast.literal_eval, keys[::2])] if root.isidentifier() and not any(keys[1::2]) else [name]


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for name, values in flat.items():
        (*parents, last), place = path_of(name), whole
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = values
    return whole
