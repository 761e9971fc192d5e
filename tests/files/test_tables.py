import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from hpregret.files import read_sequence

CLEAN = "date,sky,wind\n2020-01-13,sun,1.5\n2020-01-14,rain,2\n2020-01-15,,0.25\n2020-01-16,sun,3\n"
RESAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "declared separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",sun,", ', "sun" ,'),
    "header in capitals": CLEAN.replace("date,sky,wind", "Date, SKY ,Wind"),
    "title": "Sky, as seen\n\n" + CLEAN,
    "empty rows": CLEAN.replace("2\n", "2\n\n,,\n") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("2\n", "2\ndate,sky,wind\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "other spellings": CLEAN.replace("2020-01-13", "2020/1/13").replace(",2\n", ",2.0\n").replace(",,", ",NA,"),
}


@pytest.mark.parametrize("text", RESAVED.values(), ids=RESAVED)
def test_a_resaved_table_reads_like_the_clean_one(read, spell, text):
    sequence = read(text, column="sky", covariates=["wind"])
    assert spell(sequence) == "sun rain ? sun"
    assert sequence.covariates["wind"].tolist() == [1.5, 2, 0.25, 3]
    assert sequence.outcomes.index[0] == pd.Timestamp("2020-01-13")
    assert sequence.unit == "day"
    assert (sequence.frame["fingerprint"] == read(CLEAN, column="sky").frame["fingerprint"]).all()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {}, "'date', 'sky', 'wind'.*--column"),
        (CLEAN, {"column": "cloud"}, "no column 'cloud'.*'sky'"),
        (CLEAN, {"column": "rain"}, "no column 'rain'"),
        ("sky\nsun\nrain\nsun\n", {"column": "rain"}, "no column 'rain'"),
        (CLEAN, {"column": "sky", "covariates": ["sky"]}, "holds the outcomes"),
        (CLEAN, {"column": "sky", "format": "words"}, "--format table"),
        (CLEAN, {"format": "json"}, "--format takes"),
        (CLEAN.replace("0.25", "0,25"), {"column": "sky"}, "line 4.*decimal comma"),
        (CLEAN.replace("rain", '"rain'), {"column": "sky"}, "line 3.*quote"),
        ('n,x\n1,a\n2,"\n3,"\n', {"column": "x"}, "line 3.*quote"),
        (CLEAN + "Total,,6.75\n", {"column": "sky"}, "line 6.*total"),
        (CLEAN + "Source: me\n", {"column": "sky"}, "line 6.*note"),
        (CLEAN.replace("wind\n", "wind\nday,,m/s\n"), {"column": "sky"}, "line 2.*units"),
        ("x,x\na,b\n", {"column": "x"}, "2 columns named"),
        ("x\n1,5\n2,5\n", {}, "decimal comma"),
        ("a\nb\na\n", {}, "--format lines"),
        ("My diary\n\nsky\nsun\nsun\n", {}, "title"),
        ("x\na\n\nb\n\na\n\nb\n", {}, "Every second line"),
        ("x\nNA\nnull\n", {}, "Every outcome"),
        ("g,x\n1,a\n,b\n", {"group": "g"}, "group is empty at line 3"),
        ("x\n", {}, "no rows"),
        ("", {}, "empty"),
        (CLEAN.encode("utf-16"), {}, "UTF-8"),
    ],
)
def test_a_mistake_is_named(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"Cannot read .*gone\.csv"):
        read_sequence(str(tmp_path / "gone.csv"))


def test_an_empty_line_between_the_values_of_one_column_is_missing(read, spell):
    assert spell(read("x\na\n\nb\na\n\n\n")) == "a ? b a"


def test_a_named_column_is_found_below_a_title(read, spell):
    assert spell(read("My diary\nsky\nsun\nrain\n", column="sky")) == "sun rain"


def test_a_short_row_ends_in_missing_cells(read, spell):
    assert spell(read("n,x\n1,a\n2\n3,b\n", column="x")) == "a ? b"


def test_groups_keep_their_order_and_leave_one_column_to_choose(read, spell):
    sequence = read("who,x\n1.1,a\n1.10,b\nNA,a\n1.1,b\n", group="who")
    assert sequence.groups.tolist() == ["1.1", "1.10", "NA", "1.1"]
    assert (spell(sequence), sequence.outcomes.name) == ("a b a b", "x")


def test_standard_input(monkeypatch, spell):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    sequence = read_sequence("-", column="sky")
    assert spell(sequence) == "sun rain ? sun"
    assert "standard input" in sequence.description


@pytest.mark.parametrize(("suffix", "library"), [("xlsx", "openpyxl"), ("parquet", "pyarrow")])
def test_binary_tables(tmp_path, read, spell, suffix, library):
    pytest.importorskip(library)
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["date"], index_col="date")
    path = tmp_path / f"good.{suffix}"
    (frame.to_excel if suffix == "xlsx" else frame.to_parquet)(path)
    sequence = read_sequence(str(path), column="sky", time="date")
    assert spell(sequence) == "sun rain ? sun"
    assert (sequence.frame["fingerprint"] == read(CLEAN, column="sky").frame["fingerprint"]).all()
    with pytest.raises(ValueError, match="damaged"):
        read(CLEAN, f"bad.{suffix}")


@pytest.mark.parametrize(
    ("text", "name", "labels"),
    [
        ('n\tx\n1\ta\n2\t"\n3\t"\n4\ta\n', "data.tsv", ["a", '"', '"', "a"]),
        ('note\tx\n"\ta\nfine\tb\n"\ta\n', "data.tsv", ["a", "b", "a"]),
        ('note\tx\n"big\ta\n12"\tb\n"so"\t"a"\n', "data.tsv", ["a", "b", "a"]),
        ('x\na\n"\n"\n', "data.tsv", ["a", '"', '"']),
        ('note\tx\n"two\nlines"\ta\n\tb\n', "data.tsv", ["a", "b"]),
        ('n,x\n1,"said ""hi"" , left"\n2, "b" \n', "data.csv", ['said "hi" , left', "b"]),
        ('n,x\n1,"a, ""b"" ,c"\n2,"two\nlines, here"\n', "data.csv", ['a, "b" ,c', "two\nlines, here"]),
    ],
)
def test_quotes_lose_no_row_and_change_no_cell(read, text, name, labels):
    assert read(text, name, column="x").outcomes.tolist() == labels


def workbook(path, rows, hidden_rows=None):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in hidden_rows or ():
        book.active.append(row)
    sheet = book.create_sheet("shown")
    book.worksheets[0].sheet_state, book.active = "hidden", 1
    for row in rows:
        sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("column", [None, "x"])
def test_the_visible_sheet_is_read(tmp_path, spell, column):
    path = workbook(tmp_path / "a.xlsx", [["x"], ["a"], ["#N/A"], ["b"]], hidden_rows=[["x"], ["old"], ["old"]])
    assert spell(read_sequence(path, column=column)) == "a ? b"


@pytest.mark.parametrize("cell", ["#DIV/0!", "#REF!", "=1+1"])
def test_a_failed_formula_is_refused_only_in_a_column_that_is_read(tmp_path, spell, cell):
    path = workbook(tmp_path / "a.xlsx", [["x", "y"], ["a", 1], ["b", cell], ["a", 0]])
    assert spell(read_sequence(path, column="x")) == "a b a"
    for options in ({"column": "y"}, {"column": "y", "edges": [0]}, {"column": "x", "group": "y"}):
        with pytest.raises(ValueError, match=r"row 3.*formula"):
            read_sequence(path, **options)


def test_large_integers_in_parquet_stay_apart(tmp_path, spell):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"x": [2**53, None, 2**53 + 1]}), tmp_path / "a.parquet")
    assert spell(read_sequence(tmp_path / "a.parquet")) == f"{2**53} ? {2**53 + 1}"


DAYS = pd.date_range("2020-01-01", periods=4)


@pytest.mark.parametrize(
    "index", [DAYS, DAYS.date, DAYS.astype(str), *(pd.period_range("2020", periods=4, freq=freq) for freq in "DWMQY")]
)
def test_a_parquet_index_of_dates_shows_the_order(tmp_path, spell, index):
    pytest.importorskip("pyarrow")
    frame, path = pd.DataFrame({"x": list("abbb")}, index=index), tmp_path / "a.parquet"
    frame.to_parquet(path)
    assert (spell(read_sequence(path)), len(read_sequence(path).times)) == ("a b b b", 4)
    frame[::-1].to_parquet(path)
    with pytest.raises(ValueError, match="newest first"):
        read_sequence(path)
    assert spell(read_sequence(path, time="index")) == "a b b b"


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ValueError, match=r"hpregret\[tables\]"):
        read(CLEAN, "data.xlsx")


def test_fingerprints_follow_the_whole_row_and_never_change(read):
    fingerprints = read("n,x\n1,a\n2,a\n1,a\n", column="x").frame["fingerprint"]
    assert fingerprints.dtype == np.uint64
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]
    assert fingerprints[0] == read("x,n\na,1\n", column="x").frame["fingerprint"][0] == 5297848777614417419
    assert read("ab", "data.txt").frame["fingerprint"][0] == 3405396810240292928


def test_reading_needs_no_jax():
    script = "import sys; from hpregret.files import read_sequence; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
