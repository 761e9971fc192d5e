"""Read and write the files that users bring."""

from .costs import read_costs
from .forecasts import read_forecasts
from .options import parse_edges, parse_marks, parse_states
from .reading import read_sequence
from .sequence_file import SequenceFile
from .writing import check_output, whole_file, write_csv

__all__ = [
    "SequenceFile",
    "check_output",
    "parse_edges",
    "parse_marks",
    "parse_states",
    "read_costs",
    "read_forecasts",
    "read_sequence",
    "whole_file",
    "write_csv",
]
