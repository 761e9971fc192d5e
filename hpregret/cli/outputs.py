"""Checking and writing what --out, --plot and --json ask for."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from hpregret.files import check_output, whole_file, write_csv
from hpregret.files.netcdf import write_netcdf
from hpregret.sequences.spaces import plain


def check_outputs(out: Path | None, plot: Path | None, inputs: Iterable[Any], state: Path | None = None) -> None:
    sources = [source for source in inputs if source is not None]
    wanted = [(out, (".csv", ".nc")), (plot, (".png", ".pdf", ".svg")), (state, None)]
    paths = [path.resolve() for path, _ in wanted if path is not None]
    if len(set(paths)) < len(paths):
        raise ValueError("--state needs a file of its own, not that of --out or --plot.")
    for path, suffixes in wanted:
        if path is not None:
            check_output(path, sources, suffixes)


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


def print_json(facts: dict[str, Any]) -> None:
    print(json.dumps(_strict(facts), indent=2, allow_nan=False))


def _strict(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = plain(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
