"""Families whose parameters are tables of Dirichlet rows, which a study can draw without JAX."""

from abc import abstractmethod

from hpregret.core.predictor import Predictor
from hpregret.families.base import Law, ParametricFamily
from hpregret.families.randomness import dirichlet_rows
from hpregret.sequences.arrays import Arrays


class DirichletTables(ParametricFamily):
    concentration: float

    @property
    @abstractmethod
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Each site's shape."""

    def _draws(self, seed: int, runs: range) -> Arrays:
        return {site: dirichlet_rows(seed, runs, site, self.concentration, s) for site, s in self._shapes.items()}

    def draw(self, seed: int, run: int) -> Law:
        return self.draw_each(seed, range(run, run + 1))[0]

    def draw_each(self, seed: int, runs: range) -> list[Law]:
        tables = self._draws(seed, runs)
        return [Law(self, {site: rows[n] for site, rows in tables.items()}) for n in range(len(runs))]

    def drawn_predictors(self, seed: int, runs: range) -> Predictor | None:
        return self.law_predictor(self._draws(seed, runs))
