"""Sequences that are kept in one cell, one line or one row."""

import numpy as np
import pytest

PATHS = ["ad > mail > shop", "web site", "ad >  > shop"]


@pytest.mark.parametrize(
    ("text", "name", "options", "groups"),
    [
        ("\n".join(PATHS), "a.txt", {"separator": ">"}, "1112333"),
        ("\n\n".join(PATHS) + " >\n", "a.txt", {"separator": ">"}, "1113555"),
        ("\n".join(PATHS).replace(">", ","), "a.txt", {"separator": ","}, "1112333"),
        ("\n".join(["path", *PATHS]), "a.csv", {"separator": ">"}, "1112333"),
        ("\n".join(["path", *PATHS]).replace(">", "|"), "a.csv", {"separator": "|"}, "1112333"),
        ("\n".join(["path", *PATHS]).replace(">", ","), "a.csv", {"separator": ","}, "1112333"),
        ("id,path\nu,{}\nv,{}\nx,\nw,{}".format(*PATHS), "a.csv", {"separator": " > ", "group": "id"}, "uuuvwww"),
        ("t,path\n2,{1}\n1,{0}\n9,{2}".format(*PATHS), "a.csv", {"separator": ">", "time": "t"}, "2221333"),
        (
            "id,a,b,c,z\nu,ad,mail,shop,9\nv,,web site,,9\nw,ad,,shop,9",
            "a.csv",
            {"wide": "A:c", "group": "id"},
            "uuuvwww",
        ),
        ("c,b:1,a:1\nshop,mail,ad\nNA,NA,web site\nshop,,ad", "a.csv", {"wide": "a:1:c"}, "1112333"),
    ],
)
def test_each_is_a_sequence_of_its_own(read, spell, text, name, options, groups):
    sequence = read(text, name, **options)
    assert (spell(sequence), "".join(sequence.groups)) == ("ad mail shop web site ad ? shop", groups)


def test_two_paths_of_one_person_are_not_joined(read):
    assert read("id,path\nu,a>b\nu,b>a\n", separator=">", group="id").groups.tolist() == ["u", "u", "u (2)", "u (2)"]


def test_months_in_the_header_date_the_rounds(read):
    text = "id,Nov-23,Dec-23,Jan-24\nu,a,b,a\nv,b,b,\n"
    sequence = read(text, wide="Nov-23:Jan-24", group="id")
    assert (sequence.unit, sequence.times[-1]) == ("month", np.datetime64("2024-01-01"))
    with pytest.raises(ValueError, match=r"newest first.*--wide"):
        read(text, wide="Jan-24:Nov-23")


@pytest.mark.parametrize(
    ("text", "name", "options"),
    [
        ("a>b\nb>left\n", "a.txt", {"separator": ">"}),
        ("a b\nb\n", "a.txt", {"format": "words"}),
        ("m1,m2\na,b\nb,\n", "a.csv", {"wide": "m1:m2"}),
        ("g,t,x\nu,1,a\nu,2,b\nv,5,b\n", "a.csv", {"group": "g", "time": "t"}),
    ],
)
def test_an_end_closes_every_sequence_once(read, spell, text, name, options):
    sequence = read(text, name, end="left", **options)
    assert (spell(sequence), sequence.states, sequence.gaps) == ("a b left b left", ("a", "b", "left"), 0)
    assert len(set(sequence.groups[:3])) == len(set(sequence.groups[3:])) == 1


def test_a_wrong_label_is_placed_by_row_and_column(read):
    with pytest.raises(ValueError, match=r"'c' at line 3 of .*, column 'm2'"):
        read("m1,m2\na,b\nb,c\n", wide="m1:m2", states=["a", "b"])
