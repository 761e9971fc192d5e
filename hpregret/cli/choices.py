"""From the options of `predict`, and what a saved learner remembers, to a way of reading, a family and a loss."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from hpregret import files, recipes
from hpregret.families import Adaptive, BaseFamily, universal
from hpregret.files.bins import bin_labels
from hpregret.files.costs import cost_labels
from hpregret.files.labels import with_labels
from hpregret.files.layout import lay_out
from hpregret.files.reading import read_rows, with_outcomes
from hpregret.files.sequence_file import Reading, SequenceFile
from hpregret.files.spelling import listing
from hpregret.ledger import Ledger
from hpregret.losses import Costs, Loss
from hpregret.online import Learner
from hpregret.online.stream import bound_loss
from hpregret.recipes import ModelRecipe
from hpregret.sequences.spaces import Alphabet, Space
from hpregret.storage.descriptions import describe

_MODEL_OPTIONS = ("order", "concentration", "hidden", "memory", "discount", "given")
_TABLE_OPTIONS = ("column", "group", "time", "time_format", "no_time", "consecutive")
_READING_OPTIONS = ("format", "separator", "wide", "end")


def table_options(given: SimpleNamespace) -> dict[str, Any]:
    """Those of a `Reading` that every command has."""
    return {name: getattr(given, name) for name in _TABLE_OPTIONS} | {
        "missing": () if given.missing is None else files.parse_marks(given.missing),
        "states": None if given.states is None else files.parse_states(given.states),
    }


def recipe_from(given: SimpleNamespace) -> ModelRecipe:
    default = "adaptive" if given.engine in (None, "exact") else "markov"
    return ModelRecipe(given.model or default, **{option: getattr(given, option) for option in _MODEL_OPTIONS})


class Choices:
    """A saved family, or the user's own, is `known` before the file is read. Any other takes the file's states."""

    def __init__(self, given: SimpleNamespace, recipe: ModelRecipe) -> None:
        self.given, self.recipe, self.engine = given, recipe, recipes.engine_named(given.engine)
        own_model = recipe.family(None) if recipe.file else None
        self.saved = Learner.load(given.state, own_model) if given.state and given.state.exists() else None
        self.known = self.saved.family if self.saved else own_model
        self.covariates = self._agreed_covariates()
        self.space = None if self.known is None else _space_of(self.known)
        self.spelled = tuple(map(str, getattr(self.space, "labels", ())))
        self.is_numeric = (
            given.numbers or recipe.model == "autoregression" or (recipe.model == "adaptive" and bool(self.covariates))
            if self.space is None
            else not isinstance(self.space, Alphabet)
        )
        if given.numbers and not (self.is_numeric and (self.known or recipe.model in ("adaptive", "autoregression"))):
            raise ValueError(
                "--numbers needs a model of numbers, such as the default on its exact engine. This one is of symbols."
            )
        self.cost_file = recipes.cost_file(given.loss)
        self.edges = self._agreed_edges()

    def _agreed_covariates(self) -> list[str]:
        if self.given.covariates is None:
            return []
        names = sorted({name.strip() for name in self.given.covariates.split(",")})
        if "" in names or (
            self.known is None and (self.recipe.model != "adaptive" or self.given.edges or self.given.states)
        ):
            raise ValueError(
                "--covariates takes the names of columns, between commas, for the default model of numbers."
                " A model of labels takes one with --given."
            )
        if self.known is not None and names != sorted(self.known.covariates):
            has = listing(sorted(self.known.covariates)) or "none"
            raise ValueError(f"This model has covariates of its own ({has}). Leave --covariates out.")
        return names

    def _agreed_edges(self) -> tuple[float, ...] | None:
        edges = None if self.given.edges is None else files.parse_edges(self.given.edges)
        if self.is_numeric and edges is not None:
            if self.cost_file is None:
                raise ValueError("This model predicts numbers, so --edges serves only to cut them for a cost file.")
        elif self.saved and "edges" in self.saved.attachments:
            before = tuple(self.saved.attachments["edges"].tolist())
            if edges not in (None, before):
                # Only the ranges were saved, so the numbers cannot be cut again.
                raise ValueError(f"The learner was saved with the edges {list(before)}. Leave --edges out.")
            return before or None
        return edges

    def is_guess(self, ledger: Ledger) -> bool:
        """Whether it is left to the outcomes to show if they are numbers or labels."""
        given = self.given
        is_said = given.numbers or any(x is not None for x in (given.end, given.states, given.edges, given.covariates))
        if self.saved is None:
            return not is_said and self.known is None and self.recipe.model == "adaptive"
        return not is_said and bool(ledger.memory.get("is_guess"))

    def forget_model(self) -> None:
        """The saved rows have proved to be of the other kind, so the default model begins again."""
        self.saved = self.known = self.space = None
        self.spelled = ()

    def reading(self, ledger: Ledger) -> Reading:
        labelled = set() if self.recipe.given is None else {self.recipe.given}
        given = Reading(
            **{name: getattr(self.given, name) for name in _READING_OPTIONS},
            **table_options(self.given),
            edges=None if self.is_numeric else self.edges,
            numeric=self.is_numeric,
            may_be_numeric=self.is_guess(ledger),
            may_be_labelled=self.known is None,
            covariates=sorted(self.known.covariates if self.known else {*labelled, *self.covariates}),
            labelled=sorted(self.known.labelled if self.known else labelled),
        )
        reading = ledger.reading(given, self.given.file)
        if self.is_numeric or self.known is None:
            return reading
        if self.saved and reading.edges and given.states and given.states != self.spelled[: len(given.states)]:
            raise ValueError(f"The learner's ranges were saved as {listing(self.spelled)}. Leave --states out.")
        if "states" in ledger.memory and self.recipe.file is None:
            return replace(reading, known_labels=self.spelled)
        takes_any_labels = not self.saved and isinstance(self.space, Alphabet) and self.space.is_range
        return reading if reading.states or takes_any_labels else replace(reading, states=self.spelled)

    def read_whole(self) -> SequenceFile:
        """The file's rounds, where there is no saved learner."""
        return self.with_every_state(lay_out(with_outcomes(read_rows(self.given.file, self.reading(Ledger())))))

    def outcomes(self, sequence: SequenceFile) -> pd.Series:
        states = sequence.states
        return sequence.outcomes if states is None else sequence.outcomes.cat.rename_categories(self.labels(states))

    def with_every_state(self, sequence: SequenceFile) -> SequenceFile:
        """Outcomes that have not happened yet are states too, if the costs or the model name them."""
        reading, found = sequence.reading, sequence.states
        if found is None or reading.states is not None:
            return sequence
        outcomes = sequence.frame["outcome"]
        if self.cost_file and self.cost_file.exists() and reading.edges is None:
            outcomes = with_labels(outcomes, cost_labels(self.cost_file, found), reading)
        elif self.saved and isinstance(self.saved.loss, Costs):
            outcomes = with_labels(outcomes, self.spelled, reading)
        if self.recipe.file and set(outcomes.cat.categories) <= set(self.spelled):
            outcomes = outcomes.cat.set_categories(self.spelled)
        return replace(sequence, frame=sequence.frame.assign(outcome=outcomes))

    def family(self, sequence: SequenceFile) -> BaseFamily:
        states = sequence.states
        if self.known is None and self.covariates:
            return Adaptive(inputs=self.covariates, labels=tuple(sorted(sequence.reading.labelled)))
        if self.known is None:
            return self.recipe.family(states)
        return self.known if states in (None, self.spelled) else recipes.with_states(self.known, states)

    def labels(self, states: tuple[str, ...] | None) -> list[Any] | None:
        """The family's own names for the states, which from Python need not be text."""
        if isinstance(self.space, Alphabet) and states == self.spelled:
            return list(self.space.labels)
        return None if states is None else list(states)

    def loss(self, states: tuple[str, ...] | None) -> Loss | None:
        if self.given.loss is None and self.saved:
            return self._saved_loss(self.saved.loss, states)
        if states is None:
            return recipes.loss_named(self.given.loss, self.edges and bin_labels(self.edges), self.edges)
        return recipes.loss_named(self.given.loss, states)

    def _saved_loss(self, loss: Loss | None, states: Sequence[str] | None) -> Loss | None:
        if not isinstance(loss, Costs) or states is None or states == self.spelled:
            return loss
        if unpriced := [label for label in states if label not in self.spelled]:
            raise ValueError(
                f"The saved costs have no column for {listing(unpriced)}. Give --loss with a cost file that has one."
            )
        return replace(loss, matrix=np.array(loss.matrix)[:, [self.spelled.index(label) for label in states]])

    def learner(self, family: BaseFamily, loss: Loss | None) -> Learner:
        """The saved learner, unless new states or costs call for one that starts again."""
        saved = self.saved
        if saved is None:
            learner = Learner(family, loss, self.engine, self.given.seed, consecutive=self.given.consecutive)
        else:
            self._check_agreement(saved, loss)
            is_same = family is saved.family and (self.cost_file is None or describe(loss) == describe(saved.loss))
            learner = (
                saved if is_same else Learner(family, loss, saved.engine, saved.seed, consecutive=saved.consecutive)
            )
            learner.attachments = saved.attachments
        learner.attachments["edges"] = np.array(self.edges or ())
        return learner

    def _check_agreement(self, saved: Learner, loss: Loss | None) -> None:
        """Options that are left out come from the saved learner. Those that are given must agree with it."""
        assert self.space is not None
        asked: dict[str, tuple[Any, Any]] = {"engine": (self.engine, saved.engine or saved.family.default_engine)}
        if self.given.loss is not None and self.cost_file is None:
            asked["loss"] = loss, saved.loss or bound_loss(None, self.space)
        if self.recipe.file is None and any(
            getattr(self.given, name) is not None for name in ("model", *_MODEL_OPTIONS)
        ):
            labels, chain = getattr(self.space, "labels", None), saved.family.chain
            # A learner keeps the default model with which it began.
            is_default = self.given.model is None
            was_universal = is_default and chain and labels and saved.family == universal(labels, chain.order)
            recipe = replace(self.recipe, model="universal") if was_universal else self.recipe
            if is_default and self.given.given is None and chain is not None and chain.given:
                recipe = replace(recipe, given=chain.given)
            family = (
                replace(saved.family, inputs=None, labels=None) if isinstance(saved.family, Adaptive) else saved.family
            )
            asked["model"] = recipe.family(labels or (None if recipe.model == "adaptive" else 1)), family
        for name, (now, before) in asked.items():
            if now is not None and describe(now) != describe(before):
                raise ValueError(
                    f"{self.given.state} was saved with the {name} {before!r}, and the options ask for {now!r}. "
                    "Leave those options out, or use another state file."
                )


def _space_of(family: BaseFamily) -> Space:
    return family.bind({name: np.zeros(1) for name in family.covariates}, None).space
