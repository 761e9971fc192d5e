"""Bounding a run's regret from its own data."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hpregret import checks
from hpregret.adapter.program import in_one_call
from hpregret.backtests import Backtest
from hpregret.certificates.refutation import CHANGE, LONGER_MEMORY, MEMORY_OF_NUMBERS, TOGETHER, challenge
from hpregret.display import Displayed
from hpregret.families import BaseFamily, as_family
from hpregret.families.base import Fit
from hpregret.families.chains import context_numbers
from hpregret.families.user import Model
from hpregret.online.run import Run
from hpregret.sequences.alignment import is_default
from hpregret.sequences.arrays import under
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, shape_of

_ADVICE = {
    LONGER_MEMORY: "a higher order, or hp.adaptive(states), which needs none",
    CHANGE: "hp.adaptive(states), which follows change, or `given` with a label that explains it, such as the month",
    MEMORY_OF_NUMBERS: "hp.adaptive(), or lags, a season or a drifting level in the model; hp.plot.members shows which",
    TOGETHER: "`given` with a label that explains what the groups share, or one group at a time",
}
_OTHER_ADVICE = "the model that beat it; hp.compare ranks them"


@dataclass(frozen=True, repr=False)
class Certificate(Displayed):
    """What a run's own data say about its regret, per covered round.

    `bound` holds with probability 1 − `delta` if the truth is in `assume`, and is None when the data refute that. It
    needs the likeliest law in `assume`, and `maximum` says whether that came from a "closed form" or a "search". If a
    search is in doubt, `reason` says why, `refuted` is None, and `bound` is one that assumes nothing.

    `hindsight` is the regret against the best fixed rule on `assume`'s `contexts`; it assumes nothing. `refuted` is
    None where no test was possible, and False proves nothing. When it is True, `reason` says what did it.

    >>> import hpregret as hp
    >>> certificate = hp.certify(hp.predict(hp.Markov(2), [0, 1] * 50))
    >>> certificate.basis, certificate.rounds, certificate.refuted
    ('hindsight', 99, False)
    """

    bound: float | None
    hindsight: float | None
    rounds: int
    refuted: bool | None
    basis: str
    delta: float
    assume: BaseFamily
    contexts: int | None = None
    log_e_value: float | None = None
    reason: str | None = None
    maximum: str | None = None

    @property
    def advice(self) -> str | None:
        """What to try, if the assumption is refuted."""
        return _ADVICE.get(str(self.reason), _OTHER_ADVICE) if self.refuted else None

    def _facts(self) -> Mapping[str, Any]:
        verdicts = {True: f"refuted ({self.reason})", False: "not refuted, which proves nothing", None: "untested"}
        facts: dict[str, Any] = {"assumption": self.assume, f"at δ = {self.delta:g}": verdicts[self.refuted]}
        if self.bound is None:
            facts |= {"regret a round": "no bound", "what to try": self.advice}
        elif self.reason is not None:
            facts["regret a round"] = f"at most {self.bound:.4g}, whatever the truth"
            facts["no better bound, because"] = self.reason
        else:
            chance = "" if self.basis == "hindsight" else f", with probability {1 - self.delta:g}"
            facts["regret a round, if it holds"] = f"at most {self.bound:.4g}{chance}"
        agreed = "in doubt" if self.reason and not self.refuted else "independent searches agree, which is no proof"
        facts |= {
            "against the best fixed rule": self.hindsight,
            "rounds covered": f"{self.rounds:,}",
            "basis": self.basis,
            "maximum likelihood": f"search ({agreed})" if self.maximum == "search" else self.maximum,
        }
        return {name: value for name, value in facts.items() if value is not None}


@in_one_call()
def certify(
    run: Run,
    delta: float = 0.05,
    assume: Model | None = None,
    challenger: Run | None = None,
    *,
    until: int | None = None,
) -> Certificate:
    """Bound a run's average regret against an oracle that knows the true law, if that law is in an assumed family.

    Args:
        run: The result of `predict`, `score` or `Learner.run`.
        delta: δ, the chance that the guarantee may fail.
        assume: Any family on the same outcomes. By default it is the run's own.
        challenger: Another run on the same data, chosen before seeing how it did, that joins the test of `assume`.
        until: Use only this many rows, in order of time. The guarantee holds for all values of it at once.

    >>> import hpregret as hp
    >>> hp.certify(hp.predict(hp.Markov(2), [0, 1] * 50)).hindsight * 99
    1.0
    """
    checks.instance("run", run, Run, "the result of hp.predict")
    delta = checks.fraction("delta", delta)
    _check_challenger(run, challenger)
    run, challenger = run.in_time_order, None if challenger is None else challenger.in_time_order
    family, rounds = assumed(run, assume)
    covered = family.covered(rounds) & run.scored
    if until is not None:
        covered[rounds.given[checks.whole_number("until", until, 1) :]] = False
    count, most = int(covered.sum()), run.loss.range
    basis = "martingale" if family.chain is None else "hindsight"
    trivial = Certificate(most, None, count, None, basis, delta, family)
    if not count:
        return dataclasses.replace(trivial, reason="no scored round has the unbroken past that the model reads")

    fit = _best_fit(run, challenger, family, rounds, covered)
    trivial = dataclasses.replace(
        trivial, maximum="search" if fit.is_searched else None if fit.problem else "closed form"
    )
    if fit.problem:
        # No oracle does better than one that knows each outcome.
        floors = run.loss.least_losses(run.rounds.outcomes[covered], run.losses[covered])
        return dataclasses.replace(trivial, bound=float(np.mean(run.losses[covered] - floors)), reason=fit.problem)
    details: dict[str, Any] = {}
    if family.chain is None:
        kept = {name: values[covered] for name, values in run.record.items()}
        forecasts = run.forecasts.with_arrays(under("forecast", kept))
        excess = fit.total - float(kept["log_scores"].sum())
        regret = run.loss.regret_bound(under("decision", kept), forecasts, excess, delta)
    else:
        # The oracle plays one action in each context, so it does no better than the best such rule.
        cells = context_numbers(family.chain, rounds)[covered], run.rounds.outcomes[covered]
        counts = sparse.csr_array((np.ones(count), cells), shape=(cells[0].max() + 1, family.chain.states))
        regret = float(run.losses[covered].sum()) - run.loss.least_total(counts)
        details = {"hindsight": regret / count, "contexts": int(np.count_nonzero(np.diff(counts.indptr)))}
    bound = most if np.isnan(regret) else float(np.clip(regret / count, -most, most))
    certificate = dataclasses.replace(trivial, bound=bound, **details)

    verdict = challenge(run, challenger, family, covered, fit)
    if verdict is None:
        return certificate
    if verdict.log_e_value < -np.log(delta):
        return dataclasses.replace(certificate, refuted=False, log_e_value=verdict.log_e_value)
    return dataclasses.replace(
        certificate, bound=None, refuted=True, log_e_value=verdict.log_e_value, reason=verdict.cause
    )


def _best_fit(run: Run, challenger: Run | None, family: BaseFamily, rounds: Rounds, covered: np.ndarray) -> Fit:
    """A numerical search is slow, so the run keeps its result for other values of δ."""
    if run.forecaster is not None and run.forecaster.failures:
        # Which rounds are scored then depends on their own outcomes.
        return Fit(np.inf, problem="some groups failed, and their later rounds have no forecasts")
    key = "fit", family, challenger, int(covered.sum())
    hints = [each.forecaster for each in (run, challenger) if each is not None and each.forecaster is not None]
    fit = run.cache.get(key) or family.best_fit(rounds, covered, hints)
    if fit.running is None:
        run.cache[key] = fit
    return fit


def assumed(run: Run, assume: Model | None) -> tuple[BaseFamily, Rounds]:
    """The assumed family, and the run's rounds in that family's own codes."""
    if assume is None or assume is run.family:
        if run.family is None:
            raise ValueError("assume takes a family, such as hp.Markov(states): a run from score has none.")
        return run.family, run.rounds
    family = as_family(assume, "assume").bind(run.rounds.covariates, len(run), shape_of(run.space))
    rounds, ours, theirs = run.rounds, run.space, family.space
    if isinstance(ours, Alphabet) and isinstance(theirs, Alphabet) and set(ours.labels) == set(theirs.labels):
        recoded = theirs.encode([*ours.labels, None])[rounds.outcomes]
        rounds = dataclasses.replace(rounds, outcomes=recoded)
    elif not isinstance(ours, Alphabet) and type(ours) is type(theirs) and ours.measure == theirs.measure:
        theirs.encode(rounds.outcomes)
    elif not (isinstance(ours, Alphabet) and theirs == Alphabet.of(ours.size)):
        raise ValueError(f"assume takes a family with the run's outcomes, {ours}, not {theirs}.")
    if family.chain is None:
        family.check(rounds, has_gaps=not rounds.seen.all())
    return family, rounds


def _check_challenger(run: Run, challenger: Run | None) -> None:
    if challenger is not None:
        checks.instance("challenger", challenger, Run, "another result of hp.predict")
        if not same_data(run, challenger):
            raise ValueError("challenger takes a run on the same data and index, with the same kind of outcome.")


def same_data(one: Run | Backtest, other: Run | Backtest) -> bool:
    """Whether two runs' log scores are of the same outcomes, and both probabilities or both densities."""
    one, other = (own.in_time_order if isinstance(own, Run) else own for own in (one, other))
    if len(one.rounds) != len(other.rounds) or one.space.measure != other.space.measure:
        return False
    if not (one.index.equals(other.index) or is_default(one.index) or is_default(other.index)):
        return False
    seen = one.rounds.seen
    if not np.array_equal(seen, other.rounds.seen):
        return False
    if np.array_equal(*(run.space.decode(run.rounds.outcomes)[seen] for run in (one, other))):
        return True
    has_bare_codes = any(getattr(run.space, "is_range", False) for run in (one, other))
    return has_bare_codes and np.array_equal(one.rounds.outcomes, other.rounds.outcomes)
