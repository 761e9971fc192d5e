"""The host's side of SMC and NUTS: the record of refreshes, saving, and starting again from the prior."""

import copy
import functools
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from hpregret.adapter.program import Program
from hpregret.core.forecaster import Posterior, check_dimension
from hpregret.core.health import MOST_SHORTFALL, Health
from hpregret.engines import audit, reweighting
from hpregret.engines.driver import Call, DeviceForecaster
from hpregret.engines.reweighting import EVERYTHING, NOTHING, SETTLED, Particles, Progress, Reweighting
from hpregret.processes.base import Process
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays, Tape, joined, next_size, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

# A live run is judged as one of at least this many rounds, since its first refits often struggle and matter little.
_LEAST_HORIZON = 100
# Before a run ends it is audited only each time that the doubt has doubled, which keeps its time linear.
_AUDIT_DURING, _AUDIT_AFTER = 2.0, 1.05
# An audit's filters have this many times the paths, where the particles' own estimates have over this variance.
_MORE_PATHS, _MOST_NOISE = 4, 6.0
_SAVED = ("particles", "log_weights", "step_size", "log_evidence", "lead", "reread")


class Sampler(DeviceForecaster):
    def __init__(self, engine: Reweighting, target: Target, seed: int, paths: int = 0) -> None:
        check_dimension(target.program.dimension)
        self.engine, self.count = engine, math.prod(engine.shape)
        super().__init__(target, self.count, seed, paths)
        # The rate is an argument of the kernel, so that all rates share one compilation.
        self._rule = copy.copy(engine)
        self._rule._set(learning_rate=1.0)
        self.forget()

    def forget(self) -> None:
        engine, target, seed, self.records, self.draws_wanted = self.engine, self.target, self.seed, Tape(), self.count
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

    def begin(self, draws: np.ndarray) -> None:
        self.state = self.state._replace(particles=draws)

    def call_for(self, start: int, stop: int) -> Call:
        process = self.process()
        self.state = self._with_carries(self.state, process)
        if start == 0 and self.target.program.has_side and not self.records.length:
            self.state = self._refreshed(self._from_scratch(self.state, process), process, keep=True)
            self.state = self.state._replace(log_evidence=np.zeros(2))
        # A live round seldom ends in a refresh, so it goes without the past, which grows.
        return self._call(self.state, process, stop, has_past=self.target.horizon is not None or stop > start + 1)

    def _call(self, state: Particles, process: Process, stop: int, has_past: bool = True) -> Call:
        if has_past:
            width = min(process.best_width(max(2**15 // (self.count * process.components), 1)), self.block)
            # Blocks shrink after a first gap, when one of the old size may be on the tape already.
            sizes, stretch = (next_size(stop - state.round, self.block), width, True), self.target.everything(process)
        else:
            sizes, stretch = (0, 1, False), self.target.recent(process, int(state.round), 1)
        return Call(reweighting.advance, (self._rule, process, sizes), (state, stretch, np.array(stop)))

    def take(self, result: Any, start: int, stop: int, keep: bool) -> Arrays:
        summaries, process = [], self.process()
        while True:
            state, summary, records = result
            summaries.append(self.filled(summary, start, int(state.round)))
            if state.due == SETTLED and stop == self.target.program.training:
                state = state._replace(log_evidence=np.zeros(2))
            if keep:
                self._keep(state, records)
            if state.due == SETTLED:
                return joined(summaries)
            start = int(state.round)
            if not np.isfinite(state.log_weights + state.pending).any():
                # No particle allows this outcome, but some parameter may.
                draws = self.target.program.draw(self.count, np.random.default_rng([self.seed, start]))
                state = self._from_scratch(state._replace(particles=draws), process)
            result = self.run(self._call(state, process, stop))

    def learn(self, result: Any, rounds: Rounds) -> Arrays:
        """A forecast keeps only some of the paths, so it may score far worse than the kernel counts from them all."""
        before, summary = self.state.log_evidence[0], super().learn(result, rounds)
        scored, tempered = self.state.log_evidence
        is_scored = self.is_bayesian and np.isfinite(scored) and self.target.length > self.target.program.training
        if is_scored and self._noise is not None:
            scores = self._forecast([summary]).log_density(rounds.outcomes)
            self.state = self.state._replace(log_evidence=np.array([before + np.nansum(scores), tempered]))
        return summary

    def _keep(self, state: Particles, records: Arrays) -> None:
        types = {"position": int, "ess_before": float} | dict(self.engine.records)
        if count := int(state.refreshes) - self.records.length:
            self.records.append({name: records[name][:count].astype(kind) for name, kind in types.items()})
        self.state = state

    def _refreshed(self, state: Particles, process: Process, keep: bool) -> Particles:
        state, _, records = self.run(self._call(state, process, int(state.round)))
        if keep:
            self._keep(state, records)
        return state

    def _from_scratch(self, state: Particles, process: Process) -> Particles:
        """For particles that are forward draws from the prior, and have taken in nothing."""
        even, evidence = np.full(self.count, -np.log(self.count)), np.array([state.log_evidence[0], 0])
        state = self._caught_up(
            state._replace(log_weights=even, due=np.array(EVERYTHING), log_evidence=evidence), process
        )
        if np.isfinite(state.pending).any():
            return state
        if not state.round:
            raise ValueError("The model's density is zero or NaN at every draw from its prior.")
        raise ValueError(f"The outcome at position {state.round - 1} has probability zero under every parameter tried.")

    def _caught_up(self, state: Particles, process: Process) -> Particles:
        return self.run(Call(reweighting.caught_up, (process,), (state, self.target.everything(process))))

    def _with_carries(self, state: Particles, process: Process) -> Particles:
        if process.can_use(carries := process.grown(state.carries, self.count), self.count):
            return state._replace(carries=carries)
        blank = process.blank_carries(self.count)
        state = state._replace(carries=blank)
        return self._caught_up(state, process) if state.round and blank else state

    def origins_now(self, futures: Futures) -> Arrays:
        state = self.state = self._with_carries(self.state, self.process())
        own = {"laws": state.particles, "weights": softmax(state.log_weights)} | self.series_carries(
            state.carries, futures
        )
        return {name: x[None] for name, x in own.items()}

    def posterior(self, rng: np.random.Generator) -> Posterior:
        process = self.process()
        unsettled: Arrays = {"pending": np.zeros(self.count), "due": np.array(NOTHING), "seed": rng.integers(2**62)}
        state = self._refreshed(self._with_carries(self.state, process)._replace(**unsettled), process, keep=False)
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
            Health(type(self.engine).__name__, pd.DataFrame(self.records.rows(), copy=True)),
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
        records, self.draws_wanted = under("records", state), 0
        for name, kind in self.engine.records.items() if records else ():
            # A number that was not recorded when the file was written counts as 0.
            records.setdefault(name, np.zeros(len(records["position"]), kind))
        self.records = Tape(records)
        counts: Arrays = {"round": np.array(self.target.length), "refreshes": np.array(self.records.length)}
        # A file without the scores' sum can never be audited.
        self._audit = state.get("audit", np.array([0 if "log_evidence" in state else np.inf, 0, 0]))
        saved = {name: state[name] for name in _SAVED if name in state}
        self.state = self.state._replace(**saved, **counts, carries=under("carries", state))
