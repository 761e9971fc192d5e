"""Checking and writing what --out, --next, --plot and --json ask for."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from hpregret.files import check_output, whole_file, write_csv
from hpregret.files.netcdf import write_netcdf
from hpregret.files.sequence_file import SequenceFile
from hpregret.files.spelling import listing
from hpregret.sequences.spaces import plain

_SUFFIXES = {"out": (".csv", ".nc"), "plot": (".png", ".pdf", ".svg"), "next": (".csv",), "state": None}


def check_outputs(inputs: Iterable[Any], **paths: Path | None) -> None:
    """`paths` are by the name of their option."""
    sources = [source for source in inputs if source is not None]
    taken: dict[Path, str] = {}
    for option, path in paths.items():
        if path is not None:
            if (other := taken.setdefault(path.resolve(), option)) != option:
                raise ValueError(f"--{option} needs a file of its own, not that of --{other}.")
            check_output(path, sources, _SUFFIXES[option])


def check_shown(given: Any, sequence: SequenceFile) -> None:
    if given.show is not None and not given.plot:
        raise ValueError("--show names the group that --plot draws. Give --plot too.")
    ids = [] if sequence.groups is None or given.show is None else [*dict.fromkeys(sequence.groups)]
    if given.show is not None and given.show not in ids:
        remedy = f"takes one of the groups ({listing(ids)})" if ids else "needs --group"
        raise ValueError(f"--show {remedy}, not {given.show!r}.")


def write_results(path: Path, frame: Callable[[], Any], dataset: Callable[[], Any]) -> None:
    if path.suffix.lower() == ".csv":
        write_csv(frame(), path)
    else:
        write_netcdf(dataset(), path)


def write_figure(path: Path, panels: Sequence[Callable[[Any], Any]], panel_height: float) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.5, panel_height * len(panels)), layout="constrained")
    for draw, axes in zip(panels, figure.subplots(len(panels), squeeze=False)[:, 0], strict=True):
        draw(axes)
    with whole_file(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=120)


def json_text(facts: dict[str, Any]) -> str:
    return json.dumps(_strict(facts), indent=2, allow_nan=False)


def _strict(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = plain(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
