"""`hpregret predict` and `hpregret score`: from a file to a run, its certificates and its report."""

import contextlib
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from hpregret import checks, files, recipes
from hpregret.cli import outputs
from hpregret.cli.choices import Choices, recipe_from
from hpregret.cli.findings import Findings
from hpregret.cli.outlook import Outlook, split_off_waiting
from hpregret.cli.report import report
from hpregret.families import Markov
from hpregret.files.locking import locked
from hpregret.files.reading import read_rows, with_outcomes
from hpregret.files.timeline import lay_out
from hpregret.ledger import Ledger, bring_up_to_date, take_in
from hpregret.limits import MAX_ORDER
from hpregret.online import predict, score


def predict_file(given: SimpleNamespace) -> None:
    checks.fraction("--delta", given.delta)
    if given.overlap not in (None, "new", "skip", "replace") or (given.overlap and not given.state):
        raise ValueError("--overlap takes new, skip or replace, and goes with --state.")
    recipe = recipe_from(given)
    inputs = given.file, recipe.file, recipes.cost_file(given.loss)
    outputs.check_outputs(inputs, out=given.out, plot=given.plot, next=given.next, state=given.state)
    with locked(given.state) if given.state else contextlib.nullcontext():
        text = (_carry_on if given.state else _predict_once)(given, Choices(given, recipe))
    print(text)


def _predict_once(given: SimpleNamespace, choices: Choices) -> str:
    sequence = choices.with_every_state(lay_out(with_outcomes(read_rows(given.file, choices.reading(Ledger())))))
    rounds, _ = split_off_waiting(sequence)
    states, outcomes = sequence.states, rounds.outcomes
    if states is not None:
        outcomes = outcomes.cat.rename_categories(choices.labels(states))
    family, loss = choices.family(states), choices.loss(states)
    run = predict(family, outcomes, loss, choices.engine, rounds.groups, rounds.covariates, given.seed)
    return _deliver(given, Findings(run, rounds, Outlook(run, sequence), family, given.delta, [sequence.description]))


def _carry_on(given: SimpleNamespace, choices: Choices) -> str:
    ledger = Ledger.of(choices.saved)
    sequence, note = take_in(ledger, read_rows(given.file, choices.reading(ledger)), given.overlap)
    sequence = choices.with_every_state(sequence)
    rounds, waiting = split_off_waiting(sequence)
    states = sequence.states
    learner = choices.learner(choices.family(states), choices.loss(states))
    if choices.saved and learner is not choices.saved:
        note += f" The {'costs' if learner.family is choices.saved.family else 'states'} have changed."
    learner, rounds = bring_up_to_date(learner, ledger, rounds, choices.labels(states))
    if choices.saved and learner is not choices.saved:
        note += " The saved rounds were learned again, and later forecasts made again."
    replace(ledger, rounds=rounds.frame, waiting=waiting).write(learner, sequence.reading, given.file, given.overlap)

    run = learner.run()
    run.index = rounds.outcomes.index
    outlook = Outlook(run, sequence, ledger.group_ids)
    text = _deliver(given, Findings(run, rounds, outlook, run.family, given.delta, [sequence.description, note]))
    # Saved last: if anything above fails, the same command can simply be given again.
    learner.save(given.state)
    return text


def score_file(given: SimpleNamespace) -> None:
    checks.fraction("--delta", given.delta)
    checks.whole_number("--order", given.order, 0, MAX_ORDER)
    outputs.check_outputs([given.file, recipes.cost_file(given.loss)], out=given.out, plot=given.plot)
    columns = {name: getattr(given, name) for name in ("column", "group", "time", "consecutive", "probability")}
    states = None if given.states is None else files.parse_states(given.states)
    sequence, probabilities = files.read_forecasts(given.file, states=states, **columns)
    loss = recipes.loss_named(given.loss, sequence.states)
    run = score(probabilities, sequence.outcomes, sequence.states, loss, sequence.groups)
    assumed = Markov(sequence.states, given.order)
    print(_deliver(given, Findings(run, sequence, None, assumed, given.delta, [sequence.description])))


def _deliver(given: SimpleNamespace, findings: Findings) -> str:
    """Write the files that were asked for, and return what is to be printed."""
    run, next_file = findings.run, getattr(given, "next", None)
    text = outputs.json_text(findings.as_json()) if given.json else report(findings, given.orders, next_file)
    if given.out:
        outputs.write_results(given.out, run.to_frame, run.to_xarray)
    if next_file and findings.outlook:
        files.write_csv(findings.outlook.to_frame(), next_file)
    if given.plot:
        from hpregret import plots

        panels = [partial(draw, run) for draw in (plots.forecasts, plots.losses, plots.calibration)]
        outputs.write_figure(given.plot, panels, panel_height=3.1)
    return text
