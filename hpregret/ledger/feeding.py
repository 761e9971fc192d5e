"""Bring a learner up to date with the ledger, learning the past again only if the past has changed."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hpregret.files.sequence_file import SequenceFile
from hpregret.ledger.pairs import UNMATCHED, differ, match_in_turn, observed, shared_groups
from hpregret.ledger.stored import Ledger
from hpregret.online import Learner
from hpregret.sequences.data import LaidOut


def bring_up_to_date(
    learner: Learner, ledger: Ledger, rounds: SequenceFile, labels: Any
) -> tuple[Learner, SequenceFile]:
    """A learner that has had `rounds`, and those in the order in which it had them.

    `learner` has had the ledger's rounds, or none. `labels` are its own names for the states, if there are any.
    """
    order = _continuation(ledger, rounds.frame) if len(learner) else None
    if order is not None:
        rounds = replace(rounds, frame=rounds.frame.iloc[order].reset_index(drop=True))
    elif len(learner):
        attachments, learner = (
            learner.attachments,
            Learner(learner.family, learner.loss, learner.engine, learner.seed, consecutive=learner.consecutive),
        )
        learner.attachments = attachments
    frame = rounds.frame[len(learner) :]
    undated = np.flatnonzero(frame["time"].isna() if "time" in frame else []).max(initial=-1) + 1
    for fresh in (replace(rounds, frame=own) for own in (frame[:undated], frame[undated:]) if len(own)):
        outcomes, groups = fresh.frame["outcome"], fresh.groups
        if groups is not None and any(name != label for name, label in ledger.group_ids.items()):
            groups = np.fromiter([ledger.group_ids.get(name, name) for name in groups], dtype=object)
        outcomes = outcomes if labels is None else outcomes.cat.rename_categories(labels)
        learner.extend(outcomes.array, groups, fresh.covariates, time=LaidOut(fresh.timeline, fresh.reading))
    return learner, rounds


def _continuation(ledger: Ledger, rounds: pd.DataFrame) -> np.ndarray | None:
    """An order of `rounds` that begins with those already fed and gives the same forecasts, if there is one.

    A missing round teaches nothing, so only its place within its own group matters.
    """
    fed = ledger.rounds
    kept = match_in_turn(*shared_groups(rounds, fed))
    if (kept == UNMATCHED).any() or differ(fed, rounds.iloc[kept]).any():
        return None
    order = np.concatenate([kept, np.setdiff1d(np.arange(len(rounds)), kept, assume_unique=True)])
    if "time" in rounds and "group" in rounds and rounds["group"].nunique() > 1:
        # Groups at one time are forecast together, so a time that was learned cannot be added to.
        old, new = (own[observed(own)] for own in (rounds.iloc[kept], rounds.iloc[order[len(kept) :]]))
        is_shared = old.dropna(subset="time").drop_duplicates(["time", "group"])["time"].duplicated().any()
        if new["time"].min() <= old["time"].max() or (is_shared and not ledger.has_simultaneous):
            return None
    return order if (np.diff(order[observed(rounds)[order]]) > 0).all() else None
