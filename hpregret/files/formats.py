"""Choose a file's format when `--format` does not."""

import re
from pathlib import Path

from ..limits import MAX_STATES

FORMATS = ("table", "fasta", "lines", "words", "characters")
_EXTENSIONS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".parquet", ".pq", ".xlsx", ".xlsm"), "table"),
    **dict.fromkeys((".fasta", ".fa", ".fas", ".fna", ".ffn", ".faa"), "fasta"),
}
_UNSUPPORTED = (".json", ".jsonl", ".xml", ".html", ".xls", ".ods", ".fastq", ".fq")
_SENTENCE_PUNCTUATION = re.compile(r"[^\W\d][.,;:!?。，](\s|$)")
_SAMPLE_CHARACTERS = 200_000


def format_from_extension(path: str) -> str | None:
    suffix = Path(path).suffix.lower()
    if suffix in _UNSUPPORTED:
        raise ValueError(f"hpregret does not read {suffix} files. Save {path} as CSV, xlsx, FASTA or text.")
    return _EXTENSIONS.get(suffix)


def format_from_text(text: str, name: str) -> str:
    sample = text.lstrip()[:_SAMPLE_CHARACTERS]
    lines = [line.strip() for line in sample.split("\n") if line.strip()]
    if re.match(r">.*\n\s*[A-Za-z*-]", sample) and not re.match(r">=?[\d.]+\n", sample):
        return "fasta"
    if separator := _mark_between_words(lines):
        raise ValueError(
            f"The lines of {name} seem to be sequences with {separator!r} between their symbols. Give"
            f" --separator {separator!r}, or choose with --format."
        )
    if _has_columns(lines[:20]):
        return "table"
    if all(map(_is_comma_list, lines)):
        raise ValueError(
            f"{name} seems to have commas or semicolons between its symbols. Name the mark with --separator,"
            " such as --separator ',', or choose with --format."
        )
    most_words = max(len(line.split()) for line in lines)
    if most_words == 1 and len(set(lines)) == len(lines) > 1 and len(lines[0]) >= 30:
        raise ValueError(
            f"The lines of {name} are long and all different. If they are one run of symbols, join them, or"
            " put a line '>name' above letters to read them as FASTA. Otherwise choose with --format."
        )
    if most_words == 1:
        return "lines" if len(lines) > 1 else "characters"
    if most_words <= 3 and 2 * len(set(lines)) <= len(lines):
        raise ValueError(
            f"The lines of {name} could be labels with spaces in them, or short groups of symbols."
            " Give --format lines for a label a line, or --format words for a group a line."
        )
    is_prose = _SENTENCE_PUNCTUATION.search(sample) or len(set(sample.split())) > MAX_STATES
    return "characters" if is_prose else "words"


def _mark_between_words(lines: list[str]) -> str | None:
    """A mark such as > that stands alone between the words of most lines, and never starts or ends one."""
    words = [line.split() for line in lines]
    for mark in dict.fromkeys(word for line in words[:20] for word in line if not any(map(str.isalnum, word))):
        marked = [" ".join(line).split(f" {mark} ") for line in words if mark in line]
        is_between = all(
            len(parts) > 1 and all(mark not in (names := part.split()) and len(names) <= 3 for part in parts)
            for parts in marked
        )
        if is_between and 2 * len(marked) >= sum(len(line) > 1 for line in words) and mark not in ",;":
            return mark
    return None


def _has_columns(lines: list[str]) -> bool:
    counts = ({line.count(separator) for line in lines} for separator in ",;\t")
    return len(lines) > 2 and any(len(count) == 1 and count != {0} for count in counts)


def _is_comma_list(line: str) -> bool:
    items = re.split("[,;]", line)
    return len(items) > 2 and all(len(item.split()) <= 1 for item in items)
