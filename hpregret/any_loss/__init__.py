"""Gibbs posteriors: online Bayes with any loss in place of a likelihood."""

from hpregret.any_loss.posterior import GibbsFit, gibbs

__all__ = ["GibbsFit", "gibbs"]
