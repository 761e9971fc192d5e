"""The engine's settings, and the host's side of it: when to fit, what the fits say of the steps, and looking ahead."""

import math
from dataclasses import dataclass, replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from hpregret import checks
from hpregret.adapter.layouts import SeriesLayout
from hpregret.adapter.model import ModelProgram
from hpregret.adapter.program import Program
from hpregret.adapter.stepping import short_window
from hpregret.batching import over_points
from hpregret.checks import StaleStateError
from hpregret.core import driver
from hpregret.core.forecaster import Engine, Forecaster, Posterior, Source
from hpregret.core.health import Health, in_nats
from hpregret.core.jobs import Call, Job, given_training, run
from hpregret.engines import chains
from hpregret.engines.following import IN_TURN, Following, PriorDraws
from hpregret.engines.gaussian_rules import standard_nodes
from hpregret.engines.natural.beliefs import Belief, Dense, LowRank
from hpregret.engines.natural.fits import Fit, Fitting
from hpregret.engines.natural.reading import LOCATION, Reader, varying_parts
from hpregret.engines.natural.steps import Stepping, Turns
from hpregret.filters.hidden import Sampling
from hpregret.limits import MAX_STEPPED_PARAMETERS, MAX_VARYING, check_size
from hpregret.processes.base import Carry, Local, Process, Stretch
from hpregret.processes.stepped import Stepped
from hpregret.processes.target import Target
from hpregret.progress import Advance
from hpregret.sequences.arrays import Arrays, Count, Points, Tape, joined, padded, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import quick_key
from hpregret.sequences.rounds import Rounds

_LAWS = 256
# Until there are so many rounds, and one for every four parameters, every other fit is left out.
_FEW_ROUNDS = 24
# A fit is run again, in the shape that it has found, while the R-hat of its log density is above this.
_SETTLED = 1.1
# A run warns once the fits put its loss at this many nats. At its end, this share of its rounds may go unchecked.
_MOST_LOST, _UNCHECKED = 5.0, 0.15
# A mean may explain some past rounds far worse than it ever forecast one.
_MOST_A_ROUND = 2.0


@dataclass(frozen=True, repr=False)
class NaturalGradient(Engine):
    """For 50 to 10,000 parameters: a Gaussian that takes one natural-gradient step a round, and is set right by NUTS.

    It is exact for a linear Gaussian model, and then needs no fit. Latents for each round count as more parameters.

    Args:
        chains: How many chains a fit runs.
        draws: The draws that each chain keeps.
        warmup: The steps that each chain spends adapting first.
        growth: A fit comes each time that the rounds have grown by this factor.
        nodes: The least number of points over which a forecast is averaged.
        target_acceptance: What the step size is adapted to. Raise it if transitions diverge.

    >>> import hpregret as hp
    >>> hp.NaturalGradient(growth=2).growth
    2.0
    """

    chains: int = 2
    draws: int = 200
    warmup: int = 100
    growth: float = 1.5
    nodes: int = 256
    target_acceptance: float = 0.8

    def __post_init__(self) -> None:
        self._set(
            chains=checks.whole_number("chains", self.chains, 2, 256),
            draws=checks.whole_number("draws", self.draws, 16, 2**14),
            warmup=checks.whole_number("warmup", self.warmup, 1),
            growth=checks.positive("growth", self.growth),
            nodes=checks.whole_number("nodes", self.nodes, 4, 2**14),
            target_acceptance=checks.fraction("target_acceptance", self.target_acceptance),
        )
        if self.growth <= 1:
            raise ValueError(f"growth takes a number above 1, not {self.growth!r}.")

    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        if problem := obstacle((target := source.target(horizon)).program):
            raise ValueError(f"NaturalGradient cannot follow this model: {problem}. Use hp.SMC().")
        return Stepper(self, target, seed)


def obstacle(program: Program) -> str | None:
    """Why this engine cannot take a model, if it cannot."""
    if not isinstance(program, ModelProgram) or program.observed is None:
        return "it has no distribution for each round"
    if program.choices or any(site.is_discrete for site in program.latents.values()):
        return "it has a discrete latent"
    if program.latents and not program.noise_size:
        return f"{next(iter(program.latents))!r} is a latent for each round that cannot be made from Normal noise"
    if (varying := sum(program.remembered(varying_parts).values())) > MAX_VARYING:
        return f"a round's distribution has {varying:,} varying numbers, and the limit is {MAX_VARYING:,}"
    return None


class Stepper(Following):
    longest_block = 64
    follows_one_law = False

    def __init__(self, engine: NaturalGradient, target: Target, seed: int) -> None:
        self.engine, self.model = engine, cast(ModelProgram, target.program.origin)
        parts, size = dict(self.model.remembered(varying_parts)), self.model.example["y"][0].size
        located = size * Reader(self.model).is_gaussian
        self._parts = tuple(name for name in parts if not (located and name == LOCATION))
        columns = sum(parts[name] for name in self._parts) + located
        self._nodes = np.zeros((1, 1))
        if columns > min(located, 1):
            self._nodes = standard_nodes(max(engine.nodes, 4 * columns), columns)
        super().__init__(target, len(self._nodes), seed, paths=1)
        self.forget()

    def forget(self) -> None:
        self.belief: Belief | None = None
        self._quantiles: np.ndarray | None = None
        # The rounds that have been learned, those at the last fit, and those at which the next is due.
        self.learned, self.fitted, self.due = 0, 0, int(not self.model.has_side)
        # Since the last fit: half the squares of the steps' lengths, as far as each is beyond `_MOST_A_ROUND`.
        self.surprise, self.records = 0.0, Tape()
        # A fit of all the rounds that was made to report, and changed no forecast.
        self._latest: Fit | None = None
        self._judged = 0

    def width(self, rounds: Rounds) -> int:
        return self.model.dimension**2 // 16

    def process(self) -> Process:
        """For paths, which draw their latents as the belief holds them."""
        process = self.target.process(self.paths, self.follows_one_law)
        if isinstance(process, Stepped) and isinstance(process.filter, Sampling):
            return replace(process, filter=replace(process.filter, paths=1, noise_size=self.model.noise_size))
        return process

    def _reading(self) -> tuple[Reader, Stretch]:
        if self.target.layout.has_gaps_before(self.target.length) and self.model.reads_outcomes:
            raise ValueError(f"This engine needs an exact likelihood, but {_READS_GAPS}. hp.SMC() can use an estimate.")
        stretch, reader = self.target.everything(Local(self.model)), Reader(self.model)
        remedy = "Use a smaller model or a shorter series, or hp.kalman for a linear Gaussian state."
        size = reader.size(len(stretch.made))
        check_size(size, MAX_STEPPED_PARAMETERS, "This model's vector of parameters and latents", remedy)
        if isinstance(self.target.layout, SeriesLayout) and (sliding := short_window(self.model)) and not sliding.state:
            reader = Reader(self.model, sliding, "extent" not in stretch.data)
        return reader, stretch

    def _fitting(self, purpose: int) -> Fitting:
        rng = np.random.default_rng([self.seed, purpose, self.learned])
        return Fitting(self.target.program, *self._reading(), self.learned, rng)

    def _prior(self) -> Job[tuple[np.ndarray, np.ndarray]]:
        """The median and the spread of each coordinate."""
        if self._quantiles is None:
            draws = yield PriorDraws(self.target.program, 1024, (0, 0))
            self._quantiles = np.quantile(draws, [0.159, 0.5, 0.841], axis=0)
        (low, middle, high), (reader, stretch) = self._quantiles, self._reading()
        size = reader.size(len(stretch.made))
        return padded(middle, size), padded(np.maximum((high - low) / 2, 1e-12), size, 1.0)

    def _ready(self) -> Job[Belief]:
        """The belief, with room for the latents of every round on the tape."""
        if self.belief is None:
            self.belief = yield from self._fitting(0)._replace(stop=0).from_prior(*(yield from self._prior()))
        reader, stretch = self._reading()
        if len(self.belief.mean) < (size := reader.size(len(stretch.made))):
            self.belief = self.belief.grown(size)
        return self.belief

    def _fit(self, fitting: Fitting, belief: Belief, starts: np.ndarray | None = None) -> Job[tuple[Belief, Fit]]:
        """With `starts` it is the first fit, and the belief may be far from it, so it may take more passes."""
        engine, passes = self.engine, 2 if starts is None else 4
        settings = chains.Settings(engine.warmup, engine.draws, engine.target_acceptance)
        if starts is None:
            starts = fitting.starts(belief, engine.chains)
        starts = np.where(np.isfinite((yield from fitting.at(starts[:16]))[0]).all(), starts, belief.mean)
        fit, shape, earlier, widest = None, belief, belief, (yield from self._prior())[1]
        for number in range(passes):
            new = yield from fitting.sampled(settings, shape, starts)
            if fit is None or new.record["density_r_hat"] < max(fit.record["density_r_hat"], _SETTLED):
                fit, starts, belief = new, new.points[:, -1], (yield from fitting.belief_of(new, widest))
                # Once a new shape has proved worse, the old one stays.
                shape, earlier = (shape, shape) if number and shape is earlier else (belief, shape)
            else:
                shape = earlier
            if fit.record["density_r_hat"] < _SETTLED:
                break
        assert fit is not None
        if not fit.record["acceptance"] > 0:
            raise ValueError(
                f"NUTS could not move on the first {fitting.stop:,} rounds: the model's density is zero or NaN where "
                "it began. Check the outcomes against the model's support, or give a start."
            )
        # Their mean errs by half the distance between two chains, and will serve half as many rounds again.
        first, second = (yield from fitting.at(fit.points[:2].mean(axis=1)))[2]
        return belief, fit._replace(record=fit.record | {"noise": _cost((first - second) / 2) * (engine.growth - 1)})

    def _checked(self, fitting: Fitting, belief: Belief) -> Job[tuple[Belief, Fit]]:
        """A fit, and what the steps have lost."""
        fresh, fit = yield from self._fit(fitting, belief)
        stepped, fitted = (yield from fitting.at(np.stack([belief.mean, fresh.mean])))[2]
        # The error grew from nothing, so the rounds bore half of it. The fit's own share is counted apart.
        changes = (stepped - fitted)[self.fitted :]
        lost = min(_cost(changes, np.inf) / 2, _cost(changes) / 2 + self.surprise)
        lost -= fit.record["noise"] * (1 - self.fitted / max(self.learned, 1))
        return fresh, fit._replace(record=fit.record | {"lost": max(lost, 0.0)})

    def _keep(self, belief: Belief, fit: Fit | None) -> None:
        self.belief, self.fitted, self.surprise = belief, self.learned, 0.0
        is_early = self.learned < max(_FEW_ROUNDS, self.model.dimension / 4)
        self.due = math.floor(self.engine.growth ** (1 + is_early) * self.learned) + 1
        if fit is not None:
            self.records.append(self._row(fit))

    def _row(self, fit: Fit) -> Arrays:
        own = {"position": self.learned - 1, "lost": 0.0} | fit.record
        return {name: np.array([x]) for name, x in own.items()}

    def _up_to_date(self) -> Job[Belief]:
        belief = yield from self._ready()
        if self.learned >= max(self.due, self.model.training):
            if (yield from (fitting := self._fitting(1)).is_posterior(belief)):
                self._keep(belief, None)
            else:
                self._keep(*(yield from self._checked(fitting, belief)))
        return cast(Belief, self.belief)

    def absorb(self, rounds: Rounds, start: Arrays | None, advance: Advance) -> Job[None]:
        self.target.append(rounds)
        self.forget()
        belief, self.learned = (yield from self._ready()), len(rounds)
        fitting = self._fitting(1)
        given = None if start is None else fitting.rng.choice(self.start_points(start), self.engine.chains)
        # Steps cost far less than the warm-up that NUTS would need to find the posterior's place and shape.
        for rows in np.split(np.arange(len(rounds)), range(self.block, len(rounds), self.block)):
            belief = (yield from self._stepped(belief, rows, np.ones(len(rows), bool)))[0]
            advance(len(rows))
        if (yield from fitting.is_posterior(belief)):
            return self._keep(belief, None)
        starts = fitting.starts(belief, self.engine.chains)
        if given is not None:
            starts[:, : self.model.dimension] = given
        return self._keep(*(yield from self._fit(fitting, belief, starts)))

    def read(self, start: int, stop: int, keep: bool) -> Job[Arrays]:
        summaries, with_next = [], self.target.tape.rows().get("with_next")
        is_last = np.ones(self.target.length, bool) if with_next is None else ~with_next
        while start < stop:
            belief = yield from self._up_to_date()
            ends = start + 1 + np.flatnonzero(is_last[start:stop])
            end = int(ends[ends >= max(self.due, self.model.training)].min(initial=stop))
            rows, learns, is_forecast = _turns(is_last, self.learned, start, end) if keep else _looks(start, end)
            belief, summary = yield from self._stepped(belief, rows, learns)
            if not summary["is_sound"].all():
                self.target.program.refuse_breakdown(
                    summary["lost"][(turn := summary["is_sound"].argmin()), None], rows[turn]
                )
                raise ValueError(
                    f"NaturalGradient broke down at position {rows[turn]}: the outcome is impossible under its belief, "
                    "or the step is not finite. Try hp.SMC()."
                )
            surprises = (summary.pop("length") ** 2 / 2 - _MOST_A_ROUND).clip(min=0)
            own = {name: x[is_forecast] for name, x in summary.items() if name not in (IN_TURN, "is_sound")}
            if with_next is not None:
                # Rounds that were forecast in an earlier block leave their scores to the first of this one.
                own[IN_TURN] = np.bincount((rows - start).clip(min=0), summary[IN_TURN], end - start)
                for name in (name for name in own if name.startswith("latents/")):
                    own[name][rows[learns & (rows >= start)] - start] = summary[name][learns & (rows >= start)]
            summaries.append(self.filled(own, start, end))
            if keep:
                self.surprise += surprises.sum()
                self.belief, self.learned = belief, int(rows[learns].max(initial=self.learned - 1)) + 1
            start = end
        return joined(summaries)

    def _stepped(self, belief: Belief, rows: np.ndarray, learns: np.ndarray) -> Job[tuple[Belief, Arrays]]:
        (reader, stretch), size, found = self._reading(), self.block, []
        predictor = Stepping(self._nodes, reader, self._parts)
        cells = max(*(array.size for array in belief), size * self._cells_a_round)
        for span in (slice(first, first + size) for first in range(0, len(rows), size)):
            turns = Turns(stretch, padded(rows[span], size), padded(learns[span], size), np.array(len(rows[span])))
            call = driver.advancing(self.target.program, predictor, belief, turns, cells)
            belief, summary = yield given_training(call)
            found.append({name: x[: turns.count] for name, x in summary.items()})
        return belief, joined(found)

    def _lacks_carries(self, rounds: Rounds, futures: Futures) -> bool:
        """A belief is too large to report at every round."""
        return True

    def watched_now(self, futures: Futures) -> Job[Arrays]:
        belief, process = (yield from self._up_to_date()), self.process()
        half = belief.stretched(np.random.default_rng(futures.seeds[0]).standard_normal((_LAWS, len(belief.mean))))
        points = belief.mean + np.concatenate([half, -half])
        shared = {"laws": points[:, : self.model.dimension], "weights": np.ones(len(points))}
        watched = {name: np.broadcast_to(x, (len(futures), *x.shape)) for name, x in shared.items()}
        if not self.model.latents:
            return watched
        reader, stretch = self._reading()
        call = Call(self.target.program, _carries, (reader, process), (points, stretch, np.array(self.learned)))
        return watched | self.series_carries((yield given_training(call)), futures)

    def _last_fit(self) -> Job[Fit]:
        if self._latest is None or self._latest.record["position"] != self.learned - 1:
            fit = (yield from self._checked(self._fitting(2), (yield from self._ready())))[1]
            self._latest = fit._replace(record=fit.record | {"position": np.array(self.learned - 1)})
        return self._latest

    def posterior(self, rng: np.random.Generator) -> Posterior:
        fit = run(self._last_fit())
        points = fit.points[..., : self.model.dimension]
        draws = self.target.program.constrain(points.reshape(-1, points.shape[-1]))
        draws = {name: x.reshape(*points.shape[:2], *x.shape[1:]) for name, x in draws.items()}
        return Posterior(draws, fit.statistics).completed(self.target)

    @property
    def is_bayesian(self) -> bool:
        return True

    def points(self, program: Program) -> list[np.ndarray]:
        if self.belief is None:
            return []
        offsets = np.random.default_rng(0).standard_normal((16, len(self.belief.mean))) * np.arange(16)[:, None] / 15
        points = self.belief.mean + self.belief.stretched(offsets)
        return program.points_like(self.target.program, points[:, : self.model.dimension])

    def _checked_up_to(self) -> int:
        return max(self.fitted, 0 if self._latest is None else int(self._latest.record["position"]) + 1)

    def audit(self, is_last: bool) -> Job[None]:
        if is_last and self.learned - self._checked_up_to() > max(_UNCHECKED * self.learned, 2):
            belief = yield from self._ready()
            if not (yield from self._fitting(2).is_posterior(belief)):
                yield from self._last_fit()

    def health_so_far(self) -> Health | None:
        is_new, self._judged = self.records.length > self._judged, self.records.length
        return self.health() if is_new else None

    def health(self) -> Health:
        rows = [self.records.rows()] * bool(self.records.length)
        if self._latest is not None and self._checked_up_to() > self.fitted:
            rows.append(self._row(self._latest))
        health = Health("NaturalGradient", joined(rows) if rows else {})
        if not rows:
            return health
        # A fit that was made only to check the last rounds served no forecast.
        if (noise := health.records["noise"][: self.records.length].sum()) > _MOST_LOST:
            health.add_warning(
                "unconverged",
                f"The chains of NaturalGradient's fits disagree about the outcomes, which may cost the forecasts "
                f"{in_nats(noise)}. R-hat reached {health.r_hat:.3g}. Raise warmup and draws, or reparametrise.",
            )
        elif health.records["r_hat"][-1] > _SETTLED:
            health.notes += (
                f"The last fit's chains disagree about the parameters (R-hat {health.records['r_hat'][-1]:.3g}), "
                "though hardly about the outcomes. Raise warmup and draws before you read the parameters off it.",
            )
        if (lost := health.records["lost"].sum()) > _MOST_LOST:
            health.add_warning(
                "not Gaussian",
                f"NaturalGradient's steps strayed from its fits, which cost the forecasts {in_nats(lost)}. One "
                "Gaussian cannot follow this posterior far, as with few rounds for each parameter, a funnel or several "
                "modes. Give since, to learn the first rounds in one fit, or lower growth.",
            )
        return health

    def saved(self) -> Arrays:
        belief = {} if self.belief is None else prefixed("belief", self.belief._asdict())
        counts = {"counts": np.array([self.learned, self.fitted, self.due]), "surprise": np.array(self.surprise)}
        return belief | counts | prefixed("target", self.target.saved()) | prefixed("records", self.records.rows())

    def restore(self, state: Arrays) -> None:
        if "counts" not in state:
            raise StaleStateError("It was saved when another engine was the default for its model.")
        self.target.restore(under("target", state))
        if belief := under("belief", state):
            self.belief = Dense(**belief) if "factor" in belief else LowRank(**belief)
        self.learned, self.fitted, self.due = state["counts"].tolist()
        self.surprise = float(state["surprise"])
        self.records = Tape(under("records", state))


_READS_GAPS = (
    "later rounds read outcomes that are missing. It is exact with hp.Family(model, memory=k), with hp.kalman, or with "
    "a new group after each gap"
)


def _cost(changes: np.ndarray, most: float = 2 * _MOST_A_ROUND) -> float:
    """In nats, of an error that changes each round's log-likelihood by so much."""
    with np.errstate(over="ignore"):
        return float(np.fmin(changes**2 / 2, most).sum())


def _looks(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.arange(start, stop), np.zeros(stop - start, bool), np.ones(stop - start, bool)


def _turns(is_last: np.ndarray, learned: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each turn's row, whether it learns, and whether its forecast is the one to keep."""
    turns: list[tuple[int, bool, bool]] = []
    for row in range(start, stop):
        is_alone = bool(is_last[row]) and row == learned
        turns.append((row, is_alone, True))
        if is_last[row]:
            turns += [] if is_alone else [(own, True, False) for own in range(learned, row + 1)]
            learned = row + 1
    rows, learns, is_forecast = map(np.array, zip(*turns, strict=True))
    return rows, learns, is_forecast


def _carries(
    program: Program, reader: Reader, process: Stepped, points: Points, stretch: Stretch, stop: Count
) -> Carry:
    def carry_of(point: jax.Array) -> Carry:
        parameters, data = reader.opened(point, stretch.data)
        past = process.past(stretch._replace(data=data), stop, jnp.zeros((1, len(stretch.made))))
        return process.reread(parameters, past, quick_key(jnp.array(0)))[1]

    return over_points(carry_of, points, process.slots * process.filter.sliding.window)
