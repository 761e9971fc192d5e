"""The host's side of SMC and NUTS: the record of refreshes, saving, and starting again from the prior."""

import copy
import functools
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from hpregret.engines import audit, reweighting
from hpregret.engines.contract import Posterior, check_dimension
from hpregret.engines.driver import Call, DeviceForecaster
from hpregret.engines.health import MOST_SHORTFALL, Health
from hpregret.engines.reweighting import EVERYTHING, NOTHING, SETTLED, Cloud, Progress, Reweighting
from hpregret.sequences.arrays import Arrays, Tape, joined, next_size, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds
from hpregret.targets.processes import Process
from hpregret.targets.program import Program
from hpregret.targets.target import Target

# A live run is judged as one of at least this many rounds, since its first refits often struggle and matter little.
_LEAST_HORIZON = 100
# Before a run ends it is audited only each time that the doubt has doubled, which keeps its time linear.
_AUDIT_DURING, _AUDIT_AFTER = 2.0, 1.05
# An audit's filters have this many times the paths, where the particles' own estimates have over this variance.
_MORE_PATHS, _MOST_NOISE = 4, 6.0
_SAVED = ("particles", "log_weights", "step_size", "log_evidence", "lead", "reread")


class Particles(DeviceForecaster):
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
        self.cloud = Cloud(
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
        self.cloud = self.cloud._replace(particles=draws)

    def call_for(self, start: int, stop: int) -> Call:
        process = self.process()
        self.cloud = self._with_carries(self.cloud, process)
        if start == 0 and self.target.program.has_side and not self.records.length:
            self.cloud = self._refreshed(self._from_scratch(self.cloud, process), process, keep=True)
            self.cloud = self.cloud._replace(log_evidence=np.zeros(2))
        # A live round seldom ends in a refresh, so it goes without the past, which grows.
        return self._call(self.cloud, process, stop, has_past=self.target.horizon is not None or stop > start + 1)

    def _call(self, cloud: Cloud, process: Process, stop: int, has_past: bool = True) -> Call:
        if has_past:
            width = min(process.best_width(max(2**15 // (self.count * process.components), 1)), self.block)
            # Blocks shrink after a first gap, when one of the old size may be on the tape already.
            sizes, stretch = (next_size(stop - cloud.round, self.block), width, True), self.target.everything(process)
        else:
            sizes, stretch = (0, 1, False), self.target.recent(process, int(cloud.round), 1)
        return Call(reweighting.advance, (self._rule, process, sizes), (cloud, stretch, np.array(stop)))

    def take(self, result: Any, start: int, stop: int, keep: bool) -> Arrays:
        summaries, process = [], self.process()
        while True:
            cloud, summary, records = result
            summaries.append(self.filled(summary, start, int(cloud.round)))
            if cloud.due == SETTLED and stop == self.target.program.training:
                cloud = cloud._replace(log_evidence=np.zeros(2))
            if keep:
                self._keep(cloud, records)
            if cloud.due == SETTLED:
                return joined(summaries)
            start = int(cloud.round)
            if not np.isfinite(cloud.log_weights + cloud.pending).any():
                # No particle allows this outcome, but some parameter may.
                draws = self.target.program.draw(self.count, np.random.default_rng([self.seed, start]))
                cloud = self._from_scratch(cloud._replace(particles=draws), process)
            result = self.run(self._call(cloud, process, stop))

    def learn(self, result: Any, rounds: Rounds) -> Arrays:
        """A forecast keeps only some of the paths, so it may score far worse than the kernel counts from them all."""
        before, summary = self.cloud.log_evidence[0], super().learn(result, rounds)
        scored, tempered = self.cloud.log_evidence
        is_scored = self.is_bayesian and np.isfinite(scored) and self.target.length > self.target.program.training
        if is_scored and self._noise is not None:
            scores = self._forecast([summary]).log_density(rounds.outcomes)
            self.cloud = self.cloud._replace(log_evidence=np.array([before + np.nansum(scores), tempered]))
        return summary

    def _keep(self, cloud: Cloud, records: Arrays) -> None:
        types = {"position": int, "ess_before": float} | dict(self.engine.records)
        if count := int(cloud.refreshes) - self.records.length:
            self.records.append({name: records[name][:count].astype(kind) for name, kind in types.items()})
        self.cloud = cloud

    def _refreshed(self, cloud: Cloud, process: Process, keep: bool) -> Cloud:
        cloud, _, records = self.run(self._call(cloud, process, int(cloud.round)))
        if keep:
            self._keep(cloud, records)
        return cloud

    def _from_scratch(self, cloud: Cloud, process: Process) -> Cloud:
        """For particles that are forward draws from the prior, and have taken in nothing."""
        even, evidence = np.full(self.count, -np.log(self.count)), np.array([cloud.log_evidence[0], 0])
        cloud = self._caught_up(
            cloud._replace(log_weights=even, due=np.array(EVERYTHING), log_evidence=evidence), process
        )
        if np.isfinite(cloud.pending).any():
            return cloud
        if not cloud.round:
            raise ValueError("The model's density is zero or NaN at every draw from its prior.")
        raise ValueError(f"The outcome at position {cloud.round - 1} has probability zero under every parameter tried.")

    def _caught_up(self, cloud: Cloud, process: Process) -> Cloud:
        return self.run(Call(reweighting.caught_up, (process,), (cloud, self.target.everything(process))))

    def _with_carries(self, cloud: Cloud, process: Process) -> Cloud:
        if process.can_use(carries := process.grown(cloud.carries, self.count), self.count):
            return cloud._replace(carries=carries)
        blank = process.blank_carries(self.count)
        cloud = cloud._replace(carries=blank)
        return self._caught_up(cloud, process) if cloud.round and blank else cloud

    def origins_now(self, futures: Futures) -> Arrays:
        cloud = self.cloud = self._with_carries(self.cloud, self.process())
        own = {"laws": cloud.particles, "weights": softmax(cloud.log_weights)} | self.thread_carries(
            cloud.carries, futures
        )
        return {name: x[None] for name, x in own.items()}

    def posterior(self, rng: np.random.Generator) -> Posterior:
        process = self.process()
        unsettled: Arrays = {"pending": np.zeros(self.count), "due": np.array(NOTHING), "seed": rng.integers(2**62)}
        cloud = self._refreshed(self._with_carries(self.cloud, process)._replace(**unsettled), process, keep=False)
        # Resampling leaves copies side by side, which is no order for a single chain.
        points = cloud.particles if cloud.statistics else rng.permutation(cloud.particles)
        draws = {
            name: x.reshape(*self.engine.shape, *x.shape[1:])
            for name, x in self.target.program.constrain(points).items()
        }
        return Posterior(draws, cloud.statistics).completed(self.target)

    @property
    def is_bayesian(self) -> bool:
        return self.engine.learning_rate == 1

    def points(self, program: Program) -> list[np.ndarray]:
        likely = np.random.default_rng(0).choice(self.cloud.particles, 256, p=softmax(self.cloud.log_weights))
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
        return float(self.cloud.carries["noise"].mean()) if "noise" in self.cloud.carries else None

    def _health(self, horizon: int, growth: float) -> Health:
        health, program = (
            Health(type(self.engine).__name__, pd.DataFrame(self.records.rows(), copy=True)),
            self.target.program,
        )
        scored, tempered = map(float, self.cloud.log_evidence)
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
            found, (scored, tempered) = self.estimate_evidence(), self.cloud.log_evidence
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
            cloud = self.cloud._replace(carries={}, seed=rng.integers(2**62))
            return np.asarray(kernel(cloud, stretch, points))

        return audit.estimate_evidence(density, np.asarray(self.cloud.particles), self.cloud.log_weights, rng)

    def state(self) -> Arrays:
        own = {name: np.asarray(getattr(self.cloud, name)) for name in _SAVED}
        own |= prefixed("carries", self.cloud.carries) | {"audit": self._audit}
        return own | prefixed("target", self.target.state()) | prefixed("records", self.records.rows())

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
        self.cloud = self.cloud._replace(**saved, **counts, carries=under("carries", state))
