"""Laying out plain-text reports."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from hpregret.families import ContextTree, Family, HiddenMarkov, Markov, universal

_WIDTH = 100


def paragraph(text: str, indent: str = "  ") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def section(title: str, *blocks: str) -> str:
    return "\n".join([title, *(block for block in blocks if block)])


def table(rows: Sequence[Sequence[str]], alignment: str) -> str:
    """`alignment` has a < or > for each column."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(alignment))]
    lines = (
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True))
        for row in rows
    )
    return "\n".join(f"  {line}".rstrip() for line in lines)


def figure(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value + 0.0:.{digits}g}"


def rounded_up(value: float, digits: int = 2) -> str:
    """An upper bound must not be printed lower than it is."""
    if not math.isfinite(value) or abs(value) < 1e-12:
        return figure(value) if abs(value) > 1 else "0"
    places = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{math.ceil(round(value * 10**places, 9)) / 10**places:,.{max(places, 0)}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def model_name(family: Any) -> str:
    if isinstance(family, Markov):
        return f"a Markov chain of order {family.order}"
    if isinstance(family, ContextTree):
        return f"every context tree up to depth {family.depth}"
    if isinstance(family, HiddenMarkov):
        return f"a hidden Markov model with {counted(family.hidden, 'hidden state')}"
    if isinstance(family, Family):
        return f"your function {getattr(family.model, '__name__', 'model')}()"
    if family.chain is not None and family == universal(family.space.labels, family.chain.order):
        return f"universal, a mixture of context trees up to depth {family.chain.order}"
    return repr(family)
