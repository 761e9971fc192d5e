"""The record that `predict --state` keeps of its rows, and how a new file is taken into it."""

from hpregret.ledger.feeding import bring_up_to_date
from hpregret.ledger.intake import take_in
from hpregret.ledger.stored import Ledger

__all__ = ["Ledger", "bring_up_to_date", "take_in"]
