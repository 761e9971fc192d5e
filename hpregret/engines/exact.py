from dataclasses import dataclass

from hpregret.core.forecaster import Engine, Forecaster, Source


@dataclass(frozen=True, repr=False)
class Exact(Engine):
    """The family's closed form: the mixture (22) itself, with no approximation.

    >>> import hpregret as hp
    >>> hp.predict(hp.Markov(2, order=0), [1], engine=hp.Exact()).next.probabilities
    array([0.25, 0.75])
    """

    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        forecaster = source.exact(horizon)
        forecaster.is_exact = True
        return forecaster
