"""Real files through `hpregret predict`, each in a new process, start-up and compilation included."""

from collections.abc import Iterator

from benchmarks.measuring import COLUMNS, Row, data_folder, process

__all__ = ["COLUMNS", "MEASUREMENTS"]

_COMMANDS = [
    "seattle-weather.csv --column weather",
    "alofi_rain.csv --column rain",
    "preproglucacon.csv --column preproglucacon",
    "sars_cov_2_MN908947.fasta",
    "pewee.txt",
    "el_nino.txt",
    "sp500_quantised.txt",
    "msnbc323.txt",
    "household_power_10weeks.csv --column active_power --edges 0.5,2",
    "alice29.txt",
    "alice29.txt --model markov --order 8",
]


def real_files() -> Iterator[Row]:
    if (folder := data_folder()) is None:
        return
    for command in _COMMANDS:
        name, *options = command.split()
        done = process("-m", "hpregret", "predict", folder / name, *options, "--json")
        detail = f"{done.json()['rounds']:,} rounds, {done.gibibytes:.2f} GiB of at most 2"
        yield Row(
            f"`{command}`",
            done.seconds,
            " s",
            most=90 if "alice" in name else 30,
            detail=detail,
            also=done.gibibytes < 2,
        )


MEASUREMENTS = [real_files]
