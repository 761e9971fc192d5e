"""`hpregret simulate`, `plan` and `sweep`."""

import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hpregret import files, recipes, studies
from hpregret.cli import outputs
from hpregret.cli.study_report import by_time, study_facts, study_report
from hpregret.cli.wording import counted, paragraph
from hpregret.display import exact_percent
from hpregret.recipes import ModelRecipe
from hpregret.studies.grid import KEYS, study_from
from hpregret.studies.simulation import run_study


def _states(text: str | None) -> Any:
    if text is None:
        return None
    return int(text) if text.strip().removeprefix("-").isdecimal() else files.parse_states(text)


def simulate(given: SimpleNamespace) -> None:
    sources = [ModelRecipe(model).file for model in (given.model, given.truth) if model]
    outputs.check_outputs([*sources, recipes.cost_file(given.loss)], out=given.out, plot=given.plot)
    study = run_study(study_from({key: getattr(given, key) for key in KEYS} | {"states": _states(given.states)}))
    if given.out:
        outputs.write_results(given.out, partial(by_time, study, study["time"].values), lambda: study)
    if given.plot:
        from hpregret import plots

        outputs.write_figure(given.plot, [partial(plots.envelopes, study)], panel_height=5.5)
    if given.json:
        print(outputs.json_text(study_facts(study)))
    else:
        print(study_report(study))


def plan(given: SimpleNamespace) -> None:
    recipe, states = ModelRecipe(given.model or "markov", given.order, given.concentration), _states(given.states)
    family = recipe.family(2 if states is None and recipe.file is None else states, as_in_paper=True)
    loss = recipes.loss_named(given.loss, getattr(family.space, "labels", None))
    horizon = studies.plan(family, given.regret, given.delta, loss)
    if given.json:
        facts = {
            "horizon": horizon,
            "envelope": horizon.envelope,
            "regret": given.regret,
            "delta": given.delta,
            "model": repr(family),
        }
        print(outputs.json_text(facts | {"redundancy": family.redundancy(horizon)}))
        return
    sentences = (
        f"After that many, with probability {exact_percent(1 - given.delta)}, the average regret a round is at most "
        f"{given.regret:g}, whichever law in this family is true: {family!r}.",
        f"This is the worst case before any data, by the envelope {horizon.envelope}."
        " The typical case needs far fewer rounds: see hpregret simulate.",
    )
    print(f"Enough: {counted(horizon, 'round')}", *map(paragraph, sentences), sep="\n")


def sweep(file: Path, out: Path) -> None:
    results = studies.sweep(file, out)
    print(*results, sep="\n")
    if others := set(out.glob("*.nc")) - set(results):
        print(f"{out} also holds {len(others)} .nc files from other settings, left as they are.", file=sys.stderr)
