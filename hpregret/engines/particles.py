"""The host's side of SMC and NUTS: the record of refreshes, saving, and starting again from the prior."""

import copy
import functools
import math
from dataclasses import dataclass
from typing import cast

import jax
import numpy as np
from scipy.special import softmax

from hpregret import devices
from hpregret.adapter.model import ModelProgram
from hpregret.adapter.program import Program
from hpregret.core.forecaster import Posterior, check_dimension
from hpregret.core.health import MOST_SHORTFALL, Health
from hpregret.core.jobs import Call, Job, given_training, run
from hpregret.core.predictor import BlockPredictor
from hpregret.engines import audit, reweighting
from hpregret.engines.following import Following, PriorDraws
from hpregret.engines.reweighting import EVERYTHING, NOTHING, SETTLED, Particles, Progress, Reweighting
from hpregret.processes.base import Process, Stretch
from hpregret.processes.target import Target
from hpregret.progress import Advance
from hpregret.sequences.arrays import Arrays, Tape, Tensor, joined, next_size, padded, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Numbers

# A live run is judged as one of at least this many rounds, since its first refits often struggle and matter little.
_LEAST_HORIZON = 100
# Before a run ends it is audited only each time that the doubt has doubled, which keeps its time linear.
_AUDIT_DURING, _AUDIT_AFTER = 2.0, 1.05
# An audit's filters have this many times the paths, where the particles' own estimates have over this variance.
_MORE_PATHS, _MOST_NOISE = 4, 6.0
_SAVED = ("particles", "log_weights", "step_size", "log_evidence", "lead", "reread")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Reweighted(BlockPredictor):
    """What a reweighting engine makes of a process.

    A block is a stretch and the round at which to stop. With its outcomes too, only what a run keeps comes back.
    """

    engine: Reweighting = jax.tree.static()
    process: Process = jax.tree.static()
    sizes: tuple[int, int, bool] = jax.tree.static()

    def advance(
        self, state: Particles, block: tuple[Stretch, Tensor, Tensor]
    ) -> tuple[Particles, tuple[Arrays, Tensor]]:
        program, (stretch, stop, y) = self.process.program, block
        state, summary, records = reweighting.advance(
            program, self.engine, self.process, self.sizes, state, stretch, stop
        )
        if y is not None:
            summary = cast(ModelProgram, program).outcomes.condensed({n: x[: len(y)] for n, x in summary.items()}, y)
        return state, (summary, records)


class Sampler(Following):
    def __init__(self, engine: Reweighting, target: Target, seed: int, paths: int = 0) -> None:
        check_dimension(target.program.dimension)
        self.engine, self.count = engine, math.prod(engine.shape)
        super().__init__(target, self.count, seed, paths)
        # The rate is an argument of the kernel, so that all rates share one compilation.
        self._rule = copy.copy(engine)
        self._rule._set(learning_rate=1.0)
        # Those of the rounds that it is learning.
        self._outcomes = np.zeros(0)
        self.forget()

    def forget(self) -> None:
        engine, target, seed, self.records, self._has_drawn = self.engine, self.target, self.seed, Tape(), False
        # The doubt at the latest audit, the shortfall found, and whether that was close.
        self._audit = np.zeros(3)
        # The refreshes and the rounds when `health_so_far` last had something to say.
        self._judged = 0, 0
        self.state = Particles(
            particles=np.zeros((self.count, target.program.dimension)),
            carries={},
            log_weights=np.full(self.count, -np.log(self.count)),
            pending=np.zeros(self.count),
            due=np.array(SETTLED),
            step_size=np.array(0.5),
            log_evidence=np.zeros(2),
            lead=np.array(0.0),
            statistics=engine.blank_statistics(),
            round=np.array(0),
            refreshes=np.array(0),
            reread=np.array(0),
            seed=np.random.default_rng([seed, 1]).integers(2**62),
            learning_rate=np.array(engine.learning_rate, float),
        )

    def width(self, rounds: Rounds) -> int:
        """Chains take one step after another, so their draws are not side by side."""
        return super().width(rounds) // (self.engine.shape[1] if self.state.statistics else 1)

    def _ready(self, process: Process) -> Job[None]:
        """Give the particles their first draws, and carries of the kind that the process needs."""
        program = self.target.program
        if not self._has_drawn:
            self.state = self.state._replace(particles=(yield PriorDraws(program, self.count, (self.seed, 0))))
            self._has_drawn = True
        carries = process.grown(self.state.carries, self.count)
        is_usable = process.can_use(carries, self.count)
        self.state = self.state._replace(carries=carries if is_usable else process.blank_carries(self.count))
        if not is_usable and self.state.round and self.state.carries:
            self.state = yield self._catching_up(self.state, process)

    def _call(self, state: Particles, process: Process, stop: int, has_past: bool = True) -> Call:
        if has_past:
            width = min(process.best_width(max(2**15 // (self.count * process.components), 1)), self.block)
            # Blocks shrink after a first gap, when one of the old size may be on the tape already.
            sizes, stretch = (next_size(stop - state.round, self.block), width, True), self.target.everything(process)
        else:
            sizes, stretch = (0, 1, False), self.target.recent(process, int(state.round), 1)
        y = None
        if has_past and self._condenses:
            y = padded(self._outcomes[max(len(self._outcomes) - stop + state.round, 0) :], sizes[0], np.nan)
        return self.advancing(Reweighted(self._rule, process, sizes), process, state, (stretch, np.array(stop), y))

    @property
    def _condenses(self) -> bool:
        """A CPU shares its memory with the host, where NumPy sorts far more quickly."""
        return self.use == "scores" and isinstance(self.target.space, Numbers) and devices.is_wide()

    def read(self, start: int, stop: int, keep: bool) -> Job[Arrays]:
        summaries, process, program = [], self.process(), self.target.program
        yield from self._ready(process)
        if start == 0 and program.has_side and not self.records.length:
            state, (_, records) = yield self._call((yield from self._from_scratch(self.state, process)), process, 0)
            self._keep(state._replace(log_evidence=np.zeros(2)), records)
        # A live round seldom ends in a refresh, so it goes without the past, which grows.
        is_live = stop == start + 1 and (self.target.horizon is None or (self._condenses and not keep))
        call = self._call(self.state, process, stop, has_past=not is_live)
        while True:
            state, (summary, records) = yield call
            summaries.append(self.filled(summary, start, int(state.round)))
            if state.due == SETTLED and stop == program.training:
                state = state._replace(log_evidence=np.zeros(2))
            if keep:
                self._keep(state, records)
            if state.due == SETTLED:
                return joined(summaries)
            start = int(state.round)
            if not np.isfinite(state.log_weights + state.pending).any():
                # No particle allows this outcome, but some parameter may.
                draws = yield PriorDraws(program, self.count, (self.seed, start))
                state = yield from self._from_scratch(state._replace(particles=draws), process)
            call = self._call(state, process, stop)

    def absorb(self, rounds: Rounds, start: Arrays | None, advance: Advance) -> Job[None]:
        """SMC tempers from the prior, so a start is of no use to it. Its moves cannot afford that with an estimate."""
        program = self.target.program
        if len(rounds) <= program.training or program.inexactness(not rounds.seen.all()):
            return (yield from super().absorb(rounds, start, advance))
        self.target.append(rounds)
        self.forget()
        yield from self._ready(process := self.process())
        state, has_chains = self.state._replace(round=np.array(len(rounds))), bool(self.state.statistics)
        if start is not None and len(points := self.start_points(start)) and has_chains:
            # Their spread shapes the first steps, so even a single point needs one.
            jitter = np.random.default_rng([self.seed, 3]).normal(0, 0.01, state.particles.shape)
            state = state._replace(particles=np.resize(points, jitter.shape) + jitter)
        state, (_, records) = yield self._call((yield from self._from_scratch(state, process)), process, len(rounds))
        if has_chains:
            # Once more, now that the posterior's shape is known.
            state = state._replace(due=np.array(NOTHING), refreshes=np.array(0), seed=state.seed + 1)
            state, (_, records) = yield self._call(state, process, len(rounds))
        # No forecast was made from the prior, so none was short of particles.
        records = np.where([name == "ess_before" for name in self.engine.columns], self.count, records)
        tempered = state.log_evidence[1]
        self._keep(state._replace(log_evidence=np.array([np.nan if has_chains else tempered, tempered])), records)

    def learn(self, rounds: Rounds) -> Job[Arrays]:
        """A forecast keeps only some of the paths, so it may score far worse than the kernel counts from them all."""
        before, self._outcomes = self.state.log_evidence[0], rounds.outcomes
        summary = yield from super().learn(rounds)
        self._outcomes = np.zeros(0)
        scored, tempered = self.state.log_evidence
        is_scored = self.is_bayesian and np.isfinite(scored) and self.target.length > self.target.program.training
        if is_scored and self._noise is not None:
            scores = self.forecast_from([summary]).log_scores(rounds.outcomes)
            self.state = self.state._replace(log_evidence=np.array([before + np.nansum(scores), tempered]))
        return summary

    def _keep(self, state: Particles, records: np.ndarray) -> None:
        if count := int(state.refreshes) - self.records.length:
            columns = enumerate(self.engine.columns.items())
            self.records.append({name: records[:count, n].astype(kind) for n, (name, kind) in columns})
        # Copies, since a view would keep its whole batch alive.
        self.state = jax.tree.map(np.array, state)

    def _from_scratch(self, state: Particles, process: Process) -> Job[Particles]:
        """For particles that are forward draws from the prior, and have taken in nothing."""
        even, evidence = np.full(self.count, -np.log(self.count)), np.array([state.log_evidence[0], 0])
        state = yield self._catching_up(
            state._replace(log_weights=even, due=np.array(EVERYTHING), log_evidence=evidence), process
        )
        if np.isfinite(state.pending).any():
            return state
        if not state.round:
            raise ValueError("The model's density is zero or NaN at every draw from its prior.")
        raise ValueError(f"The outcome at position {state.round - 1} has probability zero under every parameter tried.")

    def _catching_up(self, state: Particles, process: Process) -> Call:
        arrays, cells = (state, self.target.everything(process)), self.count * (process.rows_read(32) or self.paths)
        return given_training(Call(self.target.program, reweighting.caught_up, (process,), arrays, cells))

    def watched_now(self, futures: Futures) -> Job[Arrays]:
        yield from self._ready(self.process())
        shared = {"laws": self.state.particles, "weights": softmax(self.state.log_weights)}
        shared = {name: np.broadcast_to(x, (len(futures), *x.shape)) for name, x in shared.items()}
        return shared | self.series_carries(self.state.carries, futures)

    def _refreshed(self, seed: np.integer) -> Job[Particles]:
        yield from self._ready(process := self.process())
        state = self.state._replace(pending=np.zeros(self.count), due=np.array(NOTHING), seed=seed)
        return (yield self._call(state, process, int(state.round)))[0]

    def posterior(self, rng: np.random.Generator) -> Posterior:
        state = run(self._refreshed(rng.integers(2**62)))
        # Resampling leaves copies side by side, which is no order for a single chain.
        points = state.particles if state.statistics else rng.permutation(state.particles)
        draws = {
            name: x.reshape(*self.engine.shape, *x.shape[1:])
            for name, x in self.target.program.constrain(points).items()
        }
        return Posterior(draws, state.statistics).completed(self.target)

    @property
    def is_bayesian(self) -> bool:
        return self.engine.learning_rate == 1

    def points(self, program: Program) -> list[np.ndarray]:
        likely = np.random.default_rng(0).choice(self.state.particles, 256, p=softmax(self.state.log_weights))
        return program.points_like(self.target.program, likely)

    def health(self) -> Health:
        return self._health(self.target.length, _AUDIT_AFTER)

    def health_so_far(self) -> Health | None:
        refreshes, rounds, horizon = self.records.length, self.target.length, self.target.horizon
        if horizon == rounds or (refreshes == self._judged[0] and rounds < 1.125 * self._judged[1]):
            return None
        self._judged = refreshes, rounds
        return self._health(max(horizon or _LEAST_HORIZON, rounds), _AUDIT_DURING)

    @property
    def _noise(self) -> float | None:
        return float(self.state.carries["noise"].mean()) if "noise" in self.state.carries else None

    def _health(self, horizon: int, growth: float) -> Health:
        health, program = (
            Health(type(self.engine).__name__, self.records.rows()),
            self.target.program,
        )
        scored, tempered = map(float, self.state.log_evidence)
        # Nothing is scored until training ends.
        has_scores = program.observed is not None and self.target.length > program.training
        audited = functools.partial(self._audited, growth)
        progress = Progress(
            scored, tempered, self.target.length, horizon, program.dimension, self._noise, has_scores, audited
        )
        self.engine.judge(health, progress)
        return health

    def _audited(self, growth: float, doubt: float) -> tuple[float, bool]:
        latest, shortfall, _ = self._audit
        if doubt >= growth * latest:
            found, (scored, tempered) = self.estimate_evidence(), self.state.log_evidence
            lost = max(found.log_evidence - (tempered if np.isnan(scored) else scored), 0)
            # A later audit may fail where an earlier one did not, and the nats stay lost.
            is_kept = shortfall > max(lost, MOST_SHORTFALL)
            self._audit = np.array([doubt, shortfall if is_kept else lost, found.is_close])
        return float(self._audit[1]), bool(self._audit[2])

    def estimate_evidence(self) -> audit.Estimate:
        """A second estimate, which changes nothing that has been learned."""
        program, rng = self.target.program, np.random.default_rng([self.seed, 2, self.target.length])
        # Given training rounds or side data, the scores add up to a ratio of two evidences.
        is_comparable = program.observed is not None and not program.training and not program.has_side
        noise = self._noise or 0
        more = _MORE_PATHS if noise > _MOST_NOISE else 1
        if not (
            is_comparable and 0 < program.dimension <= audit.MOST_PARAMETERS and noise / more <= audit.MOST_VARIANCE
        ):
            return audit.Estimate(-np.inf, False)
        process = self.process() if more == 1 else self.target.process(more * self.paths)
        stretch, kernel = self.target.everything(process), program.compiled(audit.log_joint, process)

        def density(points: np.ndarray) -> np.ndarray:
            state = self.state._replace(carries={}, seed=rng.integers(2**62))
            return np.asarray(kernel(state, stretch, points))

        return audit.estimate_evidence(density, np.asarray(self.state.particles), self.state.log_weights, rng)

    def saved(self) -> Arrays:
        own = {name: np.asarray(getattr(self.state, name)) for name in _SAVED}
        own |= prefixed("carries", self.state.carries) | {"audit": self._audit}
        return own | prefixed("target", self.target.saved()) | prefixed("records", self.records.rows())

    def restore(self, state: Arrays) -> None:
        self.target.restore(under("target", state))
        records, self._has_drawn = under("records", state), True
        for name, kind in self.engine.records.items() if records else ():
            # A number that was not recorded when the file was written counts as 0.
            records.setdefault(name, np.zeros(len(records["position"]), kind))
        self.records = Tape(records)
        counts: Arrays = {"round": np.array(self.target.length), "refreshes": np.array(self.records.length)}
        # A file without the scores' sum can never be audited.
        self._audit = state.get("audit", np.array([0 if "log_evidence" in state else np.inf, 0, 0]))
        saved = {name: state[name] for name in _SAVED if name in state}
        self.state = self.state._replace(**saved, **counts, carries=under("carries", state))
