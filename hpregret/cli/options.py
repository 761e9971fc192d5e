"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

File = Annotated[str, Argument(metavar="FILE", help="The data, or - for standard input.")]
Format = Annotated[str | None, Option(metavar="NAME", help="table, fasta, lines, words or characters.")]
Column = Annotated[str | None, Option(metavar="NAME", help="The column of outcomes.")]
Group = Annotated[str | None, Option(metavar="NAME", help="A column of ids, one for each separate sequence.")]
Time = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The column of times, or a date's columns as YEAR,MONTH. Default: the one column of dates."
    ),
]
TimeFormat = Annotated[
    str | None,
    Option(metavar="CODES", help="How times are written: strftime's codes and %q, or number, or spreadsheet."),
]
NoTime = Annotated[bool, Option("--no-time", help="Take the rows in the file's order, whatever dates it has.")]
Consecutive = Annotated[bool, Option("--consecutive", help="Make no gaps where the times skip, as on trading days.")]
Missing = Annotated[str | None, Option(metavar="MARK,MARK", help="Further marks of a missing value, such as -999.")]
States = Annotated[str | None, Option(metavar="A,B,C", help="The labels, in order. Default: those found, sorted.")]
StatesOrCount = Annotated[str | None, Option(metavar="N|A,B,C", help="A number of states, or labels. Default: 2.")]
Edges = Annotated[str | None, Option(metavar="0,5", help="Cut numbers into ranges, each closed on the right.")]
Numbers = Annotated[bool, Option("--numbers", help="Forecast the outcomes as numbers, even if they often repeat.")]
Separator = Annotated[
    str | None, Option(metavar="TEXT", help="Each cell or line is a whole sequence, split at this text.")
]
Wide = Annotated[str | None, Option(metavar="FIRST:LAST", help="Each row is a whole sequence, in these columns.")]
End = Annotated[str | None, Option(metavar="LABEL", help="Close every sequence with this label.")]

Steps = Annotated[int, Option(metavar="H", help="How many rounds ahead to forecast.")]
Level = Annotated[float, Option(metavar="P", help="The share of outcomes that calibrated intervals and sets hold.")]
Model = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="adaptive, universal, context-tree, markov, hidden-markov, autoregression or FILE.py:FUNCTION.",
    ),
]
Order = Annotated[int | None, Option(metavar="M", help="The order of a chain or an autoregression, or a tree's depth.")]
Discount = Annotated[float | None, Option(metavar="G", help="Below 1, the past fades by this much at each step.")]
Given = Annotated[str | None, Option(metavar="NAME", help="A column of labels known in advance, such as the month.")]
Covariates = Annotated[
    str | None,
    Option(metavar="A,B", help="For numbers: columns known in advance, such as a price or a holiday's name."),
]
Concentration = Annotated[float | None, Option(metavar="A", help="The Dirichlet prior's concentration.")]
Hidden = Annotated[int | None, Option(metavar="H", help="Hidden states of hidden-markov. Default: 2.")]
Memory = Annotated[int | None, Option(metavar="K", help="How many past rounds your own model reads.")]
Engine = Annotated[
    str | None, Option(metavar="NAME", help="exact, natural-gradient, nuts, smc or svb. Default: exact if possible.")
]
Loss = Annotated[str | None, Option(metavar="NAME", help="zero-one, brier, log, squared:LOW,HIGH or COSTS.csv.")]
Delta = Annotated[float, Option(metavar="D", help="The chance that a guarantee may fail.")]
Seed = Annotated[int, Option(metavar="K", help="The random seed.")]
Device = Annotated[str | None, Option(metavar="KIND", help="cpu or gpu. Default: the fastest that JAX finds.")]

Out = Annotated[Path | None, Option(metavar="FILE", help="Write the results to a .csv or .nc file.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw the results in a .png, .pdf or .svg file.")]
Show = Annotated[str | None, Option(metavar="GROUP", help="The group that --plot draws.")]
Orders = Annotated[bool, Option("--orders", help="Add a table of the guarantee for each length of memory.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the report.")]
