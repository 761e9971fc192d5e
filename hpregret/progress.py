"""Progress on long work: a bar in a terminal or a notebook, and occasional lines in a log."""

import contextlib
import contextvars
import datetime
import html
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 15.0

_busy = contextvars.ContextVar("busy", default=False)
# Where standard error is a file, the command line gives its first line sooner than the library does.
log_progress = contextvars.ContextVar("log_progress", default=False)

# Takes the share that is done, and a status.
Show = Callable[[float, str], object]
# Takes how much more is done.
Advance = Callable[[int], None]


@contextlib.contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Yield `advance(count)`. Quick work shows nothing, and only the outermost task shows."""
    view, show = None if _busy.get() else _view(), None
    started = time.monotonic()
    due, done_before = started + (_LOG_SECONDS if view is _in_log and not log_progress.get() else _QUIET_SECONDS), done

    def advance(count: int) -> None:
        nonlocal done, due, show
        done += count
        now = time.monotonic()
        if view is None or now < due or not done_before < done < total:
            return
        left = datetime.timedelta(seconds=round((now - started) * (total - done) / (done - done_before)))
        show = show or stack.enter_context(view(title))
        show(done / total, f"{done:,} of {total:,}, {done / total:.0%}, {left} left")
        due = now + (_LOG_SECONDS if view is _in_log else _REDRAW_SECONDS)

    with contextlib.ExitStack() as stack:
        stack.callback(_busy.reset, _busy.set(True))
        yield advance


@contextlib.contextmanager
def _in_terminal(title: str) -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns, screen = ("{task.description}", BarColumn(30), "{task.fields[status]}"), Console(stderr=True)
    with Progress(*columns, console=screen, transient=True, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1, status="")
        yield lambda share, status: bar.update(task, completed=share, status=status, refresh=True)


# The notebook bars of rich and tqdm need ipywidgets, and neither library writes lines for a log.
@contextlib.contextmanager
def _in_notebook(title: str) -> Iterator[Show]:
    from IPython.display import display

    handle: Any = None

    def show(share: float, status: str) -> None:
        nonlocal handle
        bar = {"text/html": f'{html.escape(title)} <progress value="{share:.3f}"></progress> {status}'}
        if handle is None:
            handle = display(bar, raw=True, display_id=True)
        else:
            handle.update(bar, raw=True)

    try:
        yield show
    finally:
        if handle is not None:
            handle.update({"text/html": ""}, raw=True)


@contextlib.contextmanager
def _in_log(title: str) -> Iterator[Show]:
    yield lambda share, status: print(f"{title}: {status}", file=sys.stderr, flush=True)


def _view() -> Callable[[str], contextlib.AbstractContextManager[Show]] | None:
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return _in_notebook
    if sys.stderr is not None and sys.stderr.isatty():
        return _in_terminal
    return None if sys.stderr is None else _in_log
