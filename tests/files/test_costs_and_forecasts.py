import numpy as np
import pandas as pd
import pytest

from hpregret.files import read_costs, read_forecasts, write_csv


@pytest.mark.parametrize(
    "text",
    [
        "action,sun,rain\ngo,0,2.5\nstay,1,-1\n",
        ",RAIN,fog,Sun\ngo,2.5,9,0\nstay,-1,9,1\n",
        "sun,rain\ngo,0,2.5\nstay,1,-1\n",
        "Costs\r\n\r\n;sun;rain\r\ngo;0;2,5\r\nstay;1;-1\r\n",
    ],
)
def test_costs_are_matched_by_label(save, text):
    costs, actions = read_costs(save(text), ["rain", "sun"])
    assert (costs.tolist(), actions) == ([[2.5, 0], [-1, 1]], ("go", "stay"))


def test_costs_with_numbers_for_labels(save):
    costs, actions = read_costs(save(",1.0,0\n0,1,0\n1,0,1\n"), ["0", "1"])
    assert (costs.tolist(), actions) == ([[0, 1], [1, 0]], ("0", "1"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action,sun\ngo,0\n", "'rain'"),
        ("sun,rain\n0,1\n1,0\n", "action names"),
        ("action,sun,rain\ngo,0,\nstay,1,1\n", "'rain' is missing at line 2"),
        ("action,sun,rain\ngo,0,high\n", "'high' at line 2"),
        ("action,sun,rain\ngo,0,1\ngo,1,0\n", "line 3.*name of its own"),
    ],
)
def test_a_mistake_in_costs_is_named(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_costs(save(text), ["rain", "sun"])


def test_written_forecasts_read_back(tmp_path):
    states = ("=1+1", "-1", "-", " ", "\n", ",", '"', "'", "a", "A", "NA", "(0, 5]", "<=0")
    probabilities = np.random.default_rng(0).dirichlet(np.ones(len(states)), len(states) + 1)
    probabilities[0] = np.nan
    frame = pd.DataFrame(probabilities, columns=[f"p({state})" for state in states])
    frame.insert(0, "outcome", [*states, None])
    write_csv(frame.assign(action=[None, *states], loss=1.0, log_score=-0.5), tmp_path / "run.csv")
    sequence, read_back = read_forecasts(tmp_path / "run.csv", column=None)
    assert sequence.states == states
    assert sequence.outcomes.cat.codes.tolist() == [*range(len(states)), -1]
    np.testing.assert_array_equal(read_back, probabilities)


def test_bare_labels_follow_their_rows_through_sorting_and_gaps(save, spell):
    path = save("t,y,sun,rain\n4,sun,0.9,0.1\n1,rain,,\n2,sun,0.5,0.5\n")
    sequence, probabilities = read_forecasts(path, column="y", time="t")
    assert (sequence.states, spell(sequence)) == (("rain", "sun"), "rain sun ? sun")
    np.testing.assert_array_equal(probabilities, [[np.nan] * 2, [0.5, 0.5], [np.nan] * 2, [0.1, 0.9]])


@pytest.mark.parametrize(
    ("header", "states", "first"),
    [("p", None, [0.2, 0.8]), ("p", ["wet", "dry"], [0.2, 0.8]), ("p(dry)", None, [0.8, 0.2])],
)
def test_one_column_holds_the_chance_of_the_later_state(save, header, states, first):
    path = save(f"y,{header}\nwet,0.8\ndry,\n")
    _, probabilities = read_forecasts(path, column="y", probability=header, states=states)
    np.testing.assert_allclose(probabilities, [first, [np.nan] * 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,0.1\na,0.2", "--states"), ("a,0\nb,0\nc,1", "two states"), ("a,20\nb,70", "line 2.*0 and 1")],
)
def test_a_mistake_with_one_column_is_named(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_forecasts(save(f"y,p\n{text}\n"), column="y", probability="p")


def test_rounded_probabilities_are_rescaled(save):
    _, probabilities = read_forecasts(save("y,p(a),p(b),p(c)\na,0.33,0.33,0.33\n"), column="y")
    np.testing.assert_allclose(probabilities, [[1 / 3] * 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y,a\na,1\nb,1\n", "no column of probabilities for the outcome 'b'"),
        ("y,p(a),p(b)\nc,0.5,0.5\n", "'c' at line 2"),
        ("y,a,b\na,0.5,0.5\nb,1,\n", "line 3.*partly missing"),
        ("y,a,b\na,60,40\nb,1,0\n", "line 2.*between 0 and 1"),
        ("y,a,b,c\na,0.2,0.3,0.5\nb,0.2,0.3,0.5\n", "line 2.*add up to 1.*--states"),
    ],
)
def test_a_mistake_in_forecasts_is_named(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_forecasts(save(text), column="y")
