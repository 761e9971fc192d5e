"""The command line. Nothing heavy is imported until a command runs."""

import os
import sys
import warnings
from typing import Any

from hpregret.cli.commands import app
from hpregret.cli.machine import keep_compilations
from hpregret.progress import log_progress


def main(arguments: list[str] | None = None) -> None:
    token = log_progress.set(True)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            keep_compilations()
            app(arguments, prog_name="hpregret")
    except ValueError as mistake:
        _fail(str(mistake), status=2)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        _fail(f"{cause}{f': {error.filename}' if error.filename else ''}. No finished file was harmed.", status=1)
    except MemoryError:
        _fail("There is not enough memory for this input. No finished file was harmed.", status=1)
    finally:
        log_progress.reset(token)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _fail(message: str, status: int) -> None:
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in " ".join(message.splitlines()))
    print(f"Error: {shown}", file=sys.stderr)
    sys.exit(status)
