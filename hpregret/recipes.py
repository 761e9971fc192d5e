"""Families, engines and losses by the names that the command line and sweep files use."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpregret import checks, engines, families, losses
from hpregret.core import Predictor
from hpregret.files import read_costs
from hpregret.limits import MAX_ORDER
from hpregret.sequences.spaces import Alphabet

ENGINES: dict[str, Callable[[], engines.Engine]] = {
    "exact": engines.Exact,
    "natural-gradient": engines.NaturalGradient,
    "nuts": engines.NUTS,
    "smc": engines.SMC,
    "svb": engines.StreamingVB,
}
LOSSES: dict[str, Callable[[], losses.Loss]] = {"zero-one": losses.ZeroOne, "brier": losses.Brier, "log": losses.Log}
# The options that each built-in model takes. A user's model takes `memory`.
MODEL_OPTIONS = {
    "adaptive": ("order", "given"),
    "universal": ("order",),
    "context-tree": ("order", "concentration", "discount", "given"),
    "markov": ("order", "concentration", "discount", "given"),
    "autoregression": ("order", "discount"),
    "hidden-markov": ("hidden", "concentration"),
}
_PAPER = {"order": 3, "concentration": 1.0}


@dataclass(frozen=True)
class ModelRecipe:
    """A model's name or FILE.py:FUNCTION, with its options. None leaves an option at its default."""

    model: str
    order: int | None = None
    concentration: float | None = None
    hidden: int | None = None
    memory: int | None = None
    discount: float | None = None
    given: str | None = None

    def __post_init__(self) -> None:
        if self.model not in MODEL_OPTIONS and self.file is None:
            raise ValueError(f"model takes {', '.join(MODEL_OPTIONS)} or FILE.py:FUNCTION, not {self.model!r}.")
        for option in self._options().keys() - set(options_of(self.model)):
            raise ValueError(f"The model {self.model} has no option {option}.")
        if self.order is not None:
            checks.whole_number("order", self.order, 0, MAX_ORDER)

    def _options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model" and value is not None}

    @property
    def file(self) -> Path | None:
        path = self.model.rpartition(":")[0]
        return Path(path) if path.endswith(".py") else None

    def family(self, states: Any, as_in_paper: bool = False) -> families.BaseFamily:
        """`as_in_paper` gives chains the paper's order, uniform prior and start, unless options say otherwise."""
        if self.file is not None:
            return self._user_family(states)
        if self.model == "autoregression" or (self.model == "adaptive" and states is None):
            return self._of_numbers()
        defaults = _PAPER if as_in_paper else {"order": 1 if self.model == "markov" else 8, "concentration": 0.5}
        order, alpha = (self._options().get(option, defaults[option]) for option in ("order", "concentration"))
        start = Alphabet.of(states).labels[:1] * order if as_in_paper else None
        context = {"start": start, "discount": self._options().get("discount", 1.0), "given": self.given}
        if self.model == "adaptive":
            return families.adaptive(states, order, self.given)
        if self.model == "markov":
            return families.Markov(states, order, alpha, **context)
        if self.model == "context-tree":
            return families.ContextTree(states, order, alpha, **context)
        if self.model == "universal":
            return families.universal(states, order)
        return families.HiddenMarkov(states, **{"hidden": 2} | self._options())

    def _of_numbers(self) -> families.BaseFamily:
        if self.model == "autoregression":
            return families.Autoregression(self._options().get("order", 1), self._options().get("discount", 1.0))
        for option in self._options():
            raise ValueError(
                f"For numbers, the model adaptive has no option {option}. To use it, cut them with --edges."
            )
        return families.adaptive()

    def _user_family(self, states: Any) -> families.BaseFamily:
        assert self.file is not None
        found = _load(self.file, self.model.rpartition(":")[2])
        if isinstance(found, families.BaseFamily | Predictor) and not isinstance(found, families.Family):
            return families.as_family(found)
        settings = found.settings() if isinstance(found, families.Family) else {"model": found}
        return families.Family(**settings | self._options() | ({} if states is None else {"states": states}))


def with_states(family: Any, states: Sequence[str]) -> families.BaseFamily:
    """The same model for other states."""
    if isinstance(family, families.Mixture):
        return replace(family, members=[with_states(member, states) for member in family.members])
    if "states" not in family.settings():
        raise ValueError(f"The states of {family!r} are fixed. Correct the labels, or use another model.")
    return replace(family, states=states)


def options_of(model: str) -> tuple[str, ...]:
    return MODEL_OPTIONS.get(model, ("memory",))


def _load(path: Path, name: str) -> Any:
    if not path.is_file():
        raise ValueError(f"There is no model file {path}.")
    spec = importlib.util.spec_from_file_location(f"hpregret_model_{path.stem}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As when Python runs a script, the file can import its neighbours.
    sys.path.insert(0, str(path.resolve().parent))
    try:
        # Compiled afresh: cached bytecode can miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise ValueError(f"The model file {path} raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(0)
    found = getattr(module, name, None)
    if not (callable(found) or isinstance(found, families.BaseFamily | Predictor)):
        raise ValueError(f"{path} defines no function or family named {name!r}.")
    return found


def engine_named(name: str | None) -> engines.Engine | None:
    if name is not None and name not in ENGINES:
        raise ValueError(f"engine takes one of {', '.join(ENGINES)}, not {name!r}.")
    return None if name is None else ENGINES[name]()


def cost_file(name: str | None) -> Path | None:
    return None if name is None or name in LOSSES or name.startswith("squared:") else Path(name)


def loss_named(name: str | None, states: Sequence[Any] | None, edges: Sequence[float] | None = None) -> Any:
    """`states` head a cost file's columns. `edges` makes them ranges of a count or real outcome."""
    if name is None or name in LOSSES:
        return None if name is None else LOSSES[name]()
    if name.startswith("squared:"):
        ends = checks.finite_array("loss", name.removeprefix("squared:").split(","), "squared:LOW,HIGH", ndim=1)
        if len(ends) != 2:
            raise ValueError(f"loss takes squared:LOW,HIGH, not {name!r}.")
        return losses.Squared(*ends)
    if not Path(name).suffix and not Path(name).exists():
        raise ValueError(f"loss takes {', '.join(LOSSES)}, squared:LOW,HIGH or a cost file, not {name!r}.")
    if states is None:
        raise ValueError("A cost file for counts or real values needs --edges, to cut them into its columns.")
    return losses.Costs(*read_costs(name, [str(state) for state in states]), edges=edges)
