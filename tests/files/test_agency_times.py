"""Times and missing values as agencies write them."""

import numpy as np
import pandas as pd
import pytest

import hpregret as hp
from hpregret.files import read_sequence

QUARTERS, MONTHS = pd.period_range("2019Q1", "2021Q4", freq="Q"), pd.period_range("2020-01", "2022-12", freq="M")
DAYS, HOURS = pd.date_range("2021-12-20", "2022-01-31"), pd.date_range("2023-03-13", "2023-03-15 23:00", freq="h")
WEEKDAYS = pd.bdate_range("2023-01-02", "2023-02-24")


def table(times, name="t"):
    return pd.DataFrame({name: times, "x": np.resize(["a", "b", "b"], len(times))}).to_csv(index=False)


def following(sequence):
    return pd.Timestamp(sequence.step.after(sequence.times[-1:], 1)[0])


DIGITS = [
    (QUARTERS.strftime("%Y%q"), "%Y%q", "2022-01-01"),
    (QUARTERS.strftime("%Y.%q"), "%Y.%q", "2022-01-01"),
    (QUARTERS.strftime("%Y0%q"), "%Y0%q", "2022-01-01"),
    (MONTHS.strftime("%Y.%m"), "%Y.%m", "2023-01-01"),
    (MONTHS[-12:].strftime("%Y.%m"), "%Y.%m", "2023-01-01"),
    (MONTHS.strftime("%y%m"), "%y%m", "2023-01-01"),
    (HOURS.strftime("%Y%m%d%H"), "%Y%m%d%H", "2023-03-16"),
    (HOURS.strftime("%Y%m%d%H%M"), "%Y%m%d%H%M", "2023-03-16"),
    (DAYS.strftime("%Y%j"), "%Y%j", "2022-02-01"),
    (DAYS.strftime("%y%m%d"), "%y%m%d", "2022-02-01"),
    ((WEEKDAYS - pd.Timestamp("1899-12-30")).days, "spreadsheet", "2023-02-27"),
]


@pytest.mark.parametrize(("times", "form", "coming"), DIGITS)
def test_digits_that_might_be_a_calendar_get_no_gaps(read, times, form, coming):
    with pytest.raises(ValueError, match=r"line \d+.*might spell dates.*--time-format"):
        read(table(times), time="t")
    sequence = read(table(times), time="t", time_format=form)
    assert (sequence.gaps, following(sequence)) == (0, pd.Timestamp(coming))
    for sequence in (read(table(times), time="t", consecutive=True), read(table(times, "date"), column="x")):
        assert (sequence.gaps, sequence.step) == (0, None)
    with pytest.raises(ValueError, match=r"might spell dates.*pd\.to_datetime"):
        hp.predict(hp.Markov(2), [0] * len(times), time=pd.to_numeric(times))


@pytest.mark.parametrize(
    "times",
    [
        np.delete(np.arange(1, 300), [50, 99, 100]),
        np.delete(np.arange(1900, 2020), [40, 41, 42]),
        np.delete(1_700_000_000 + 3600 * np.arange(100), [7, 8, 60]),
        np.delete(2000 + np.arange(80) / 4, [3, 4, 9]),
        np.delete(np.arange(44_000, 44_200), [5, 17, 18]),
    ],
)
def test_plain_numbers_keep_their_gaps(read, times):
    assert read(table(times), time="t").gaps == 3


def test_numbers_can_be_declared_plain(read):
    assert read(table([1001, 1002, 1003, 1004, 1011]), time="t", time_format="number").gaps == 6


def in_utc(times, zone):
    return times.tz_localize(zone).tz_convert("UTC").strftime("%Y-%m-%dT%H:%MZ")


@pytest.mark.parametrize(
    ("times", "coming", "unit"),
    [
        (MONTHS.strftime("%YM%m"), "2023-01-01", "month"),
        (QUARTERS.strftime("%Y Q%q"), "2022-01-01", "quarter"),
        (QUARTERS.strftime("Q%q %Y"), "2022-01-01", "quarter"),
        (HOURS.strftime("%Y%m%d %H:%M"), "2023-03-16", "hour"),
        (["201451", "201452", "201453", "201501"], "2015-01-12", "week"),
        (["2015-W51", "2015-W52", "2016-W01", "2016-W02"], "2016-01-18", "week"),
        (pd.date_range("2022-01-01", "2023-09-01", freq="BME"), "2023-09-29", "month"),
        (pd.date_range("2022-01-01", "2023-03-20", freq="BMS"), "2023-04-03", "month"),
        (pd.date_range("2021-01-01", "2023-07-20", freq="BQE"), "2023-09-29", "quarter"),
        (in_utc(pd.date_range("2023-03-01", "2023-04-10"), "Europe/Berlin"), "2023-04-10 22:00", "day"),
        (in_utc(pd.date_range("2023-03-01", "2023-04-10"), "Europe/London"), "2023-04-10 23:00", "day"),
        (in_utc(pd.bdate_range("2023-03-01", "2023-03-31"), "America/Denver"), "2023-04-03 06:00", "business day"),
        (in_utc(pd.date_range("2022-01-01", "2023-01-01", freq="MS"), "Europe/Berlin"), "2023-01-31 23:00", "month"),
    ],
)
def test_times_that_leave_no_doubt_need_no_format(read, times, coming, unit):
    sequence = read(table(times), time="t")
    assert (sequence.gaps, following(sequence), sequence.unit) == (0, pd.Timestamp(coming), unit)
    if len(times) > 4:
        assert read(table(np.delete(times, 4)), time="t").gaps == 1


@pytest.mark.parametrize(
    ("header", "spelling", "form"),
    [
        ("Year,Month", "%Y,%m", None),
        ("month,year", "%B,%Y", None),
        ("year,month,day", "%Y,%m,01", None),
        ("Date,Time", "%Y-%m-01,00:00", None),
        ("Jahr,Monat", "%Y,%m", "%Y %m"),
    ],
)
def test_a_date_in_several_columns(read, header, spelling, form):
    text = f"{header},x\n" + "".join(f"{time},a\n" for time in MONTHS.delete(5)[::-1].strftime(spelling))
    sequence = read(text, time=header, time_format=form)
    np.testing.assert_array_equal(sequence.times, MONTHS.to_timestamp())
    if form:
        with pytest.raises(ValueError, match="--time-format"):
            read(text, time=header)


def test_python_takes_a_date_in_several_columns_too():
    rows = pd.DataFrame({"year": QUARTERS.year, "quarter": QUARTERS.strftime("Q%q"), "y": 1}).drop(3)
    run = hp.predict(hp.Markov(2), rows, column="y", time=["year", "quarter"])
    np.testing.assert_array_equal(run.in_time_order.index, QUARTERS.to_timestamp())


def test_a_thirteenth_month_and_a_week_without_its_year_are_refused(read):
    months = [100 * year + month for year in (2018, 2019) for month in range(1, 14)]
    for name in ("YYYYMM", "t"):
        with pytest.raises(ValueError, match="'201813' at line 14"):
            read(table(months, name), time=name)
    with pytest.raises(ValueError, match=r"start again.*line 54.*YEAR,MONTH"):
        read(table([*range(1, 53)] * 3), time="t", consecutive=True)


def test_a_format_settles_day_first_and_names_what_does_not_fit(read):
    text = table(["01/02/2020", "02/01/2020"])
    assert read(text, time="t", time_format="%d/%m/%Y", consecutive=True).times[0] == np.datetime64("2020-01-02")
    for form, message in [("%Y-%m", "line 2.*of the form '%Y-%m'"), ("dd/mm", "strftime's codes"), ("%Q", "unknown")]:
        with pytest.raises(ValueError, match=message):
            read(text, time="t", time_format=form)


@pytest.mark.parametrize(("cell", "mark"), [(".", "."), ("***", "***"), ("-999.0", "-999"), (" n.a. ", "N.A.")])
def test_marks_of_missing_values(read, cell, mark):
    text = f"x,z\n1.5,1\n{cell},{cell}\n2.5,3\n"
    sequence = read(text, column="x", numeric=True, covariates=["z"], missing=["?", mark])
    np.testing.assert_array_equal([sequence.outcomes, sequence.covariates["z"]], [[1.5, np.nan, 2.5], [1, np.nan, 3]])
    if not cell[-1].isdigit():
        with pytest.raises(ValueError, match=r"line 3.*--missing"):
            read(text, column="x", numeric=True)


def test_a_state_remembers_its_format_and_marks(cli, tmp_path):
    rows = [f"{quarter},{'.' if n % 5 == 4 else n**2 / 7}\n" for n, quarter in enumerate(QUARTERS.strftime("%Y%q"))]
    for name, own in {"first": rows[:8], "second": rows[8:]}.items():
        (tmp_path / f"{name}.csv").write_text("t,x\n" + "".join(own))
    cli("predict", "first.csv", "--time", "t", "--time-format", "%Y%q", "--missing", ".", "--numbers", "--state", "s")
    facts = cli("predict", "second.csv", "--state", "s", "--json").json()
    assert (facts["rounds"], facts["gaps"], facts["upcoming"][0]["time"]) == (10, 0, "2022-01-01")


def test_points_between_thousands_are_numbers(read):
    text = "day;load\n" + "".join(f"{n};1.{100 + 7 * n}.000,50\n" for n in range(30))
    assert read(text, column="load", may_be_numeric=True).outcomes[1] == 1_107_000.5


def test_numbers_kept_as_text_in_a_workbook_are_refused_where_they_are_unclear(tmp_path):
    for name, values in {"text": ["2.231", "773"], "numbers": [2.231, 773]}.items():
        pd.DataFrame({"x": values}).to_excel(tmp_path / f"{name}.xlsx", index=False)
    assert read_sequence(tmp_path / "numbers.xlsx", numeric=True).outcomes.tolist() == [2.231, 773]
    with pytest.raises(ValueError, match="decimal mark or a thousands separator"):
        read_sequence(tmp_path / "text.xlsx", numeric=True)


def test_groups_that_differ_by_case_are_refused_unless_they_share_a_time(read):
    with pytest.raises(ValueError, match=r"'North' and 'north' \(at line 4"):
        read("g,t,x\nNorth,1,a\nSouth,1,a\nnorth,2,b\n", group="g", time="t")
    assert set(read("g,t,x\naB,1,a\nAb,1,a\n", group="g", time="t").groups) == {"aB", "Ab"}


def test_real_exports(data, cli):
    def run(name, *options, status=0):
        result = cli("predict", data / "exports" / name, *options, "--json", status=status)
        return result.err if status else (result.json()["upcoming"][0]["time"], result.json()["next"]["mean"])

    assert "'200013' at line 14" in run("eia-coal.csv", "--column", "Value", "--time", "YYYYMM", status=2)
    flu = "cdc-ILINet.csv", "--column", "% WEIGHTED ILI", "--time"
    assert "YEAR,MONTH" in run(*flu, "WEEK", "--consecutive", status=2)
    assert run(*flu, "YEAR,WEEK") == ("2019-09-16", pytest.approx(1.2, abs=0.1))
    assert run("noaa-co2_mm_mlo.csv", "--column", "average", "--time", "year,month")[0] == "2023-12-01"
    for name, column, mark, mean in [("fred-DGS10.csv", "DGS10", ".", 4.64), ("nasa-giss.csv", "J-D", "***", 0.9)]:
        assert "--missing" in run(name, "--column", column, status=2)
        assert run(name, "--column", column, "--missing", mark)[1] == pytest.approx(mean, abs=0.15)
    load = run("smard-daily.csv", "--column", "Gesamt (Netzlast) [MWh] Berechnete Auflösungen", "--time", "Datum von")
    assert load == ("2024-01-01", pytest.approx(1.2e6, rel=0.2))
