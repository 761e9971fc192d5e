"""Read and write the files that users bring."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .costs import read_costs
    from .forecasts import read_forecasts
    from .options import parse_edges, parse_states
    from .reading import read_sequence
    from .sequence_file import SequenceFile
    from .steps import Step, missing_steps
    from .writing import check_output, whole_file, write_csv

__all__ = [
    "SequenceFile",
    "Step",
    "check_output",
    "missing_steps",
    "parse_edges",
    "parse_states",
    "read_costs",
    "read_forecasts",
    "read_sequence",
    "whole_file",
    "write_csv",
]

# Loaded on first use, so that checking an output path does not wait for pandas.
_MODULE_OF = {
    "SequenceFile": "sequence_file",
    "Step": "steps",
    "check_output": "writing",
    "missing_steps": "steps",
    "parse_edges": "options",
    "parse_states": "options",
    "read_costs": "costs",
    "read_forecasts": "forecasts",
    "read_sequence": "reading",
    "whole_file": "writing",
    "write_csv": "writing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
