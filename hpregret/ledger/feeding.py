"""Bring a learner up to date with the ledger, learning the past again only if the past has changed."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hpregret.files.sequence_file import SequenceFile
from hpregret.ledger.pairs import UNMATCHED, differ, match_in_turn, observed, shared_groups
from hpregret.ledger.stored import Ledger
from hpregret.online import Learner


def bring_up_to_date(
    learner: Learner, ledger: Ledger, rounds: SequenceFile, labels: Any
) -> tuple[Learner, SequenceFile]:
    """A learner that has had `rounds`, and those in the order in which it had them.

    `learner` has had the ledger's rounds, or none. `labels` are its own names for the states, if there are any.
    """
    order = _continuation(ledger.rounds, rounds.frame) if len(learner) else None
    if order is not None:
        rounds = replace(rounds, frame=rounds.frame.iloc[order].reset_index(drop=True))
    elif len(learner):
        attachments, learner = learner.attachments, Learner(learner.family, learner.loss, learner.engine, learner.seed)
        learner.attachments = attachments
    fresh = replace(rounds, frame=rounds.frame[len(learner) :])
    outcomes, groups = fresh.frame["outcome"], fresh.groups
    if groups is not None and any(name != label for name, label in ledger.group_ids.items()):
        learner_groups = [ledger.group_ids.get(name, name) for name in groups]
        groups = np.fromiter(learner_groups, dtype=object)
    learner.extend(
        (outcomes if labels is None else outcomes.cat.rename_categories(labels)).array, groups, fresh.covariates
    )
    return learner, rounds


def _continuation(fed: pd.DataFrame, rounds: pd.DataFrame) -> np.ndarray | None:
    """An order of `rounds` that begins with those already fed and gives the same forecasts, if there is one.

    A missing round teaches nothing, so only its place within its own group matters.
    """
    kept = match_in_turn(*shared_groups(rounds, fed))
    if (kept == UNMATCHED).any() or differ(fed, rounds.iloc[kept]).any():
        return None
    order = np.concatenate([kept, np.setdiff1d(np.arange(len(rounds)), kept, assume_unique=True)])
    return order if (np.diff(order[observed(rounds)[order]]) > 0).all() else None
