"""Telling numbers that count from digits that spell a date, such as 20214 for the last quarter of 2021."""

import numpy as np

from hpregret.times.steps import Step, regular_step

# The most that so many last digits of a date can be: a quarter; a month, week or minute; a day of the year; a time.
_LAST_FIELDS = {1: 4, 2: 59, 3: 366, 4: 2359, 6: 235959}
_MOST_DECIMALS = 6
# The days from 1954 to 2064, as a spreadsheet counts them.
_SERIAL_DAYS = 20_000, 60_000
SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "us")


def calendar_turn(earlier: np.ndarray, later: np.ndarray, step: Step) -> int | None:
    """If the numbers might spell dates, the pair of neighbours that shows it best."""
    if not _SERIAL_DAYS[0] <= earlier.min() <= later.max() <= _SERIAL_DAYS[1] or step.size > 1:
        return _field_turn(earlier, later, step)
    dates = regular_step(as_serial_days(earlier), as_serial_days(later))
    skips_days = dates is not None and (not all(dates.week) or bool(dates.hours))
    return int((later - earlier).argmax()) if skips_days else _field_turn(earlier, later, step)


def as_serial_days(numbers: np.ndarray) -> np.ndarray:
    return SPREADSHEET_EPOCH + (numbers * 86400.0).round().astype("timedelta64[s]")


def _field_turn(earlier: np.ndarray, later: np.ndarray, step: Step) -> int | None:
    pairs = np.stack([earlier, later])
    if pairs.min() < 10 or pairs.max() >= 1e15:
        return None
    scales = (10**n for n in range(_MOST_DECIMALS + 1))
    scale = next((own for own in scales if (abs(pairs * own - (pairs * own).round()) < 1e-4).all()), None)
    if scale is None or pairs.min() * scale < 100 or pairs.max() * scale >= 1e18:
        return None
    digits = (pairs * scale).round().astype(np.int64)
    first = str(digits.min())
    for width, most in _LAST_FIELDS.items():
        heads, fields = np.divmod(digits, 10**width)
        if width >= len(first) or fields.max() > most or step.size * scale > most:
            continue
        # A last field either turns over, with a jump, or comes after a year and has yet to.
        if (turns := (heads[0] != heads[1]) & (digits[1] - digits[0] > 1.5 * step.size * scale)).any():
            return int(turns.argmax())
        if first[:2] in ("19", "20") and len(first) - width in (4, 6, 8, 10) and (heads == heads.min()).all():
            return len(later) - 1
    return None
