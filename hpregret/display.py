"""Short tables for notebooks and terminals. Users' text is escaped here, once."""

import dataclasses
import html
from collections.abc import Mapping
from typing import Any

import numpy as np

_LONGEST_LIST = 12
# Settings that say nothing at these values.
_UNSHOWN = {"time_axis": 0, "discount": 1.0, "switching": False, "training": 0}


def printable(label: Any) -> str:
    """A label as a terminal can show it: quoted where it is blank or holds control characters."""
    text = str(label)
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, np.ndarray):
        return f"array of shape {value.shape}" if value.size > _LONGEST_LIST else brief(value.tolist())
    if isinstance(value, Mapping):
        return _join([f"{printable(key)}: {brief(item)}" for key, item in value.items()])
    if isinstance(value, tuple | list):
        return f"[{_join([brief(item) for item in value])}]"
    return printable(getattr(value, "__name__", value))


def _join(items: list[str]) -> str:
    more = [f"… {len(items):,} in all"] if len(items) > _LONGEST_LIST else []
    return ", ".join(items[:_LONGEST_LIST] + more)


class Displayed:
    """Shows `_facts` as a table, in HTML for notebooks and as text elsewhere."""

    def _facts(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        facts = self._facts()
        width = max(map(len, facts), default=0)
        return "\n".join([type(self).__name__, *(f"  {k:<{width}}  {brief(v)}" for k, v in facts.items())])

    def _repr_html_(self) -> str:
        left = 'style="text-align:left"'
        rows = "".join(
            f"<tr><th {left}>{html.escape(name)}</th><td {left}>{html.escape(brief(value))}</td></tr>"
            for name, value in self._facts().items()
        )
        # The classes keep MathJax from reading a label such as "$5" as a formula.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<caption {left}><b>{type(self).__name__}</b></caption>{rows}</table>"
        )


class Settings(Displayed):
    """A frozen dataclass that is described in full by the arguments that made it."""

    def settings(self) -> dict[str, Any]:
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        return {field.name: getattr(self, field.name) for field in fields if field.repr}

    def _facts(self) -> Mapping[str, Any]:
        return self.settings()

    def _set(self, **values: Any) -> None:
        """Replace arguments by their checked forms, during construction."""
        self.__dict__.update(values)

    def __repr__(self) -> str:
        settings = self.settings().items()
        shown = (
            f"{name}={brief(x)}"
            for name, x in settings
            if x is not None and (name not in _UNSHOWN or x != _UNSHOWN[name])
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def exact_percent(share: float) -> str:
    """Of a setting, with all the digits that it was given."""
    return f"{100 * share:.10g}%"
