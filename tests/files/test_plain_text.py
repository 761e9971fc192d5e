import tracemalloc

import pytest

from hpregret.files import read_sequence, source


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "format", "outcomes", "groups"),
    [
        ("0110 \n\n", "characters", "0 1 1 0", None),
        ("Aa, a.\nA\n", "characters", "A a ,   a . \n A", None),
        ("sun\n\nrain \nNA\nsun\n\n", "lines", "sun ? rain ? sun", None),
        ("a b  NA\n\nb a\n", "words", "a b ? b a", "11133"),
        (">s one\nAc\nnG\n\n>t\nT\n", "FASTA", "A C ? G T", "sssst"),
    ],
)
def test_the_format_follows_from_the_text(read, spell, line_end, text, format, outcomes, groups):
    sequence = read(text.replace("\n", line_end), "data.txt")
    assert f" as {format}" in sequence.description
    assert spell(sequence) == outcomes
    assert (groups and list(groups)) == (None if sequence.groups is None else sequence.groups.tolist())


def test_a_given_format_decides(read, spell):
    assert read(" a\n\n", format="characters").outcomes.tolist() == [" ", "a", "\n"]
    assert read("light rain\nsun\n", format="lines").states == ("light rain", "sun")
    assert spell(read("a\nb\n", format="words")) == "a b"


def test_records_with_one_name_stay_apart(read):
    assert len(set(read(">s\nAC\n>s\nGT\n", "data.fa").groups)) == 2


def test_n_is_a_symbol_when_listed_or_in_a_protein(read, spell):
    assert spell(read(">s\nAN\n", "data.fa", states=["a", "n"])) == "a n"
    assert spell(read(">s\nMLNX\n", "data.fa")) == "M L N ?"


@pytest.mark.parametrize(
    ("letters", "name", "outcomes"),
    [
        ("ACGTRY--N*", "data.fasta", "A C G T ? ? ? ? ? ?"),
        ("ACIGNT", "data.fna", "A C ? G ? T"),
        ("ACGTN" * 8 + "I", "data.fasta", "A C G T ? " * 8 + "?"),
        ("MKNNGSTAYNNG", "data.faa", "M K N N G S T A Y N N G"),
        ("MLBZX*", "data.faa", "M L ? ? ? ?"),
    ],
)
def test_ambiguity_codes_are_missing_and_the_extension_decides(read, spell, letters, name, outcomes):
    assert spell(read(f">s\n{letters}\n", name)) == outcomes


def test_a_line_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "line.txt").open("wb") as file:
        file.write(b"a\nb\n")
        file.truncate(10**9)
    tracemalloc.start()
    with pytest.raises(ValueError, match="line of over 128 MiB"):
        read_sequence(tmp_path / "line.txt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**28


def test_the_limit_is_on_a_line_and_not_on_the_file(read, monkeypatch):
    monkeypatch.setattr(source, "MAX_LINE_BYTES", 10)
    monkeypatch.setattr(source, "_BLOCK_BYTES", 4)
    assert len(read("abababab\rababababab\n" * 3, format="lines").outcomes) == 6
    with pytest.raises(ValueError, match="line of over"):
        read("ab\nabababababa\n", format="lines")


@pytest.mark.parametrize(
    ("text", "name", "options", "message"),
    [
        (">s\nAC\nAU\n", "data.fa", {"states": list("ACGT")}, "'U' at line 3"),
        (">s\nMKNNGSTAYNNG\n", "data.fasta", {}, r"\.fna or \.faa"),
        ("ad > mail > shop\nad > shop\nmail\n", "data.txt", {}, "--separator '>'"),
        ("ad > shop\nad > mail\nad > shop\nad > shop\n", "data.txt", {}, "--separator '>'"),
        ("home page | cart | pay\nhome page | pay\n", "data.txt", {}, r"--separator '\|'"),
        ("ad>mail>shop\nad>shop\n", "data.txt", {}, "--separator '>'"),
        ("ACGT\n", "data.fa", {}, "Line 1.*not FASTA"),
        (">s\n", "data.fa", {}, "Every outcome"),
        ("0102", "data.txt", {"states": ["0", "1"]}, "line 1, character 4"),
        ("a b\nc a\n", "data.txt", {"states": ["a", "b"]}, "'c' at line 2"),
        ("\na\nc\n", "data.txt", {"states": ["a", "b"]}, "'c' at line 3"),
        ("light rain\nsun\n" * 3, "data.txt", {}, "--format lines.*--format words"),
        ("a, b, a, a\n", "data.txt", {}, "commas.*--separator"),
        ("01" * 30 + "\n0110\n", "data.txt", {}, "join them"),
        ("n,x\n1,a\n1,a\n", "data.txt", {}, "--column"),
        ("[1, 2]", "data.json", {}, "does not read"),
    ],
)
def test_a_mistake_is_named(read, text, name, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, name, **options)
