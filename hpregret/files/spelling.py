"""One spelling for text that people type in several ways."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from .writing import unescape_formula

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# Codes such as 007 and 2E5 are left out: as numbers they would merge with other labels.
_NUMBER_LABEL = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]\d\d?)?", re.ASCII)
# Full-width ASCII and invisible marks only: NFKC would also merge labels such as x² and x2.
_TYPED_AS = {point: point - 0xFEE0 for point in range(0xFF01, 0xFF5F)} | {0xFEFF: None, 0x200B: None}
_MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>"})


def clean_text(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_TYPED_AS))
    return unescape_formula(text.strip()).strip()


def clean_label(text: str) -> str:
    text = clean_text(text)
    number = text.replace("−", "-")
    if not _NUMBER_LABEL.fullmatch(number):
        return text
    digits = format(Decimal(number), "f")
    # Zeros that end a fraction stay, since 250.1 and 250.10 may be different codes.
    if "." in digits and ("e" in number.lower() or digits.rstrip("0").endswith(".")):
        digits = digits.rstrip("0").rstrip(".")
    return "0" if digits == "-0" else digits


def twin_key(label: str) -> str:
    """What labels share if they differ only by letter case, or by zeros at the end of a fraction."""
    return label.rstrip("0").rstrip(".") if "." in label and _NUMBER_LABEL.fullmatch(label) else label.casefold()


def clean_state(text: str) -> str:
    """Like `clean_label`, but a single character stays as it is: a space is a state of a text."""
    return text if len(text) == 1 else clean_label(text)


def is_missing(label: str) -> bool:
    return label.lower() in _MISSING


def name_key(name: str) -> str:
    """What is left of a column's name when case, spaces, hyphens and underscores are ignored."""
    label = twin_key(clean_label(name))
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])", "", label)


def listing(names: Iterable[str], most: int = 12) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
