"""Get the bytes or the text of a file or of standard input."""

import sys
from pathlib import Path


def source_name(path: str) -> str:
    return "standard input" if path == "-" else path


def read_bytes(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: str) -> str:
    """The file's text, with every line end as `\\n`."""
    not_text = f"{source_name(path)} is not UTF-8 text. Unpack it if it is compressed, or save it as UTF-8."
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(not_text) from error
    if "\0" in text:
        raise ValueError(not_text)
    if not text.strip():
        raise ValueError(f"{source_name(path)} is empty. Give a file that holds data.")
    # Python's csv module doubles the carriage return on Windows unless it is told not to.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
