"""`hpregret predict` and `hpregret score`: from a file to a run, its certificates and its report."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from hpregret import checks, files, recipes
from hpregret.cli import outputs
from hpregret.cli.calendar import split_off_waiting
from hpregret.cli.choices import Choices, recipe_from, table_options
from hpregret.cli.findings import Findings
from hpregret.cli.outlook import Outlook, is_autoregressive
from hpregret.cli.report import report
from hpregret.families import Adaptive, Markov, Mixture
from hpregret.files.locking import locked
from hpregret.files.reading import read_rows
from hpregret.ledger import Ledger, bring_up_to_date, take_in
from hpregret.limits import MAX_ORDER, MAX_STEPS
from hpregret.online import Run, counts, predict, score
from hpregret.online.upcoming import levels_of
from hpregret.sequences.data import LaidOut


def predict_file(given: SimpleNamespace) -> None:
    checks.fraction("--delta", given.delta)
    checks.fraction("--level", given.level)
    checks.whole_number("--steps", given.steps, 1, MAX_STEPS)
    if given.overlap not in (None, "new", "skip", "replace") or (given.overlap and not given.state):
        raise ValueError("--overlap takes new, skip or replace, and goes with --state.")
    given.quantiles = tuple(np.unique(levels_of(given.quantiles.split(","), "--quantiles")).tolist())
    recipe = recipe_from(given)
    inputs = given.file, recipe.file, recipes.cost_file(given.loss)
    outputs.check_outputs(inputs, out=given.out, plot=given.plot, next=given.next, state=given.state)
    with locked(given.state) if given.state else contextlib.nullcontext():
        text = (_carry_on if given.state else _predict_once)(given, Choices(given, recipe))
    print(text)


def _predict_once(given: SimpleNamespace, choices: Choices) -> str:
    sequence = choices.read_whole()
    outputs.check_shown(given, sequence)
    rounds, _ = split_off_waiting(sequence)
    family, loss = choices.family(sequence), choices.loss(sequence.states)
    data, time = (rounds.groups, rounds.covariates, given.seed), LaidOut(rounds.timeline, rounds.reading)
    run = predict(family, choices.outcomes(rounds), loss, choices.engine, *data, time=time)
    outlook = Outlook(run, sequence, given)
    return _deliver(
        given,
        Findings(
            run,
            rounds,
            outlook,
            run.family if isinstance(family, Adaptive) else family,
            given.delta,
            [sequence.description],
        ),
    )


def _carry_on(given: SimpleNamespace, choices: Choices) -> str:
    ledger = Ledger.of(choices.saved)
    sequence, note = take_in(ledger, read_rows(given.file, choices.reading(ledger)), given.overlap)
    outputs.check_shown(given, sequence)
    if choices.saved and (sequence.states is None) != choices.is_numeric:
        kind = "labels" if sequence.states else "numbers"
        note += f" With these rows the outcomes look like {kind}, so all were learned again."
        ledger = replace(ledger, group_ids={})
        choices.forget_model()
    sequence = choices.with_every_state(sequence)
    rounds, waiting = split_off_waiting(sequence)
    states = sequence.states
    learner = choices.learner(choices.family(sequence), choices.loss(states))
    if choices.saved and learner is not choices.saved:
        note += f" The {'costs' if learner.family is choices.saved.family else 'states'} have changed."
    learner, rounds = bring_up_to_date(learner, ledger, rounds, choices.labels(states))
    if choices.saved and learner is not choices.saved:
        note += " The saved rounds were learned again, and later forecasts made again."
    replace(ledger, rounds=rounds.frame, waiting=waiting).write(learner, sequence.reading, given.file, given.overlap)

    run = learner.run()
    run.index, run.name = rounds.outcomes.index, rounds.reading.column
    outlook = Outlook(run, sequence, given, ledger.group_ids)
    text = _deliver(given, Findings(run, rounds, outlook, run.family, given.delta, [sequence.description, note]))
    # Saved last: if anything above fails, the same command can simply be given again.
    learner.save(given.state)
    return text


def score_file(given: SimpleNamespace) -> None:
    checks.fraction("--delta", given.delta)
    checks.whole_number("--order", given.order, 0, MAX_ORDER)
    outputs.check_outputs([given.file, recipes.cost_file(given.loss)], out=given.out, plot=given.plot)
    sequence, probabilities = files.read_forecasts(given.file, probability=given.probability, **table_options(given))
    loss = recipes.loss_named(given.loss, sequence.states)
    run = score(
        probabilities,
        sequence.outcomes,
        sequence.states,
        loss,
        sequence.groups,
        time=LaidOut(sequence.timeline, sequence.reading),
    )
    assumed = Markov(sequence.states, given.order)
    print(_deliver(given, Findings(run, sequence, None, assumed, given.delta, [sequence.description])))


def _deliver(given: SimpleNamespace, findings: Findings) -> str:
    """Write the files that were asked for, and return what is to be printed."""
    run, next_file = findings.by_row, getattr(given, "next", None)
    text = outputs.json_text(findings.as_json()) if given.json else report(findings, given.orders, next_file)
    if given.out:
        outputs.write_results(
            given.out, lambda: _as_counts(run.to_frame(), run), lambda: _as_counts(run.to_xarray(), run)
        )
    if next_file and findings.outlook:
        files.write_csv(findings.outlook.to_frame(), next_file)
    if given.plot:
        outputs.write_figure(given.plot, _panels(findings, getattr(given, "show", None)), panel_height=3.1)
    return text


def _as_counts(results: Any, run: Run) -> Any:
    """A run's table or dataset, with the forecasts that had seen only counts given as counts."""
    if is_autoregressive(run.family):
        are_counts = run.by_row(np.append(True, counts.counts_so_far(run.rounds.outcomes))[run.rounds.sections()[0]])
        for name, values in counts.as_counts(results, are_counts).items():
            results[name] = results[name].where(~are_counts, values)
    return results


def _panels(findings: Findings, shown: str | None) -> list[Callable[[Any], Any]]:
    """Those that are of one group are all of the same: the one that is asked for, or else the report's first."""
    from hpregret import plots

    run, outlook, drawn = findings.run, findings.outlook, list[Callable]()
    group = None
    if outlook:
        coming = outlook.arguments_of(number := 0 if shown is None else outlook.groups.index(shown))
        group = coming["group"] if coming["group"] in run.group_labels else None
        if not outlook.has_ended and coming["steps"] > 1 and outlook.of(number).next:
            drawn.append(partial(plots.fan, **coming))
    drawn.append(partial(plots.forecasts, group=group))
    if run.scored.any():
        drawn += [plots.losses] * bool(findings.baselines) + [plots.calibration]
        drawn += [plots.members] * (isinstance(run.family, Mixture) and run.family.switching)
        drawn += [partial(plots.members, group=group)] * isinstance(run.family, Adaptive)
    return [partial(draw, run) for draw in drawn]
