"""`hpregret predict` and `hpregret score`: from a file to a run, its certificates and its report."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks, files, recipes
from hpregret.cli import outputs, resuming
from hpregret.cli.findings import Findings, certificates_of
from hpregret.cli.report import report
from hpregret.families import BaseFamily, Markov
from hpregret.files import SequenceFile
from hpregret.files.bins import bin_labels
from hpregret.limits import MAX_ORDER
from hpregret.online import Learner, Run, predict, score
from hpregret.online.learner_file import describe
from hpregret.online.stream import bound_loss
from hpregret.recipes import ModelRecipe
from hpregret.sequences.spaces import Alphabet, Space

_MODEL_OPTIONS = ("order", "concentration", "hidden", "memory")


def predict_file(given: SimpleNamespace) -> None:
    checks.fraction("--delta", given.delta)
    if given.overlap not in (None, "new", "skip") or (given.overlap and not given.state):
        raise ValueError("--overlap takes new or skip, and goes with --state.")
    engine = recipes.engine_named(given.engine)
    default = "universal" if given.engine in (None, "exact") else "markov"
    recipe = ModelRecipe(given.model or default, **{option: getattr(given, option) for option in _MODEL_OPTIONS})
    inputs = given.file, recipe.file, recipes.cost_file(given.loss)
    outputs.check_outputs(given.out, given.plot, inputs, given.state)

    own_model = recipe.family(None) if recipe.file else None
    saved = Learner.load(given.state, own_model) if given.state and given.state.exists() else None
    edges = resuming.agreed_edges(None if given.edges is None else files.parse_edges(given.edges), saved)
    family, space, sequence = _family_and_data(given, recipe, saved.family if saved else own_model, edges)
    if isinstance(space, Alphabet):
        loss = recipes.loss_named(given.loss, sequence.states)
    else:
        loss = recipes.loss_named(given.loss, edges and bin_labels(edges), edges)
    sequence, upcoming = _split_off_next_round(sequence)

    notes = [sequence.description]
    if given.state is None:
        run = predict(family, sequence.outcomes, loss, engine, sequence.groups, sequence.covariates, given.seed)
    else:
        learner = saved or Learner(family, loss, engine, given.seed)
        learner.attachments["edges"] = np.array(edges or ())
        if saved:
            _check_same_settings(given, saved, recipe, space, loss, engine)
        run, note = resuming.continue_with(learner, sequence, given.overlap, given.time and not given.consecutive)
        notes.append(note)
    can_forecast = upcoming is not None or not sequence.covariates
    findings = Findings(
        run,
        run.forecast(**upcoming or {}) if can_forecast else None,
        certificates_of(run, given.delta, run.family),
        sequence.unit,
        notes,
        sequence.gaps,
    )
    _write_files(given, run)
    # Saved last: if anything above fails, the same command can simply be given again.
    if given.state is not None:
        learner.save(given.state)
    _print(given, findings)


def score_file(given: SimpleNamespace) -> None:
    checks.fraction("--delta", given.delta)
    checks.whole_number("--order", given.order, 0, MAX_ORDER)
    outputs.check_outputs(given.out, given.plot, [given.file, recipes.cost_file(given.loss)])
    columns = {name: getattr(given, name) for name in ("column", "group", "time", "consecutive")}
    states = None if given.states is None else files.parse_states(given.states)
    sequence, probabilities = files.read_forecasts(given.file, states=states, **columns)
    loss = recipes.loss_named(given.loss, sequence.states)
    run = score(probabilities, sequence.outcomes, sequence.states, loss, sequence.groups)
    certificates = certificates_of(run, given.delta, Markov(sequence.states, given.order))
    _write_files(given, run)
    _print(given, Findings(run, None, certificates, sequence.unit, [sequence.description], sequence.gaps))


def _space_of(family: BaseFamily) -> Space:
    return family.bind({name: np.zeros(1) for name in family.covariates}, None).space


def _spelled(space: Space) -> tuple[str, ...]:
    return tuple(map(str, getattr(space, "labels", ())))


def _family_and_data(
    given: SimpleNamespace, recipe: ModelRecipe, known: BaseFamily | None, edges: Sequence[float] | None
) -> tuple[BaseFamily, Space, SequenceFile]:
    """The file gives a built-in model its states. A `known` model, saved or the user's own, may bring them."""
    states = None if given.states is None else files.parse_states(given.states)
    where = {name: getattr(given, name) for name in ("format", "column", "group", "time", "consecutive")}
    read = partial(files.read_sequence, given.file, covariates=sorted(known.covariates) if known else [], **where)
    if known is not None:
        space = _space_of(known)
        if not isinstance(space, Alphabet):
            if given.edges is not None and recipes.cost_file(given.loss) is None:
                raise ValueError("This model predicts numbers, so --edges serves only to cut them for a cost file.")
            return known, space, read(numeric=True, states=states)
        spelled = _spelled(space)
        sequence = read(states=states or (None if space.is_range else spelled), edges=edges)
        if states == spelled or (states is None and set(sequence.states or ()) <= set(spelled)):
            outcomes = sequence.outcomes.cat.set_categories(spelled).cat.rename_categories(list(space.labels))
            return known, space, dataclasses.replace(sequence, outcomes=outcomes, states=spelled)
    else:
        sequence = read(states=states, edges=edges)
    return recipe.family(sequence.states), Alphabet.of(sequence.states), sequence


def _split_off_next_round(sequence: SequenceFile) -> tuple[SequenceFile, dict[str, Any] | None]:
    """A last row with covariates and no outcome asks for a forecast."""
    if not sequence.covariates or pd.notna(sequence.outcomes.iloc[-1]):
        return sequence, None
    upcoming = {
        "group": None if sequence.groups is None else sequence.groups[-1],
        "covariates": {name: values[-1] for name, values in sequence.covariates.items()},
    }
    return resuming.rows_of(sequence, np.arange(len(sequence.outcomes) - 1)), upcoming


def _check_same_settings(
    given: SimpleNamespace, saved: Learner, recipe: ModelRecipe, space: Any, loss: Any, engine: Any
) -> None:
    """Options that are left out come from the saved learner. Those that are given must agree with it."""
    asked = {
        "loss": (loss, saved.loss or bound_loss(None, space)),
        "engine": (engine, saved.engine or saved.family.default_engine),
    }
    if recipe.file is None and any(getattr(given, option) is not None for option in ("model", *_MODEL_OPTIONS)):
        asked["model"] = recipe.family(getattr(space, "labels", 1)), saved.family
    if _spelled(space) != _spelled(_space_of(saved.family)):
        raise ValueError(f"{given.state} was saved with {_space_of(saved.family)}, not {space}.")
    for name, (now, before) in asked.items():
        if now is not None and describe(now) != describe(before):
            raise ValueError(
                f"{given.state} was saved with the {name} {before!r}, and the options ask for {now!r}. "
                "Leave those options out, or use another state file."
            )


def _write_files(given: SimpleNamespace, run: Run) -> None:
    if given.out:
        outputs.write_results(given.out, run.to_frame, run.to_xarray)
    if given.plot:
        from hpregret import plots

        panels = [partial(draw, run) for draw in (plots.forecasts, plots.losses, plots.calibration)]
        outputs.write_figure(given.plot, panels, panel_height=3.1)


def _print(given: SimpleNamespace, findings: Findings) -> None:
    if given.json:
        outputs.print_json(findings.as_json())
    else:
        print(report(findings))
