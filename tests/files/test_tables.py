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
    assert (sequence.fingerprints == read(CLEAN, column="sky").fingerprints).all()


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
    assert (sequence.fingerprints == read(CLEAN, column="sky").fingerprints).all()
    with pytest.raises(ValueError, match="damaged"):
        read(CLEAN, f"bad.{suffix}")


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ValueError, match=r"hpregret\[tables\]"):
        read(CLEAN, "data.xlsx")


def test_fingerprints_follow_the_whole_row_and_never_change(read):
    fingerprints = read("n,x\n1,a\n2,a\n1,a\n", column="x").fingerprints
    assert fingerprints.dtype == np.uint64
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]
    assert fingerprints[0] == read("x,n\na,1\n", column="x").fingerprints[0] == 5297848777614417419
    assert read("ab", "data.txt").fingerprints[0] == 3405396810240292928


def test_writing_needs_no_pandas_and_reading_no_jax():
    script = (
        "import sys, hpregret.files.writing; assert 'pandas' not in sys.modules;"
        "from hpregret.files import read_sequence; assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
