import numpy as np
import pytest

from hpregret.files import parse_edges, parse_states, read_sequence


def column(*cells):
    return "\n".join(["x", *map(str, cells)]) + "\n"


@pytest.mark.parametrize(
    ("cells", "states"),
    [
        (["10", "2", "1.0", " 1", "-1", "1e+00", "b"], ("-1", "1", "2", "10", "b")),
        (["01", "1", "2E5"], ("01", "1", "2E5")),
        (["caf\u00e9", "cafe\u0301", "ｔｅａ", "tea"], ("caf\u00e9", "tea")),
        (["None", "NA", "n/a", "nan", "NULL", "?"], ("?", "None")),
        (["/bin/bash", "bash"], ("/bin/bash", "bash")),
        (["0.5", "250.10", "1.00", "1"], ("0.5", "1", "250.10")),
        (["a", "#N/A", "b"], ("a", "b")),
    ],
)
def test_states_found(read, cells, states):
    sequence = read(column(*cells))
    assert sequence.states == tuple(sequence.outcomes.cat.categories) == states


def test_given_states_keep_their_order_and_settle_case_and_missing_words(read, spell):
    text = column("sun", "Sun", "NA", "null")
    merged = read(text, states=["sun", "fog", "NA"])
    assert (merged.states, spell(merged)) == (("sun", "fog", "NA"), "sun sun NA ?")
    assert spell(read(text, states=["sun", "Sun"])) == "sun Sun ? ?"


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["sun", "Sun"], {}, "'sun' and 'Sun'.*line 3"),
        (["250.1", "401", "250.10"], {}, "'250.1' and '250.10'.*line 4.*--states"),
        (["250.0", "401", "250.00"], {}, "'250.0' and '250.00'"),
        (["a", "#DIV/0!"], {}, "line 3.*formula"),
        (["ad > mail > shop", "ad > shop", "ad"], {}, "line 2.*--separator '>'"),
        (["ad->mail->shop", "ad->shop"], {}, "--separator '->'"),
        (["a", '"b\nb"', "c"], {"states": ["a", "b\nb"]}, "'c' at line 5"),
        ([f"id{n}" for n in range(10)], {}, "ids.*--column.*--edges.*--states"),
        ([n / 7 for n in range(20)] * 10, {}, "real numbers.*--column.*--edges.*--states"),
        (list(range(1025)) * 3, {}, "1,025.*1,024"),
        (["1", "two", "three"], {"numeric": True, "column": "x"}, "'two' at line 3"),
        (["1", "inf"], {"edges": [0]}, "'inf' at line 3"),
        (['"1,200"', "900"], {"numeric": True}, "'1,200' at line 2.*thousands"),
        (["1", "2"], {"edges": [0], "states": ["low"]}, "2 bins"),
    ],
)
def test_a_mistake_is_named(read, cells, options, message):
    with pytest.raises(ValueError, match=message):
        read(column(*cells), **options)


@pytest.mark.parametrize("codes", [("250.1", "250.10"), ("250.0", "250.00")])
def test_listed_codes_stay_apart_or_merge(read, spell, codes):
    assert spell(read(column(*codes), states=codes)) == " ".join(codes)
    assert read(column(*codes), states=codes[:1]).outcomes.cat.codes.tolist() == [0, 0]


def test_listed_ids_are_states(read):
    ids = [f"id{n}" for n in range(10)]
    assert read(column(*ids), states=ids).states == tuple(ids)


def test_bins_are_closed_on_the_right(read, spell):
    text = column(0, 0.1, 5, "NA", -3)
    sequence = read(text, edges=[0, 5])
    assert sequence.states == ("<=0", "(0, 5]", ">5")
    assert sequence.outcomes.cat.codes.tolist() == [0, 1, 1, -1, 0]
    assert spell(read(text, edges=[0], states=["dry", "wet"])) == "dry wet wet ? dry"


def test_numbers(read):
    sequence = read(column(1, "", "−2.5", "1e3"), numeric=True)
    assert sequence.states is None
    np.testing.assert_array_equal(sequence.outcomes, [1, np.nan, -2.5, 1000])


def test_options():
    assert parse_states('a, 1.0, "b, c"," ",NA') == ("a", "1", "b, c", " ", "NA")
    assert parse_edges("-1, 0,2.5") == (-1, 0, 2.5)


@pytest.mark.parametrize("text", ["", "a,,b", "1,1.0", '"a'])
def test_bad_states(text):
    with pytest.raises(ValueError, match="--states"):
        parse_states(text)


@pytest.mark.parametrize("text", ["", "5,0", "1,1", "a", "nan", "1e999"])
def test_bad_edges(text):
    with pytest.raises(ValueError, match="--edges"):
        parse_edges(text)


QUANTITIES = {
    "sales": lambda rng, n: rng.poisson(100, n),
    "skewed": lambda rng, n: rng.lognormal(4, 0.6, n).astype(int),
    "in tens": lambda rng, n: 10 * rng.normal(0, 12, n).round().astype(int),
    "closed on Sundays": lambda rng, n: rng.poisson(80, n) * (np.arange(n) % 7 > 0),
    "with a typo": lambda rng, n: np.append(rng.poisson(80, n), 10**9),
    "of many shops": lambda rng, n: rng.normal(200 + 10 * (np.arange(n) % 50), 15).astype(int),
    "waits": lambda rng, n: rng.geometric(0.04, n),
}
CODES = {
    "even": lambda rng, n: rng.integers(50, size=n),
    "uneven": lambda rng, n: rng.choice(50, n, p=rng.dirichlet(np.ones(50))),
    "far apart": lambda rng, n: rng.choice(rng.integers(10**5, size=50), n),
    "by rank": lambda rng, n: rng.choice(50, n, p=(p := 1 / np.arange(1, 51)) / p.sum()),
    "hours": lambda rng, n: np.arange(n) % 24,
    "stars": lambda rng, n: rng.binomial(5, 0.7, n),
    "with zeros in front": lambda rng, n: [f"{x:04}" for x in rng.poisson(100, n)],
}


@pytest.mark.parametrize("kind", [*QUANTITIES, *CODES])
@pytest.mark.parametrize("rounds", [300, 20_000])
def test_long_columns_of_whole_numbers_are_told_from_codes(tmp_path, kind, rounds):
    for seed in range(5):
        values = (QUANTITIES | CODES)[kind](np.random.default_rng(seed), rounds)
        (path := tmp_path / "column.csv").write_text(column(*values))
        assert (read_sequence(path, may_be_numeric=True).states is None) == (kind in QUANTITIES)


@pytest.mark.parametrize(("separator", "mark"), [",.", ".,", " .", " ,", "\xa0,", "\u202f,", "'.", "’."])
def test_thousands_separators_are_read_where_the_column_shows_what_they_are(tmp_path, separator, mark):
    values = [1234.5, -1234567.125, 900.25, 1200, 0.125, 7]
    cells = [f"{x:,}".translate({ord(","): separator, ord("."): mark}) for x in values]
    (path := tmp_path / "column.csv").write_text(column(*(f'"{cell}"' for cell in [*cells, "NA"])), "utf-8")
    np.testing.assert_array_equal(read_sequence(path, numeric=True).outcomes, [*values, np.nan])


@pytest.mark.parametrize("cells", [("1,234.5", "1.234,5"), ("1,234.5", "12,5"), ("1 2345", "7"), ("0,123.5", "7")])
def test_a_column_of_mixed_or_misplaced_separators_is_refused(tmp_path, cells):
    (path := tmp_path / "column.csv").write_text(column(*(f'"{cell}"' for cell in cells)))
    with pytest.raises(ValueError, match="is not a number"):
        read_sequence(path, numeric=True)
