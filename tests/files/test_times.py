import json

import numpy as np
import pytest

from hpregret.files import Step, missing_steps

DAY = Step(86400, "second")


def dated(*times, name="t"):
    return f"{name},x\n" + "".join(f'"{time}",{"abcd"[row % 4]}\n' for row, time in enumerate(times))


@pytest.mark.parametrize(
    "spelling",
    [
        "2020-01-{}",
        "2020/1/{}",
        "202001{}",
        "{}/01/2020",
        "1/{}/20",
        "{}.01.2020",
        "{}-Jan-20",
        "January {}, 2020",
        "1/{}/2020 12:00 AM",
        "2020-01-{}T00:00:00+02:00",
    ],
)
def test_dates_are_sorted_and_a_skipped_day_is_a_gap(read, spell, spelling):
    sequence = read(dated(*map(spelling.format, (16, 13, 14))), time="t")
    assert spell(sequence) == "b c ? a"
    assert (sequence.times == np.arange("2020-01-13", "2020-01-17", dtype="datetime64[D]")).all()
    assert (sequence.gaps, sequence.step, sequence.unit) == (1, DAY, "day")


@pytest.mark.parametrize(
    ("times", "gap", "unit"),
    [
        (["2020-01-31", "2020-02-29", "2020-04-30"], "2020-03-31", "month"),
        (["2020-01", "2020-02", "2020-04"], "2020-03-01", "month"),
        (["2020Q1", "2020Q2", "2020Q4"], "2020-07-01", "quarter"),
        (["2019-07-01", "2020-07-01", "2022-07-01"], "2021-07-01", "year"),
        (["2020-01-01", "2020-01-01 01:00", "2020-01-01 03:00"], "2020-01-01T02", "hour"),
        (
            ["2020-03-29T00:00+01:00", "2020-03-29T01:00+01:00", "2020-03-29T04:00+02:00"],
            "2020-03-29T01",
            "hour",
        ),
        (["2020-03-28T00:00+01:00", "2020-03-29T00:00+01:00", "2020-03-31T00:00+02:00"], "2020-03-30", "day"),
        ([10, 15, 25], 20, "round"),
        ([0.1, 0.2, 0.4], pytest.approx(0.3), "round"),
    ],
)
def test_regular_steps(read, spell, times, gap, unit):
    sequence = read(dated(*times), time="t")
    assert (spell(sequence), sequence.unit) == ("a b ? c", unit)
    assert sequence.times[2] == (np.datetime64(gap) if isinstance(gap, str) else gap)


def test_only_time_inserts_gaps_and_consecutive_stops_it(read, spell):
    text = dated("2020-01-02", "2020-01-03", "2020-01-06")
    for sequence in (read(text, column="x"), read(text, time="t", consecutive=True)):
        assert (spell(sequence), sequence.gaps, sequence.step, sequence.unit) == ("a b c", 0, None, "day")


def test_events_at_odd_times_have_no_gaps(read, spell):
    sequence = read(dated(0, 7, 18, 18, 31), time="t")
    assert (spell(sequence), sequence.step) == ("a b c d a", None)


def test_groups_are_played_together_in_time_with_gaps_of_their_own(read, spell):
    text = "g,t,x,z\nu,1,a,1\nu,3,b,2\nv,2,c,3\nv,3,d,4\n"
    sequence = read(text, group="g", time="t", covariates=["z"])
    assert (spell(sequence), "".join(sequence.groups)) == ("a c ? b d", "uvuuv")
    np.testing.assert_array_equal(sequence.covariates["z"], [1, 3, np.nan, 2, 4])


def test_dates_out_of_order_are_not_used(read, spell):
    sequence = read(dated("2020-01-01", "2020-01-03", "2020-01-02"), column="x")
    assert (spell(sequence), sequence.times) == ("a b c", None)
    assert "--time" in sequence.description


def test_ambiguous_dates_that_give_one_order_are_read(read, spell):
    text = dated("01/02/2020", "01/03/2020", "01/04/2020")
    assert read(text, column="x").times is None
    assert spell(read(text, time="t")) == "a b c"


def test_ties_in_a_newest_first_file_are_reversed_too(read, spell):
    assert spell(read(dated(3, 2, 2, 1), time="t", consecutive=True)) == "d c b a"


@pytest.mark.parametrize(
    ("text", "time", "message"),
    [
        (dated("2020-01-03", "2020-01-02", "2020-01-01"), None, "newest first.*--time"),
        (dated(2003, 2002, 2001, name="Year"), None, "newest first"),
        (dated("01/02/2020", "02/01/2020"), None, "day-first or month-first"),
        (dated("01/02/2020", "02/01/2020"), "t", "day-first or month-first"),
        (dated("01/02/2020", "01/03/2020", "01/05/2020"), "t", "changes the gaps"),
        (dated("2020-01-01", "2020-02-30"), "t", "'2020-02-30' at line 3"),
        (dated("13/01/2020", "14/01/2020", "01/15/2020"), "t", "line 4"),
        (dated("2020-01-01", "", "2020-01-03"), "t", "line 3"),
        (dated("13/01/68", "13/01/69"), "t", "century"),
        (dated(1, 2, 2, 3), "t", "line 3.*line 4.*same time.*--group"),
        (dated(*range(0, 100, 10), 103), "t", "'103' at line 12.*whole number"),
        (dated("2020-01-01", "2020-01-02", "2200-01-03"), "t", "2200-01-03.*gap of"),
    ],
)
def test_a_mistake_is_named(read, text, time, message):
    with pytest.raises(ValueError, match=message):
        read(text, column="x", time=time)


def test_missing_steps():
    last = np.datetime64("2020-01-31")
    assert missing_steps(last, np.datetime64("2020-02-01"), DAY) == 0
    assert missing_steps("2020-01-31", "2020-02-03T00:00:00", json.loads(json.dumps(DAY))) == 2
    assert missing_steps(last, np.datetime64("2020-04-30"), Step(1, "month")) == 2
    assert missing_steps(last, np.datetime64("2023-01-31"), Step(12, "month")) == 2
    assert missing_steps(1970, 1972, Step(1, "number")) == 1


@pytest.mark.parametrize(
    ("first", "message"),
    [("2020-01-31", "come after"), ("2020-02-01T06", "whole number"), ("3020-01-31", "gap of"), (5, "mix")],
)
def test_missing_steps_refuses(first, message):
    with pytest.raises(ValueError, match=message):
        missing_steps("2020-01-31", first, DAY)
