import pandas as pd
import pytest

from hpregret.files import check_output, whole_file, write_csv


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def interrupt():
        with whole_file(path) as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt()
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_what_a_killed_writer_left_is_cleared_and_a_neighbours_is_not(tmp_path):
    paths = [tmp_path / f"{'long [name]' * 5}.{suffix}" for suffix in ("csv", "nc")]
    writers = [whole_file(path) for path in paths]
    ours, theirs = (writer.__enter__() for writer in writers)
    with whole_file(paths[0]) as partial:
        partial.write_text("whole")
    assert (ours.exists(), theirs.exists()) == (False, True)


def test_modes_and_links_are_kept(tmp_path):
    ordinary, real, link = (tmp_path / name for name in ("ordinary", "real", "link"))
    ordinary.touch()
    link.symlink_to(real)
    with whole_file(link) as partial:
        partial.write_text("first")
    assert real.stat().st_mode == ordinary.stat().st_mode
    real.chmod(0o640)
    with whole_file(link) as partial:
        partial.write_text("second")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "second", 0o640)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone/out.csv", "does not exist"),
        (".", "is a folder"),
        ("out.txt", r"\.csv or \.nc"),
        ("in.csv", "replace the input"),
        ("soft.csv", "replace the input"),
        ("hard.csv", "replace the input"),
    ],
)
def test_a_bad_output_is_refused(tmp_path, name, message):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    check_output(tmp_path / "new.CSV", ["-", source], {".csv", ".nc"})
    with pytest.raises(ValueError, match=message):
        check_output(tmp_path / name, ["-", source], {".csv", ".nc"})


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"=a": pd.Categorical(["=1+1", "-1", None]), "b": ["+x", "-x", "@x"], "c": -0.5})
    write_csv(frame.rename_axis("round"), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["round,'=a,b,c", "0,'=1+1,'+x,-0.5", "1,-1,'-x,-0.5", "2,,'@x,-0.5"]
    assert frame["b"][0] == "+x"
