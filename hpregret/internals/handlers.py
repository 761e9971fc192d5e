"""The messages that NumPyro's `scan` sends to effect handlers, and the marks that it leaves in a trace."""

import re
from collections.abc import Callable
from typing import Any

import jax

Message = dict[str, Any]

# A name such as f"y_{t}", made under `scan`, holds JAX's description of t, which differs from one trace to the next.
_TRACED_PART = re.compile(r"(Traced|[A-Za-z]*Tracer)[<(].*", re.DOTALL)


def steady_name(name: str) -> str:
    return _TRACED_PART.sub("t", name)


def is_scanned(site: Message) -> bool:
    return bool(site.get("_control_flow_done"))


def is_control_flow(message: Message) -> bool:
    return message["type"] == "control_flow"


def scan_within(message: Message, context: Callable[[Any], Any], rows: Callable[[int], Any]) -> None:
    """Make each of a scan's steps run in `context(row)`. `rows` gives all those rows, from the number of steps."""
    step, first, series, length, reverse = message["args"]
    count = len(jax.tree.leaves(series)[0]) if length is None else length

    def within(carry: Any, inputs: tuple[Any, Any]) -> Any:
        with context(inputs[1]):
            return step(carry, inputs[0])

    message["args"] = within, first, (series, rows(count)), count, reverse
