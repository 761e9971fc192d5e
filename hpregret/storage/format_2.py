"""Learners of format 2, whose default for numbers was a mixture of autoregressions."""

from typing import Any

import numpy as np

from hpregret.forecasts import Forecast
from hpregret.sequences.arrays import Arrays

# Of that default's members, how many were robust and how many paced.
_OLD_DEFAULT = [(True, False)] * 33 + [(False, True)] * 13


def description(value: Any) -> Any:
    """That default becomes today's, and any other autoregression that was robust or paced becomes the plain one."""
    match value:
        case {"class": "Mixture", "settings": {"dict": {"members": members, "switching": True}}} if _is_old_default(
            members
        ):
            return {"class": "Adaptive", "settings": {"dict": {}}}
        case {"class": "Autoregression", "settings": {"dict": settings}}:
            return value | {"settings": {"dict": {n: x for n, x in settings.items() if n not in ("robust", "paced")}}}
        case dict():
            return {name: description(item) for name, item in value.items()}
        case list():
            return [*map(description, value)]
    return value


def _is_old_default(members: list[dict[str, Any]]) -> bool:
    settings = [member["settings"]["dict"] for member in members if member.get("class") == "Autoregression"]
    return len(members) == len(settings) and [(x.get("robust"), x.get("paced")) for x in settings] == _OLD_DEFAULT


def forecasts(like: Forecast, stored: Arrays) -> Arrays:
    """Its forecasts were of plain Student's t, for which today's further leaves are 0."""
    lacking = {name: x for name, x in like.arrays().items() if name not in stored}
    return stored | {
        name: np.zeros(stored[f"{name.split('/')[0]}/weights"].shape, x.dtype) for name, x in lacking.items()
    }
