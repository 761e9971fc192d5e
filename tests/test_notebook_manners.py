import io
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from jupyter_client.manager import start_new_kernel
from matplotlib.figure import Figure

import hpregret as hp
from hpregret import progress
from models import poisson_autoregression

AWKWARD = ["<b>bold</b>", "$5$x^", "a\x1b[31m"]


@pytest.fixture(scope="module")
def runs():
    y = pd.Series(AWKWARD * 30, pd.date_range("2020", periods=90, tz="UTC")).mask(np.arange(90) == 80)
    counts = np.random.default_rng(0).poisson(20, 40)
    return {
        "labels": hp.predict(hp.universal(AWKWARD, 2), y),
        "binary": hp.predict(hp.Markov(AWKWARD[:2]), AWKWARD[:2] * 5),
        "many": hp.predict(hp.Markov(40), np.arange(200) % 40, hp.losses.Log()),
        "counts": hp.predict(poisson_autoregression.model, counts, engine=hp.SMC(64)),
    }


def test_tables_are_short_and_escape_labels(runs):
    run = runs["labels"]
    for shown in (run, run.next, run.family, hp.certify(run), run.most_probable_tree(), hp.Learner(run.family)):
        page = shown._repr_html_()
        assert "&lt;b&gt;bold" in page
        assert "<b>bold" not in page
        assert "\x1b" not in page + repr(shown)
    assert len(repr(hp.Markov(1000))) < 200


@pytest.mark.parametrize("name", ["labels", "binary", "many", "counts"])
@pytest.mark.parametrize("plot", ["forecasts", "losses", "certificate", "calibration", "health"])
def test_plots_of_a_run_draw_on_the_axes_given(runs, name, plot):
    axes = Figure().subplots()
    assert getattr(hp.plot, plot)(runs[name], ax=axes, **({"points": 3} if plot == "certificate" else {})) is axes
    assert all([axes.get_xlabel(), axes.get_ylabel()])
    axes.figure.savefig(io.BytesIO())


def test_plots_show_the_right_numbers(runs):
    run = runs["labels"]
    assert hp.plot.losses(run, Figure().subplots()).lines[0].get_ydata()[-1] == np.nansum(run.losses)
    assert hp.plot.certificate(run, Figure().subplots()).lines[0].get_ydata()[-1] == hp.certify(run).bound
    tree = hp.plot.tree(run, Figure().subplots())
    assert r"\$5\$x^" in [label.get_text() for label in tree.texts]
    tree.figure.savefig(io.BytesIO())

    study = hp.simulate(hp.Markov(2), 50, 100)
    axes = hp.plot.envelopes(study)
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    np.testing.assert_allclose(lines["realised 95% quantile"], study["regret"].quantile(0.95, "run"))
    assert any("vacuous" in label.get_text() for label in axes.get_legend().texts)


def work(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.progress("Outer", 4) as outer, progress.progress("Inner", 4) as inner:
        inner(2)
        outer(1)


def test_progress_in_a_terminal(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    work(monkeypatch)
    assert "25%, 0:00:00 left" in screen.getvalue()
    assert "Inner" not in screen.getvalue()


def test_progress_in_a_notebook(monkeypatch):
    pages = []
    handle = SimpleNamespace(update=lambda page, raw: pages.append(page))
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr("IPython.display.display", lambda page, **options: pages.append(page) or handle)
    work(monkeypatch)
    assert ['<progress value="0.250">' in page["text/html"] for page in pages] == [True, False]


def test_a_script_gets_no_progress(monkeypatch, capsys):
    work(monkeypatch)
    assert capsys.readouterr().err == ""


@pytest.mark.thorough
def test_a_kernel_shows_progress_and_survives_an_interruption():
    manager, client = start_new_kernel()

    def interrupt_at_the_bar(message):
        if message["msg_type"] == "display_data" and "<progress" in message["content"]["data"]["text/html"]:
            manager.interrupt_kernel()

    try:
        long = "import hpregret as hp, jax; hp.simulate(hp.Markov(2), horizon=10_000, runs=500_000, times=[10_000])"
        reply = client.execute_interactive(long, output_hook=interrupt_at_the_bar, timeout=120)
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        check = "assert hp.predict(hp.Markov(2, 0), [1, 1]).next.action == 1 and jax.numpy.ones(1).dtype == 'float32'"
        assert client.execute_interactive(check, timeout=120)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_plots_of_what_is_ahead_of_members_and_of_the_estimate():
    y = np.random.default_rng(0).random(400) < np.repeat([0.1, 0.9], 200)
    run = hp.predict(hp.adaptive(2, 2), y)
    (leaders,) = (ax := hp.plot.members(run)).lines
    assert "forgets" in ax.get_yticklabels()[leaders.get_ydata()[-1]].get_text()
    labels = hp.plot.certificate(run, assume=hp.Markov(2, 0), draws=10).get_legend_handles_labels()[1]
    assert {"Lemma 2's envelope, estimated", "estimated regret: 90% band"} <= set(labels)
    numbers = hp.predict(hp.Autoregression(0), pd.Series(y.cumsum(), pd.period_range("1990-01", periods=400, freq="M")))
    median = hp.plot.fan(numbers, steps=3).lines[-1]
    assert median.get_xdata()[-1] == np.datetime64("2023-07-01")
    np.testing.assert_allclose(median.get_ydata()[1:], numbers.ahead(3).quantiles(0.5))
    plt.close("all")
