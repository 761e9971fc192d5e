"""A sweep file: a TOML grid in which any value may be a list, and every combination is one study."""

import dataclasses
import difflib
import hashlib
import itertools
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from hpregret import recipes
from hpregret.recipes import ModelRecipe
from hpregret.storage.descriptions import describe
from hpregret.studies.study import Study

_MOST_STUDIES = 10_000
KEYS: dict[str, Any] = {
    "model": str,
    "states": int,
    "order": int,
    "concentration": int | float,
    "hidden": int,
    "memory": int,
    "truth": str,
    "truth_order": int,
    "engine": str,
    "loss": str,
    "horizon": int,
    "runs": int,
    "delta": float,
    "seed": int,
}
_DEFAULTS: dict[str, Any] = {"model": "markov", "horizon": 1000, "runs": 4000, "delta": 0.05, "seed": 0}
_MODEL_KEYS = ("order", "concentration", "hidden", "memory")


def study_from(settings: dict[str, Any], folder: Path = Path()) -> Study:
    """The paper's experiment, changed by these settings. Files are found from `folder`."""
    settings = _DEFAULTS | {key: value for key, value in settings.items() if value is not None}
    options = {key: settings[key] for key in _MODEL_KEYS if key in settings}

    def family_of(model: str, options: dict[str, Any], states: Any) -> Any:
        recipe = ModelRecipe(model if model in recipes.MODEL_OPTIONS else str(folder / model), **options)
        return recipe.family(states or (None if recipe.file else 2), as_in_paper=True)

    if settings.get("states") == 0:
        raise ValueError("states takes a whole number of at least 1, not 0.")
    family, truth = family_of(settings["model"], options, settings.get("states")), None
    states = getattr(family.space, "labels", None)
    if "truth" in settings or "truth_order" in settings:
        model = settings.get("truth", settings["model"])
        shared = {key: value for key, value in options.items() if key in recipes.options_of(model)}
        truth = family_of(
            model, shared | ({"order": settings["truth_order"]} if "truth_order" in settings else {}), states
        )
    loss = settings.get("loss")
    loss = recipes.loss_named(str(folder / loss) if loss and "." in loss and recipes.cost_file(loss) else loss, states)
    engine = recipes.engine_named(settings.get("engine"))
    return Study(
        family, settings["horizon"], settings["runs"], truth, loss, engine, settings["delta"], settings["seed"]
    )


@dataclasses.dataclass(eq=False)
class Entry:
    """One study of a grid. Its name ends in a hash of all that decides its results."""

    settings: dict[str, Any]
    study: Study
    name: str


def read_grid(path: Path) -> list[Entry]:
    """Every study in the file, all of them checked."""
    grid = _checked_grid(path)
    entries: dict[str, Entry] = {}
    for values in itertools.product(*grid.values()):
        settings = _DEFAULTS | dict(zip(grid, values, strict=True))
        unused = set(_MODEL_KEYS) - set(recipes.options_of(settings["model"]))
        settings = {key: value for key, value in settings.items() if key not in unused}
        try:
            study = study_from(settings, path.parent)
        except ValueError as error:
            varied = ", ".join(f"{key} = {settings[key]!r}" for key in settings if len(grid.get(key, ())) > 1)
            raise ValueError(f"{path}{f', where {varied}' if varied else ''}: {error}") from error
        name = _name(settings, study, path.parent)
        entries.setdefault(name, Entry(settings, study, name))
    return list(entries.values())


def _checked_grid(path: Path) -> dict[str, list[Any]]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise ValueError(f"{path} is not a TOML file in UTF-8: {error}") from error
    grid = {key: value if isinstance(value, list) else [value] for key, value in table.items()}
    size = 1
    for key, values in grid.items():
        if key not in KEYS:
            close = difflib.get_close_matches(key.lower(), KEYS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(KEYS)}."
            raise ValueError(f"{path} has the unknown key {key!r}. {hint}")
        if not values or any(isinstance(value, bool) or not isinstance(value, KEYS[key]) for value in values):
            kind = {str: "text in quotes", int: "a whole number"}.get(KEYS[key], "a decimal number")
            raise ValueError(f"{path}: {key} takes {kind}, or a list of them, not {table[key]!r}.")
        size *= len(values)
    if size > _MOST_STUDIES:
        raise ValueError(f"{path} makes {size:,} studies, and the limit is {_MOST_STUDIES:,}.")
    models = grid.get("model", [_DEFAULTS["model"]])
    for key in grid.keys() & set(_MODEL_KEYS) - {key for model in models for key in recipes.options_of(str(model))}:
        raise ValueError(f"{path} sets {key}, which none of its models takes.")
    return grid


def _name(settings: dict[str, Any], study: Study, folder: Path) -> str:
    sources = [ModelRecipe(settings[key]).file for key in ("model", "truth") if key in settings]
    identity = {
        "settings": {key: settings[key] for key in ("horizon", "runs", "delta", "seed")},
        "objects": [describe(part, lasting=True) for part in (study.family, study.truth, study.loss)],
        "engine": "exact" if study.is_exact else describe(study.sampler, lasting=True),
        "files": [hashlib.sha256((folder / file).read_bytes()).hexdigest() for file in sources if file],
        # A model's file may import its numbers from another.
        "densities": [f"{x:.6g}" for family in (study.family, study.truth) for x in family.signature()],
    }
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', Path(settings['model']).name)}-T{study.horizon}-{digest}"
