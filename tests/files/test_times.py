import numpy as np
import pandas as pd
import pytest

from hpregret.times import Step

DAY = Step(1, "day")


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


def test_a_tables_one_column_of_dates_makes_gaps_unless_the_rows_are_consecutive(read, spell):
    text = dated("2020-01-01", "2020-01-02", "2020-01-04")
    assert spell(read(text, column="x")) == "a b ? c"
    for sequence in (read(text, column="x", consecutive=True), read(text, time="t", consecutive=True)):
        assert (spell(sequence), sequence.gaps, sequence.unit) == ("a b c", 0, "day")


@pytest.mark.parametrize("week", ["Mon Tue Wed Thu Fri", "Sun Mon Tue Wed Thu", "Mon Tue Wed Thu Fri Sat"])
def test_days_off_are_no_gaps_and_a_holiday_is_one(read, week):
    days = pd.bdate_range("2024-01-01", periods=30, freq="C", weekmask=week)
    sequence = read(dated(*days.delete(12).astype(str)), time="t")
    assert (sequence.times == days).all()
    assert (sequence.gaps, sequence.unit) == (1, "business day")


def test_one_weekend_is_enough_to_show_business_days(read, spell):
    assert spell(read(dated("2020-01-02", "2020-01-03", "2020-01-06"), time="t")) == "a b c"


@pytest.mark.parametrize("seed", range(5))
def test_an_event_log_by_date_is_only_sorted(read, seed):
    days = np.datetime64("2024-01-01") + np.random.default_rng(seed).integers(1, 4, 80).cumsum().astype(
        "timedelta64[D]"
    )
    sequence = read(dated(*days[::-1]), time="t")
    assert (sequence.times == days).all()
    assert "no regular step" in sequence.description


@pytest.mark.parametrize(
    ("times", "first", "unit"),
    [
        (["202351", "202352", "202401"], "2023-12-18", "week"),
        (["202052", "202053", "202101"], "2020-12-21", "week"),
        (["2023-W40", "2023-W41", "2023W42"], "2023-10-02", "week"),
        (["202311", "202312", "202401"], "2023-11-01", "month"),
        (["Nov-22", "Dec-22", "Jan-23"], "2022-11-01", "month"),
    ],
)
def test_weeks_and_months_are_consecutive(read, spell, times, first, unit):
    sequence = read(dated(*times[::-1]), time="t")
    assert (spell(sequence), sequence.times[0], sequence.unit) == ("c b a", np.datetime64(first), unit)
    with pytest.raises(ValueError, match="newest first"):
        read(dated(*times[::-1], name=unit), column="x")


def test_the_header_tells_early_weeks_from_months(read):
    assert read(dated(202401, 202402, name="Week"), time="week").unit == "week"


@pytest.mark.parametrize(
    "spelling",
    [
        "2023-11-05 {}:30 GMT-0{}00",
        "2023-11-05 {}:30:00 UTC-{}",
        "2023-11-05T{}:30:00.000-0{}:00",
        "Sun Nov 05 2023 {}:30:00 GMT-0{}00 (Eastern Time)",
        "2023-11-05 {}:30:00 -0{}00 EST",
        "Nov 5, 2023 {}:30 AM -0{}00",
    ],
)
def test_offsets_keep_their_sign(read, spelling):
    hours = ("01", 4), ("01", 5), ("02", 5)
    sequence = read(dated(*(spelling.format(*hour) for hour in hours)), time="t")
    assert (sequence.times == np.datetime64("2023-11-05T05:30") + np.arange(3) * np.timedelta64(1, "h")).all()


def test_offsets_on_times_of_day_alone(read):
    times = read(dated("01:30 GMT-0500", "01:30 GMT-0400"), time="t").outcomes.index
    assert times.strftime("%H:%M").tolist() == ["05:30", "06:30"]


def test_events_at_odd_times_have_no_gaps(read, spell):
    sequence = read(dated(0, 7, 18, 18, 31), time="t")
    assert (spell(sequence), sequence.step) == ("a b c d a", None)


def test_groups_are_played_together_in_time_with_gaps_of_their_own(read, spell):
    text = "g,t,x,z\nu,1,a,1\nu,3,b,2\nv,2,c,3\nv,3,d,4\n"
    sequence = read(text, group="g", time="t", covariates=["z"])
    assert (spell(sequence), "".join(sequence.groups)) == ("a c ? b d", "uvuuv")
    np.testing.assert_array_equal(sequence.covariates["z"], [1, 3, np.nan, 2, 4])


def test_a_row_out_of_place_is_sorted_and_dates_in_no_order_are_put_to_the_user(read, spell):
    assert spell(read(dated("2020-01-01", "2020-01-03", "2020-01-02"), column="x")) == "a c b"
    birthdays = dated(*(f"19{year}-01-01" for year in (70, 55, 91, 62, 84, 66, 99, 50)))
    with pytest.raises(ValueError, match=r"out of order.*--time 't'.*--no-time"):
        read(birthdays, column="x")
    sequence = read(birthdays, column="x", no_time=True)
    assert (spell(sequence), sequence.times) == ("a b c d a b c d", None)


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
        (dated("2023-11-05 01:30 EDT", "2023-11-05 01:30 EST"), "t", "EDT at line 2.*offsets"),
        (dated("Jan-21", "Jan-22", "Jan-23"), "t", "'Jan-21' at line 2.*YYYY-MM-DD"),
        (dated(202352, 202353, 202401), "t", "'202353' at line 3"),
        (dated(1, 2, 2, 3), "t", "line 3.*line 4.*same time.*--group"),
        (dated(*range(0, 100, 10), 103), "t", "'103' at line 12.*whole number"),
        (dated("2020-01-01", "2020-01-02", "2200-01-03"), "t", "2200-01-03.*gap of"),
    ],
)
def test_a_mistake_is_named(read, text, time, message):
    with pytest.raises(ValueError, match=message):
        read(text, column="x", time=time)
