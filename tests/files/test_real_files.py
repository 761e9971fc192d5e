import os
from pathlib import Path

import pytest

from hpregret.files import read_sequence

pytestmark = pytest.mark.skipif(not os.environ.get("HPREGRET_DATA"), reason="HPREGRET_DATA is not set")
POWER = {"column": "active_power", "edges": [0.4, 2]}


def real(name, **options):
    return read_sequence(str(Path(os.environ["HPREGRET_DATA"], name)), **options)


@pytest.mark.parametrize(
    ("name", "options", "rounds", "missing", "states", "unit"),
    [
        ("alice29.txt", {}, 152_089 - 3608, 0, 73, "character"),
        ("pewee.txt", {}, 1327, 0, 3, "character"),
        ("el_nino.txt", {}, 495, 0, 2, "character"),
        ("sp500_quantised.txt", {}, 23_160, 0, 7, "character"),
        ("msnbc323.txt", {}, 27_380, 0, 17, "round"),
        ("sars_cov_2_MN908947.fasta", {}, 29_903, 0, 4, "base"),
        ("seattle-weather.csv", {"column": "weather"}, 1461, 0, 5, "day"),
        ("alofi_rain.csv", {"column": "rain"}, 1096, 0, 3, "round"),
        ("preproglucacon.csv", {"column": "preproglucacon"}, 1572, 0, 4, "round"),
        ("earthquakes_1900_2006.csv", {"column": "count", "numeric": True}, 107, 0, 0, "year"),
        ("household_power_10weeks.csv", POWER, 10_080, 10, 3, "round"),
        ("household_power_10weeks.csv", {**POWER, "time": "date_time"}, 10_080, 10, 3, "round"),
    ],
)
def test_real_files(name, options, rounds, missing, states, unit):
    sequence = real(name, **options)
    assert (len(sequence.outcomes), sequence.outcomes.isna().sum()) == (rounds, missing)
    assert (len(sequence.states or ()), sequence.unit) == (states, unit)


def test_each_visitor_is_a_group():
    assert len(set(real("msnbc323.txt").groups)) == 323


@pytest.mark.parametrize(("name", "column"), [("nile.csv", "volume"), ("seattle-weather.csv", "wind")])
def test_measurements_are_not_states(name, column):
    with pytest.raises(ValueError, match="--edges"):
        real(name, column=column)
