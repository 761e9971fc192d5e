"""Print the benchmarks as Markdown tables. The exit status is 1 if any misses its target, or lacks its peer."""

import argparse
import os
import sys
from importlib import import_module
from importlib.metadata import version

SUITES = (
    "speed",
    "scaling",
    "engines",
    "files",
    "any_loss",
    "samplers",
    "latents",
    "refits",
    "batches",
    "large",
    "backtests",
    "competitions",
    "adaptive",
    "ranks",
    "health",
    "validity",
    "searches",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; default: not the last two")
    parser.add_argument("--only", default="", metavar="WORD", help="run the measurements whose function name has this")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
    from benchmarks.measuring import MissingPeerError
    from hpregret.devices import device_name

    print(f"Python {sys.version.split()[0]}, JAX {version('jax')}, {device_name()}, {os.cpu_count()} cores")
    passed = True
    for name in arguments.suites or SUITES[:-2]:
        suite = import_module(f"benchmarks.{name}")
        print(f"\n## {name}\n\n| {' | '.join(suite.COLUMNS)} |\n|{'---|' * len(suite.COLUMNS)}", flush=True)
        for measure in (measure for measure in suite.MEASUREMENTS if arguments.only in measure.__name__):
            try:
                for row in measure():
                    print(f"| {' | '.join(row.cells())} |{'' if row.passed else ' MISSED'}", flush=True)
                    passed &= row.passed
            except MissingPeerError as error:
                print(f"| `{measure.__name__}` | not measured |  | {error} | MISSED", flush=True)
                passed = False
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
