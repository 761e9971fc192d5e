"""Count what each job would cost on an H100, or test on a real GPU. The exit status is 1 if anything is missed."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable

from benchmarks.gpu import comparing, counting, jobs
from benchmarks.measuring import COLUMNS, Row
from hpregret.devices import device_name

COMMANDS = {
    "check": "compile every program for an H100 with no GPU, and count launches, waits and transfers",
    "compare": "compare a GPU's results with the CPU's",
    "speed": "time studies on a GPU against two cores",
    "test": "on a GPU, do `compare` and `speed`, then run the tests and the speed benchmarks",
}


def _table(title: str, rows: Iterable[Row]) -> bool:
    print(f"\n## {title}\n\n| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}", flush=True)
    passed = True
    for row in rows:
        print(f"| {' | '.join(row.cells())} |{'' if row.passed else ' MISSED'}", flush=True)
        passed &= row.passed
    return passed


def _passes(*arguments: str) -> bool:
    return subprocess.run([sys.executable, "-m", *arguments]).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("command", choices=COMMANDS, help="; ".join(f"{x}: {text}" for x, text in COMMANDS.items()))
    parser.add_argument("--only", default="", metavar="WORD", help="check or compare the jobs whose name has this")
    parser.add_argument("--loops", action="store_true", help="with check, name the lines of each job's busiest loops")
    parser.add_argument("--wide", action="store_true", help="let the CPU stand in for the GPU, with HPREGRET_WIDE=1")
    arguments = parser.parse_args()
    if not (chosen := jobs.named(arguments.only)):
        parser.error(f"no job's name has {arguments.only!r}")
    if arguments.command == "check":
        return int(not counting.check(chosen, arguments.loops))
    # Otherwise each process claims three quarters of the card.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    passed = {}
    with comparing.side("cpu" if arguments.wide else "gpu", arguments.wide) as gpu, comparing.side("cpu") as cpu:
        try:
            print(f"{gpu(device_name)}{', wide,' * arguments.wide} against {cpu(device_name)}")
        except ValueError as error:
            sys.exit(f"{error} With no GPU, run `make gpu-check`, or `python -m benchmarks.gpu compare --wide`.")
        if arguments.command != "speed":
            passed["results"] = _table("Distance from the CPU's results", comparing.results(chosen, gpu, cpu))
        if arguments.command != "compare":
            passed["speed"] = _table("Speed", comparing.speed(gpu, cpu))
    if arguments.command == "test":
        passed["tests"] = _passes("pytest", "--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile")
        passed["benchmarks"] = _passes("benchmarks", "speed")
    if missed := [name for name, has_passed in passed.items() if not has_passed]:
        print(f"\nMISSED: {', '.join(missed)}.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
