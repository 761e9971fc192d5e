"""Get the bytes or the text of a file or of standard input."""

import contextlib
import sys

from ..limits import MAX_LINE_BYTES

_BLOCK_BYTES = 2**20


def source_name(path: str) -> str:
    return "standard input" if path == "-" else path


def read_bytes(path: str) -> bytes:
    blocks, line = [], 0
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                blocks.append(block)
                ends = [block.find(end) for end in (b"\n", b"\r") if end in block]
                if line + min(ends, default=len(block)) > MAX_LINE_BYTES:
                    raise ValueError(
                        f"{source_name(path)} has a line of over {MAX_LINE_BYTES >> 20} MiB, which is the limit."
                        " Check that it is the right file, or give a part of it."
                    )
                line = (0 if ends else line) + len(block) - 1 - max(block.rfind(b"\n"), block.rfind(b"\r"))
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return b"".join(blocks)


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
