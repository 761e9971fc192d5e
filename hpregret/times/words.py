"""How each interface spells the remedies that a message about times may offer."""

from typing import NamedTuple


class Words(NamedTuple):
    time: str
    group: str
    consecutive: str
    no_time: str
    several_columns: str
    format: str
    plain_numbers: str


COMMAND_LINE = Words(
    "--time",
    "--group",
    "--consecutive",
    "--no-time",
    "--time YEAR,MONTH",
    "give --time-format",
    "give --time-format number for plain numbers, or --time-format spreadsheet for a spreadsheet's serial days",
)
PYTHON = Words(
    "time=",
    "groups=",
    "consecutive=True",
    "time=False",
    "time=['year', 'month']",
    "convert them with pd.to_datetime and a format",
    "convert them with pd.to_timedelta if they are plain numbers",
)
