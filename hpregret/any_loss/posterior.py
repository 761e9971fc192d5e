"""Online Bayes for any loss: weigh each parameter by exp(−η × its loss so far), and play the mean."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpregret import checks, devices
from hpregret.adapter.program import in_one_call
from hpregret.any_loss.guarantees import Evidence, Guarantee, guarantee_for
from hpregret.any_loss.program import LossProgram, RowLayout, check_not_nan, encode_rows
from hpregret.bounds.any_loss import gibbs_rate
from hpregret.core.forecaster import blocks_of, final_health
from hpregret.core.health import Alarm
from hpregret.display import Displayed
from hpregret.engines import SMC, Engine, Forecaster, Health
from hpregret.fit.maximum import Maximum, maximise
from hpregret.online import exports
from hpregret.online.stream import check_choices
from hpregret.processes.target import Target
from hpregret.progress import progress
from hpregret.sequences.arrays import Arrays, Tape, under
from hpregret.sequences.rounds import Rounds


@dataclass(repr=False, eq=False)
class GibbsFit(Displayed):
    """`means` maps each site to (T, ...): the posterior mean before each round. `losses` is (T,), their losses.

    `regret` and `bound` are totals over all the rounds, against the `best` fixed parameter in hindsight.

    >>> import hpregret as hp
    >>> import numpyro, numpyro.distributions as dist
    >>> prior = lambda: numpyro.sample("guess", dist.Uniform())
    >>> fit = hp.gibbs(prior, lambda at, row: abs(at["guess"] - row), [0.7] * 50, loss_range=1)
    >>> fit.means["guess"].shape == fit.losses.shape
    True
    """

    means: Arrays
    losses: np.ndarray
    learning_rate: float
    evidence: Evidence

    @cached_property
    def _hindsight(self) -> Maximum:
        target, forecaster = self.evidence.target, self.evidence.forecaster
        return maximise(target, np.ones(len(self.losses), bool), forecaster.points(target.program))

    @property
    def best(self) -> Arrays:
        """The best fixed parameter in the prior's support, found numerically."""
        best = self.evidence.target.program.constrain(self._hindsight.point[None])
        return {name: values[0] for name, values in best.items()}

    @property
    def best_loss(self) -> float:
        return -self._hindsight.log_likelihood

    @property
    def regret(self) -> float:
        return float(self.losses.sum()) - self.best_loss

    @cached_property
    def guarantee(self) -> Guarantee:
        """The theorem that applies to this engine, with its comparator and conditions, or why none does."""
        return guarantee_for(self.evidence, self._hindsight.point, self.best_loss)

    @property
    def bound(self) -> float | None:
        """The guarantee, restated as a bound on `regret`."""
        if self.guarantee.bound is None or self.guarantee.comparator_loss is None:
            return None
        return self.guarantee.comparator_loss + self.guarantee.bound - self.best_loss

    @cached_property
    def next(self) -> Arrays:
        """The posterior mean after the last round."""
        last = {name: values[-1:] for name, values in self.evidence.data.items()}
        return {
            name: values[0]
            for name, values in under("means", self.evidence.forecaster.peek(Rounds.single(np.zeros(1), last))).items()
        }

    @property
    def health(self) -> Health:
        return self.evidence.forecaster.health()

    def to_arviz(self, seed: int = 0) -> Any:
        return exports.inference_data(self.evidence.forecaster.posterior(np.random.default_rng(seed)), {})

    def _facts(self) -> Mapping[str, Any]:
        unsettled = " (a better one may exist: searches for it disagree)" if self._hindsight.doubt else ""
        facts = {
            "engine": self.health.engine,
            "rounds": f"{len(self.losses):,}",
            "learning rate": self.learning_rate,
            "total loss": float(self.losses.sum()),
            "best fixed parameter's": f"{self.best_loss:.4g}{unsettled}",
            "regret": self.regret,
        }
        if self.bound is None:
            return facts | {"bound": f"none: {self.guarantee.reason}"}
        theorem = {"by way of": self.guarantee.comparator, "given": self.guarantee.conditions}
        return facts | {"bound": f"{self.bound:.4g} ({self.guarantee.name})"} | theorem


@dataclass
class _Source:
    """Offers an engine the one target, as a family would."""

    only: Target

    def exact(self, horizon: int | None) -> Forecaster:
        raise ValueError("engine takes SMC, NUTS or StreamingVB here: a Gibbs posterior has no closed form.")

    def target(self, horizon: int | None) -> Target:
        return self.only


@in_one_call()
def gibbs(
    prior: Callable[[], Any],
    loss: Callable[[dict[str, Any], Any], Any],
    data: Any,
    learning_rate: float | None = None,
    engine: Engine | None = None,
    seed: int = 0,
    *,
    loss_range: float | tuple[float, float] | None = None,
) -> GibbsFit:
    """Follow the Gibbs posterior p_t ∝ prior × exp(−η Σ loss) through some rows of data, and play its mean.

    Args:
        prior: A NumPyro function with no arguments.
        loss: `loss(parameters, row)` returns a scalar, from a dict of sites and one row.
        data: An array, a tuple of arrays, or a DataFrame, whose rows reach the loss as dicts.
        learning_rate: η. By default it comes from `loss_range` and the number of rounds alone.
        engine: `SMC`, which is the default, `NUTS` or `StreamingVB`.
        seed: Decides every random draw.
        loss_range: B for losses in [0, B], or (low, high).

    >>> import hpregret as hp
    >>> import numpyro, numpyro.distributions as dist
    >>> prior = lambda: numpyro.sample("guess", dist.Uniform())
    >>> fit = hp.gibbs(prior, lambda at, row: abs(at["guess"] - row), [0.7] * 50, loss_range=1)
    >>> fit.next["guess"].round(1).item()
    0.7
    """
    check_choices(None, engine, seed)
    checks.instance("prior", prior, Callable, "a NumPyro function with no arguments")  # type: ignore[arg-type]
    checks.instance("loss", loss, Callable, "a function loss(parameters, row)")  # type: ignore[arg-type]
    limits, rate = _limits(loss_range), _given_rate(learning_rate, engine)
    rows, structure = encode_rows(data)
    horizon, program = len(rows["0"]), LossProgram.build(prior, loss, rows, structure)
    if rate is None:
        if limits is None:
            raise ValueError("gibbs needs a learning_rate, or a loss_range from which the theory gives one.")
        rate = gibbs_rate(limits[1] - limits[0], horizon, program.dimension)
    engine = engine or SMC()
    if hasattr(engine, "learning_rate"):
        engine = dataclasses.replace(engine, learning_rate=rate)  # type: ignore[type-var]

    target, rounds = Target(program, RowLayout(), None, horizon), Rounds.single(np.zeros(horizon), rows)
    forecaster, record = engine.start(_Source(target), seed, horizon), Tape(room=horizon)
    with devices.suited_to(forecaster.width(rounds)), progress("Learning", horizon) as advance:
        for block, summary in blocks_of(forecaster, rounds):
            record.append(summary)
            advance(len(block))
    Alarm().sound(final_health(forecaster))
    means = under("means", record.rows())
    losses = program.losses_of(means, rows)
    check_not_nan(losses)
    evidence = Evidence(forecaster, target, rows, record.rows() | {"played": losses}, rate, limits)
    return GibbsFit(means, losses, rate, evidence)


def _given_rate(learning_rate: float | None, engine: Engine | None) -> float | None:
    own = getattr(engine, "learning_rate", None)
    own = None if own == getattr(type(engine), "learning_rate", None) else own
    rate = own if learning_rate is None else checks.positive("learning_rate", learning_rate)
    if own not in (None, rate):
        raise ValueError(f"learning_rate is {rate:g} here and {own:g} on the engine. Give it once.")
    return rate


def _limits(loss_range: Any) -> tuple[float, float] | None:
    if loss_range is None:
        return None
    takes = "B for losses in [0, B], or (low, high)"
    ends = checks.finite_array("loss_range", loss_range, takes)
    ends = np.append(0, ends) if ends.ndim == 0 else ends
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise ValueError(f"loss_range takes {takes}, not {loss_range!r}.")
    return float(ends[0]), float(ends[1])
