"""Laying out plain-text reports."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from hpregret.display import printable
from hpregret.families import Adaptive, Autoregression, ContextTree, Family, HiddenMarkov, Markov, adaptive, universal
from hpregret.losses import Brier, Costs, Log, Loss, Squared, ZeroOne

_WIDTH = 100
_LONGEST_LABEL = 30
_MEASURES = {ZeroOne: "mistakes", Costs: "cost", Log: "log loss", Brier: "Brier score", Squared: "squared error"}


def paragraph(text: str, indent: str = "  ") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def section(title: str, *blocks: str) -> str:
    return "\n".join([title, *(block for block in blocks if block)])


def table(rows: Sequence[Sequence[str]], alignment: str, indent: int = 2) -> str:
    """`alignment` has a < or > for each column."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(alignment))]
    lines = (
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True))
        for row in rows
    )
    return "\n".join((" " * indent + line).rstrip() for line in lines)


def figure(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value + 0.0:.{digits}g}"


def figures(values: Sequence[float], among: Sequence[float]) -> list[str]:
    """With as many decimals as it takes to tell those `among` apart, however large they are beside their spread."""
    finite = [value for value in among or values if math.isfinite(value)]
    spread = (max(finite) - min(finite) or abs(finite[0])) if finite else 0
    places = max(2 - math.floor(math.log10(spread)), 0) if spread else 0
    return [
        f"{x:,}" if isinstance(x, int) else figure(x, 6) if places > 8 else f"{round(x, places) + 0.0:,.{places}f}"
        for x in values
    ]


def percent(chance: float, places: int = 1) -> str:
    """Only what is impossible shows as 0%, and only what is sure as 100%."""
    least = 10.0 ** -(places + 2)
    if 0 < chance < least or 1 - least < chance < 1:
        return f"<{least:.{places}%}" if chance < 0.5 else f">{1 - least:.{places}%}"
    return f"{chance:.{places}%}"


def short(label: Any) -> str:
    text = printable(label)
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL + 3 else f"{text[:half]}...{text[-half:]}"


def measure_of(loss: Loss) -> str:
    return _MEASURES.get(type(loss), "loss")


def rounded_up(value: float, digits: int = 2) -> str:
    """An upper bound must not be printed lower than it is."""
    if not math.isfinite(value) or abs(value) < 1e-12:
        return figure(value) if abs(value) > 1 else "0"
    places = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{math.ceil(round(value * 10**places, 9)) / 10**places:,.{max(places, 0)}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def plural(noun: str) -> str:
    if noun.endswith(("ch", "sh", "x")):
        return f"{noun}es"
    return f"{noun[:-1]}ies" if noun.endswith("y") and noun[-2] not in "aeiou" else f"{noun}s"


def model_name(family: Any) -> str:
    chain = family.chain if not isinstance(family, Family) else None
    more = f", with a discount of {family.discount:g}" if getattr(family, "discount", 1) < 1 else ""
    more += f", given {short(chain.given)}" if chain is not None and chain.given else ""
    if isinstance(family, Markov):
        return f"a Markov chain of order {family.order}{more}"
    if isinstance(family, ContextTree):
        return f"every context tree up to depth {family.depth}{more}"
    if isinstance(family, Autoregression):
        season = "" if family.period is None else f" with a {family.season} season of {family.period}"
        return f"an autoregression of order {family.order}{season}{more}"
    if isinstance(family, HiddenMarkov):
        return f"a hidden Markov model with {counted(family.hidden, 'hidden state')}"
    if isinstance(family, Family):
        return f"your function {getattr(family.model, '__name__', 'model')}()"
    if chain is not None and family == universal(family.space.labels, chain.order):
        return f"universal, a mixture of context trees up to depth {chain.order}"
    if chain is not None and family == adaptive(family.space.labels, chain.order, chain.given):
        return f"adaptive, which switches among context trees up to depth {chain.order}{more}"
    if isinstance(family, Adaptive):
        lengths = " or ".join(f"{own:.0f}" for own in family.periods or ())
        seasons = ["seasons"] if family.periods is None else [f"seasons of {lengths}"] * bool(lengths)
        parts = ["levels", "trends", *seasons, "counts"]
        parts += [f"the effects of {', '.join(map(short, family.inputs))}"] if family.inputs else []
        return f"adaptive, which weighs {', '.join(parts[:-1])} and {parts[-1]} by how well each has forecast"
    return repr(family)
