"""The posterior of the regret that a run really paid."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from hpregret import checks
from hpregret.adapter.program import in_one_call
from hpregret.certificates.certificate import assumed
from hpregret.families.user import Model
from hpregret.forecasts import Forecast, MixtureDensity, Table
from hpregret.forecasts.mixtures import distances_by_quadrature
from hpregret.forecasts.vectors import VectorMixture
from hpregret.limits import MAX_RESULT_CELLS, check_size
from hpregret.online.regret import MEANINGS, regret_by_round, spaced_times
from hpregret.online.run import Run
from hpregret.progress import progress
from hpregret.sequences.spaces import Alphabet

if TYPE_CHECKING:
    import xarray as xr

# The laws whose average places the quadrature for all of them.
_GUIDES = 16


@in_one_call()
def estimate_regret(run: Run, assume: Model | None = None, draws: int = 1000, seed: int = 0) -> "xr.Dataset":
    """Estimate the regret that a run really paid, by drawing the true law from an assumed family's posterior.

    Over `draw` and `time` the result holds `regret`, `tv`, `kl` and `log_ratio`, as a study does. The first three are
    averages over the covered rounds so far, which `rounds` counts. For a fixed truth it is no guarantee.

    Args:
        run: The result of `predict`, `score` or `Learner.run`.
        assume: Any family with a posterior, on the same outcomes. By default it is the run's own.
        draws: How many laws to draw.
        seed: Decides every random draw.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Markov(2, order=0), [0, 0] + [1] * 98)
    >>> float(hp.estimate_regret(run, draws=100)["regret"].sel(time=100).median())
    0.01
    """
    import xarray as xr

    checks.instance("run", run, Run, "the result of hp.predict")
    draws, rng = checks.whole_number("draws", draws, 1), np.random.default_rng(checks.whole_number("seed", seed))
    family, rounds = assumed(run := run.in_time_order, assume)
    covered = np.flatnonzero(family.covered(rounds) & run.scored)
    if not len(covered):
        raise ValueError("No round of this run is covered by the assumed family, so there is no regret to estimate.")
    times = spaced_times(len(run))
    times = times[times > covered[0]]
    check_size(len(MEANINGS) * draws * len(times), MAX_RESULT_CELLS, "This estimate", "Use fewer draws.")
    counts, results = np.searchsorted(covered, times), np.empty((len(MEANINGS), draws, len(times)))

    hint = run.forecaster if family is run.family and family.unchanging is family else None
    drawn = (_as_the_run_codes_it(x, run).rows(covered) for x in family.unchanging.truths(rounds, draws, rng, hint))
    ours = {name: run.record[name][covered] for name in ("losses", "log_scores")}
    truths, distances = _with_distances(drawn, run.forecasts.rows(covered))
    with progress("Estimating", draws) as advance:
        for draw, truth in enumerate(truths):
            steps = regret_by_round(truth, ours, distances(truth), run.loss, run.rounds.outcomes[covered])
            results[:, draw] = np.cumsum(steps, axis=1)[:, counts - 1]
            advance(1)
    results[:3] /= counts
    return xr.Dataset(
        {name: (("draw", "time"), x, {"long_name": MEANINGS[name]}) for name, x in zip(MEANINGS, results, strict=True)},
        {"draw": np.arange(draws), "time": times, "rounds": ("time", counts)},
        {"assume": repr(family), "loss": repr(run.loss), "loss_range": run.loss.range, "seed": int(seed)},
    )


def _as_the_run_codes_it(truth: Forecast, run: Run) -> Forecast:
    if not (isinstance(truth, Table) and isinstance(run.space, Alphabet)):
        return truth
    is_reordered = truth.space != run.space and set(truth.space.labels) == set(run.space.labels)
    return Table(
        run.space, truth.probabilities[:, truth.space.encode(run.space.labels)] if is_reordered else truth.probabilities
    )


def _with_distances(truths: Iterator[Forecast], ours: Forecast) -> tuple[Iterator[Forecast], Callable]:
    """The laws of one posterior are alike, so for numbers one quadrature serves them all."""
    if not isinstance(ours, MixtureDensity) or isinstance(ours, VectorMixture):
        return truths, lambda truth: truth.distances_to(ours)
    first = list(itertools.islice(truths, _GUIDES))
    guide = MixtureDensity.pooled(first)  # type: ignore[arg-type]
    points, masses = guide.quadrature(fineness=2)
    log_guide, log_ours = guide.log_densities(points), ours.log_densities(points)

    def distances(truth: MixtureDensity) -> tuple[np.ndarray, np.ndarray]:
        log_truth = truth.log_densities(points)
        with np.errstate(invalid="ignore"):
            logs = np.where(masses > 0, log_truth - log_guide, -np.inf)
            own = masses * np.exp(logs - logs.max(axis=1, keepdims=True))
            return distances_by_quadrature(own / own.sum(axis=1, keepdims=True), log_truth - log_ours)

    return itertools.chain(first, truths), distances
