"""The launches, waits and transfers of each job on an H100."""

import os
import sys

from benchmarks.gpu import h100
from benchmarks.gpu.jobs import LONG_STUDY, SHORT_STUDY, Job
from benchmarks.gpu.recording import recording
from benchmarks.measuring import figure

COLUMNS = ("Job", "Programs", "Calls", "Loop turns", "Launches", "Waits", "MB to the host")


def check(jobs: list[Job], loops: bool) -> bool:
    """Every program is compiled, but the figures are those of a second call, which does not check the model again."""
    h100.prepare()
    os.environ["HPREGRET_WIDE"] = "1"
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}", flush=True)
    waits, texts, has_unseen = {}, [], False
    with recording() as found:
        for job in jobs:
            job.run()
            found.measure(job.run)
            texts += map(h100.compiled_text, found.programs[len(texts) :])
            used = [(program, text) for program, text in zip(found.programs, texts, strict=True) if program.calls]
            cost = sum((h100.cost(program, text) for program, text in used), h100.Cost())
            waits[job] = round(cost.waits)
            counts = len(used), sum(program.calls for program, _ in used), found.turns, cost.launches, cost.waits
            has_unseen |= bool(cost.unseen)
            cells = (
                job.name + " †" * bool(cost.unseen),
                *(f"{count:,.0f}" for count in counts),
                figure(found.bytes_fetched / 1e6, 2),
            )
            print(f"| {' | '.join(cells)} |", flush=True)
            if loops:
                print(*(f"  {line}" for line in found.busiest_loops()), sep="\n", file=sys.stderr)
    print(f"\nAll {len(texts)} programs compile for an H100.")
    if has_unseen:
        print("† has a loop inside a primitive, such as a gamma draw, which is counted as turning once.")
    if {SHORT_STUDY, LONG_STUDY} <= waits.keys() and waits[LONG_STUDY] > waits[SHORT_STUDY]:
        print("MISSED: the exact study's waits grow with the rounds.")
        return False
    return True
