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
# The command line asks for progress even where standard error is a file.
log_progress = contextvars.ContextVar("log_progress", default=False)


@contextlib.contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. Quick work shows nothing, and only the outermost task shows."""
    view = None if _busy.get() else _view()
    started = time.monotonic()
    due, done_before = started + _QUIET_SECONDS, done

    def advance(count: int) -> None:
        nonlocal done, due
        done += count
        now = time.monotonic()
        if view is None or now < due or not done_before < done < total:
            return
        left = datetime.timedelta(seconds=round((now - started) * (total - done) / (done - done_before)))
        view.show(title, done / total, f"{done / total:.0%}, {left} left")
        due = now + view.interval

    token = _busy.set(True)
    try:
        yield advance
    finally:
        _busy.reset(token)
        if view is not None:
            view.close()


class _LogView:
    interval = _LOG_SECONDS

    def show(self, title: str, share: float, status: str) -> None:
        print(f"{title}: {status}", file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


class _TerminalView(_LogView):
    interval = _REDRAW_SECONDS
    live: Any = None

    def show(self, title: str, share: float, status: str) -> None:
        from rich import console, live, progress_bar, table, text

        if self.live is None:
            screen = console.Console(stderr=True)
            self.live = live.Live(console=screen, transient=True, auto_refresh=False, redirect_stdout=False)
            self.live.start()
        line = table.Table.grid(padding=(0, 1))
        line.add_row(text.Text(title), progress_bar.ProgressBar(1.0, share, width=30), text.Text(status))
        self.live.update(line, refresh=True)

    def close(self) -> None:
        if self.live is not None:
            self.live.stop()


class _NotebookView(_LogView):
    interval = _REDRAW_SECONDS
    handle: Any = None

    def show(self, title: str, share: float, status: str) -> None:
        from IPython.display import display

        bar = {"text/html": f'{html.escape(title)} <progress value="{share:.3f}"></progress> {status}'}
        if self.handle is None:
            self.handle = display(bar, raw=True, display_id=True)
        else:
            self.handle.update(bar, raw=True)

    def close(self) -> None:
        if self.handle is not None:
            self.handle.update({"text/html": ""}, raw=True)


def _view() -> _LogView | None:
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookView()
    if sys.stderr is not None and sys.stderr.isatty():
        return _TerminalView()
    return _LogView() if log_progress.get() else None
