"""Context trees whose rows lean on their parents'."""

from dataclasses import dataclass
from typing import Any

from hpregret import checks
from hpregret.conjugate.tree_rules import Counting, Rule
from hpregret.families.base import Law
from hpregret.families.chains import ChainFamily
from hpregret.families.context_tree import ContextTree


@dataclass(frozen=True, repr=False)
class BackOffTree(ChainFamily):
    """A context tree in which a rare context takes its chances from the next shorter one (Teh 2006).

    A node gives symbol z the chance (n_z − d·m_z + (a + d·Σm)·p_z) / (n + a), where n counts its outcomes, m_z is
    min(n_z, 1) by default, and p is its parent's chances. As an assumption or a truth, it means the fixed chains of its
    depth.

    Args:
        states: A count, for the symbols 0..S-1, or a list of labels.
        depth: The longest context.
        strength: a, the number of outcomes that the parent's chances are worth.
        deduction: d, from 0 to below 1. It is one number, or one for each depth from 0.
        exclusion: With it, a node counts only the symbols that were new to its child, and the deepest node alone
            forecasts. Without it, every node counts every symbol, and the forecast switches among the depths.
        discount: What each visit to a context leaves of its counts.
        given: The name of a covariate of labels, known before each outcome, that is part of every context.
        extra: From 0 to 1: what m_z gains as n_z goes from 1 to 2, so that a symbol that has come again gives up more.

    >>> import hpregret as hp
    >>> hp.predict(hp.BackOffTree("abc", depth=3), "abcb" * 10).next.action
    'a'
    """

    states: Any
    depth: int
    strength: float = 8.0
    deduction: Any = 0.5
    exclusion: bool = False
    discount: float = 1.0
    given: str | None = None
    extra: float = 0.0

    def __post_init__(self) -> None:
        self._check_arguments("depth")
        takes = f"a number from 0 to below 1, or a list of {self.depth + 1} of them"
        deductions = checks.finite_array("deduction", self.deduction, takes)
        if deductions.shape not in ((), (self.depth + 1,)) or (deductions < 0).any() or (deductions >= 1).any():
            raise ValueError(f"deduction takes {takes}, not {self.deduction!r}.")
        deduction = tuple(deductions.tolist()) if deductions.ndim else float(deductions)
        extra = checks.number("extra", self.extra, "a number from 0 to 1", lambda x: 0 <= x <= 1)
        strength = checks.positive("strength", self.strength)
        self._set(strength=strength, deduction=deduction, exclusion=bool(self.exclusion), extra=extra)

    @property
    def rule(self) -> Rule:
        deductions = self.deduction if isinstance(self.deduction, tuple) else (self.deduction,) * (self.depth + 1)
        depths = "deepest" if self.exclusion else "switching"
        return Rule(Counting(self.discount, self.exclusion), self.strength, deductions, depths, extra=self.extra)  # type: ignore[arg-type]

    def draw(self, seed: int, run: int) -> Law:
        return self.unchanging.draw(seed, run)

    @property
    def unchanging(self) -> ContextTree:
        return ContextTree(self.states, self.depth, stop=0.5, given=self.given)
