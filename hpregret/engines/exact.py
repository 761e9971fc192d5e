from dataclasses import dataclass

from hpregret.engines.contract import Engine, Forecaster, Source


@dataclass(frozen=True, repr=False)
class Exact(Engine):
    """The family's closed form: the mixture (22) itself, with no approximation."""

    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        forecaster = source.exact(horizon)
        forecaster.is_exact = True
        return forecaster
