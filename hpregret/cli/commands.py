"""The commands and their options. Each hands its arguments, by name, to the module that does the work."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import typer

from hpregret import __version__
from hpregret.cli import options
from hpregret.cli.cluster import with_other_processes
from hpregret.cli.machine import on_device, use_every_core

# Plain help and errors: rich takes longer to import than all the rest, and would read [red] as markup.
app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hpregret {__version__}")
        raise typer.Exit


@app.callback()
def hpregret(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Forecast a sequence, act on the forecast, and bound the regret against an oracle."""


@app.command()
def predict(
    file: options.File,
    format: options.Format = None,
    column: options.Column = None,
    group: options.Group = None,
    time: options.Time = None,
    time_format: options.TimeFormat = None,
    no_time: options.NoTime = False,
    consecutive: options.Consecutive = False,
    missing: options.Missing = None,
    separator: options.Separator = None,
    wide: options.Wide = None,
    end: options.End = None,
    states: options.States = None,
    edges: options.Edges = None,
    numbers: options.Numbers = False,
    steps: options.Steps = 1,
    level: options.Level = 0.9,
    quantiles: Annotated[
        str, typer.Option(metavar="P,P", help="For numbers: the quantiles to give.")
    ] = "0.05,0.5,0.95",
    model: options.Model = None,
    order: options.Order = None,
    concentration: options.Concentration = None,
    hidden: options.Hidden = None,
    memory: options.Memory = None,
    discount: options.Discount = None,
    given: options.Given = None,
    covariates: options.Covariates = None,
    engine: options.Engine = None,
    loss: options.Loss = None,
    delta: options.Delta = 0.05,
    seed: options.Seed = 0,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Carry on from this file, which keeps the rows and options.")
    ] = None,
    overlap: Annotated[
        str | None,
        typer.Option(
            metavar="new|skip|replace",
            help="With --state: whether rows that look old are new, are to be skipped, or correct the past.",
        ),
    ] = None,
    device: options.Device = None,
    next: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write the next forecasts of every group.")
    ] = None,
    out: options.Out = None,
    plot: options.Plot = None,
    show: options.Show = None,
    orders: options.Orders = False,
    json: options.Json = False,
) -> None:
    """Forecast the next values of each sequence in a file, with guarantees from its data.

    The default model is adaptive, which needs no order and follows change; with another engine than exact it is markov.
    """
    arguments = SimpleNamespace(**locals())
    with on_device(device):
        from hpregret.cli import predicting

        predicting.predict_file(arguments)


@app.command()
def backtest(
    file: options.File,
    steps: options.Steps = 1,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME|N",
            help="The first outcome to score: its time or year, its position from 0, or -N for each group's last N.",
        ),
    ] = None,
    every: Annotated[int, typer.Option(metavar="K", help="The distance between cutoffs.")] = 1,
    level: options.Level = 0.9,
    period: Annotated[
        int | None,
        typer.Option(metavar="P", help="The season of the seasonal naive rule. Default: found from the file."),
    ] = None,
    format: options.Format = None,
    column: options.Column = None,
    group: options.Group = None,
    time: options.Time = None,
    time_format: options.TimeFormat = None,
    no_time: options.NoTime = False,
    consecutive: options.Consecutive = False,
    missing: options.Missing = None,
    separator: options.Separator = None,
    wide: options.Wide = None,
    end: options.End = None,
    states: options.States = None,
    edges: options.Edges = None,
    numbers: options.Numbers = False,
    model: options.Model = None,
    order: options.Order = None,
    concentration: options.Concentration = None,
    hidden: options.Hidden = None,
    memory: options.Memory = None,
    discount: options.Discount = None,
    given: options.Given = None,
    covariates: options.Covariates = None,
    engine: options.Engine = None,
    loss: options.Loss = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    out: options.Out = None,
    plot: options.Plot = None,
    show: options.Show = None,
    json: options.Json = False,
) -> None:
    """Forecast from every cutoff in a file, and score each step ahead beside naive rules.

    A cutoff is the last round that a forecast has seen. The file and the model are chosen as in predict.
    """
    arguments = SimpleNamespace(**locals(), state=None)
    with on_device(device):
        from hpregret.cli import backtesting

        backtesting.backtest_file(arguments)


@app.command()
def score(
    file: options.File,
    column: options.Column = None,
    probability: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of two states, the column with the chance of the later one.")
    ] = None,
    group: options.Group = None,
    time: options.Time = None,
    time_format: options.TimeFormat = None,
    no_time: options.NoTime = False,
    consecutive: options.Consecutive = False,
    missing: options.Missing = None,
    states: options.States = None,
    order: Annotated[int, typer.Option(metavar="M", help="Certify against chains up to this order.")] = 2,
    loss: options.Loss = None,
    delta: options.Delta = 0.05,
    out: options.Out = None,
    plot: options.Plot = None,
    orders: options.Orders = False,
    json: options.Json = False,
) -> None:
    """Score and certify forecasts that another tool made.

    The table has a column of outcomes, and a column of probabilities for each label, headed p(LABEL).
    With two states, one column is enough: name it with --probability.
    """
    arguments = SimpleNamespace(**locals())
    from hpregret.cli import predicting

    predicting.score_file(arguments)


@app.command()
def simulate(
    horizon: Annotated[int, typer.Option(metavar="T", help="Rounds in each run.")] = 1000,
    runs: Annotated[int, typer.Option(metavar="N", help="Runs, each with a truth of its own.")] = 4000,
    states: options.StatesOrCount = None,
    model: options.Model = None,
    order: options.Order = None,
    concentration: options.Concentration = None,
    hidden: options.Hidden = None,
    memory: options.Memory = None,
    truth: Annotated[str | None, typer.Option(metavar="NAME", help="Draw the truths from another model.")] = None,
    truth_order: Annotated[int | None, typer.Option(metavar="M", help="The truths' order, if it differs.")] = None,
    engine: options.Engine = None,
    loss: options.Loss = None,
    delta: options.Delta = 0.05,
    seed: options.Seed = 0,
    device: options.Device = None,
    out: options.Out = None,
    plot: options.Plot = None,
    json: options.Json = False,
) -> None:
    """Compare realised regret with its envelopes.

    With no options this is the paper's experiment: two states, order 3, a uniform prior and a start of zeros.
    """
    arguments = SimpleNamespace(**locals())
    use_every_core()
    with on_device(device):
        from hpregret.cli import studying

        studying.simulate(arguments)


@app.command()
def plan(
    regret: Annotated[float, typer.Option(metavar="X", help="The average regret a round to get below.")],
    states: options.StatesOrCount = None,
    model: options.Model = None,
    order: options.Order = None,
    concentration: options.Concentration = None,
    loss: options.Loss = None,
    delta: options.Delta = 0.05,
    json: options.Json = False,
) -> None:
    """Say how many rounds are enough, in the worst case.

    The model's defaults are those of simulate.
    """
    arguments = SimpleNamespace(**locals())
    from hpregret.cli import studying

    studying.plan(arguments)


@app.command()
def sweep(
    file: Annotated[Path, typer.Argument(metavar="SWEEP.toml", help="The grid of studies.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the studies go, one .nc file each.")],
    device: options.Device = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Share the work among the tasks of a Slurm or MPI job.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 listens, if no scheduler says.")
    ] = None,
    processes: Annotated[int | None, typer.Option(metavar="N", help="With --coordinator: how many there are.")] = None,
    process_id: Annotated[int | None, typer.Option(metavar="I", help="With --coordinator: this one, from 0.")] = None,
) -> None:
    """Run a grid of studies. Started again, it carries on where it stopped."""
    use_every_core()
    is_shared = distributed or (coordinator, processes, process_id) != (None, None, None)
    with with_other_processes(coordinator, processes, process_id) if is_shared else nullcontext(), on_device(device):
        from hpregret.cli import studying

        studying.sweep(file, out)
