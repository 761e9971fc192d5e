"""Envelopes on regret: arrays in, arrays out."""

from hpregret.bounds.envelopes import expected_kl, expected_tv, pathwise, tail_kl, tail_leader, tail_redundancy, tail_tv

__all__ = ["expected_kl", "expected_tv", "pathwise", "tail_kl", "tail_leader", "tail_redundancy", "tail_tv"]
