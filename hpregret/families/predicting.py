"""A user's `Predictor` as a family."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from hpregret.adapter.sites import explained
from hpregret.checks import ModelError
from hpregret.core.forecaster import Forecaster
from hpregret.core.predictor import Predictor, State
from hpregret.core.scanning import Form, Scanning
from hpregret.engines import Engine
from hpregret.families.base import BaseFamily, Fit
from hpregret.forecasts.closed_forms import check_closed_forms
from hpregret.forecasts.outcomes import Outcomes, Predictive
from hpregret.internals import precision
from hpregret.internals.snapshots import Snapshot
from hpregret.sequences.arrays import Arrays, under
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, Numbers, Shape, Space, shape_of

_KEPT = 32
_traced: OrderedDict[Hashable, "Traced"] = OrderedDict()


@dataclass(frozen=True, repr=False, eq=False)
class PredictorFamily(BaseFamily):
    """`as_family` wraps a predictor in this, so that its own fields may have any names."""

    predictor: Predictor
    _traced: "Traced | None" = field(default=None, init=False, repr=False)

    def __repr__(self) -> str:
        return repr(self.predictor)

    def bind(self, covariates: Arrays, length: int | None, shape: Shape | None = ()) -> "PredictorFamily":
        bound, row = copy.copy(self), {name: np.ones(x.shape[1:], x.dtype) for name, x in covariates.items()}
        with explained("The predictor"):
            bound._set(_traced=_shared(Traced(self.predictor, row)))
        return bound

    @property
    def traced(self) -> "Traced":
        return self._traced or self.bind({}, None).traced

    @property
    def space(self) -> Space:
        space, labels = self.traced.form.outcomes.space, getattr(self.predictor, "states", None)
        if labels is None or not isinstance(space, Alphabet):
            return space
        if (own := Alphabet.of(labels)).size != space.size:
            raise ValueError(f"There are {own.size} states, but the predictor's forecasts are of {space.size} symbols.")
        return own

    @property
    def covariates(self) -> frozenset[str]:
        return frozenset(() if self._traced is None else self._traced.row)

    def forecaster(self, engine: Engine | None, seed: int, horizon: int | None) -> Forecaster:
        """Like a law it leaves an engine nothing to do, so it can be mixed with models that need one."""
        return Scanning(self.traced, self.traced.form, self.space)

    def exact_predictor(self) -> Predictor | None:
        return self.traced if isinstance(self.space, Alphabet) and not self.covariates else None

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        return Fit(np.inf, problem="a predictor names no laws among which the true one lies. Give a family in assume")

    def signature(self) -> np.ndarray:
        """Its scores on a few fixed rounds."""
        count, usual = 8, np.array(self.space.usual_values, float)[[0, 1, 1, 0, 0, 0, 1]]
        outcomes = np.resize(usual, (count, *shape_of(self.space)))
        covariates = {name: np.stack([x] * count) for name, x in self.traced.row.items()}
        rounds = Rounds.single(outcomes.astype(np.int32) if isinstance(self.space, Alphabet) else outcomes, covariates)
        try:
            return self.forecaster(None, 0, count).advance(rounds).log_density(rounds.outcomes)
        except ModelError:
            # These rounds are not the user's, and may be ones that the predictor cannot take.
            return np.full(count, np.nan)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, PredictorFamily) and (self._traced or self) is other._traced)

    def __hash__(self) -> int:
        return hash(type(self.predictor))


@jax.tree_util.register_static
class Traced(Predictor):
    """What a predictor's methods computed when it was given, in float64. A later change to it changes nothing here."""

    def __init__(self, predictor: Predictor, row: Arrays) -> None:
        self.row = row

        def everything(row: Arrays) -> Any:
            state = predictor.init()
            law = predictor.forecast(state, row)
            outcome = jnp.zeros(law.shape(), int if law.support.is_discrete else float)
            return law, predictor.update(state, row, outcome), predictor.skip(state, row)

        with precision.tracing(precision.captures_arrays(everything, [row])):
            self._first = jax.tree.map(np.array, predictor.init())
            self.form = Form(_outcomes_of(predictor, self._first, row))
            outcome = np.zeros(shape_of(self.form.outcomes.space), self.form.outcomes.dtype)
            self._first = first = _with_steady_types(predictor, self._first, row, outcome)

            def as_first(method: Callable) -> Callable:
                return lambda *given: jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), method(*given), first)

            def readout(state: State, row: Arrays) -> Arrays:
                return self.form.outcomes.predictive(predictor.forecast(state, row)).readout

            self._readout = Snapshot(readout, first, row)
            self._update = Snapshot(as_first(predictor.update), first, row, outcome)
            self._skip = Snapshot(as_first(predictor.skip), first, row)

    def __deepcopy__(self, memo: dict) -> "Traced":
        return self

    def __repr__(self) -> str:
        return "Traced()"

    @property
    def key(self) -> Hashable:
        """Equal for predictors that compute the same."""
        first, structure = jax.tree.flatten(self._first)
        methods = (method.key for method in (self._readout, self._update, self._skip))
        outcomes = self.form.outcomes
        return outcomes.kind.structure, outcomes.space, structure, *(x.tobytes() for x in first), *self.row, *methods

    def init(self) -> State:
        return self._first

    def forecast(self, state: State, covariates: Arrays) -> Distribution:
        return Predictive(self.form.outcomes, self._readout(state, covariates))

    def update(self, state: State, covariates: Arrays, outcome: Array) -> State:
        return self._update(state, covariates, outcome.astype(self.form.outcomes.dtype))

    def skip(self, state: State, covariates: Arrays) -> State:
        return self._skip(state, covariates)


def _shared(traced: Traced) -> Traced:
    """An earlier one that computes the same takes its place, with its compiled code."""
    if (key := traced.key) not in _traced:
        _check_distribution(traced)
    _traced[key] = traced = _traced.pop(key, traced)
    if len(_traced) > _KEPT:
        _traced.popitem(last=False)
    return traced


def _outcomes_of(predictor: Predictor, state: State, row: Arrays) -> Outcomes:
    """The state is traced, so that a bound which depends on it is not taken for a fixed one."""
    found = []

    def inspect(inputs: tuple[State, Arrays]) -> None:
        law = predictor.forecast(*inputs)
        if not isinstance(law, Distribution) or len(law.shape()) > 1:
            given = f"one of shape {law.shape()}" if isinstance(law, Distribution) else type(law).__name__
            raise ModelError(f"forecast must return a NumPyro distribution of one number or one vector, not {given}.")
        found.append(Outcomes.of_round(law))

    precision.dry_run(inspect, (state, row))
    return found[0]


def _with_steady_types(predictor: Predictor, first: State, row: Arrays, outcome: np.ndarray) -> State:
    """A state that begins as whole numbers may not stay so."""

    def widened(name: str, first: State, after: State) -> State:
        before, now = (jax.tree.map(jnp.shape, state) for state in (first, after))
        if before != now:
            raise ModelError(f"{name} must return a state like that of init, with the shapes {before}, not {now}.")
        return jax.tree.map(lambda x, y: x.astype(np.result_type(x, y.dtype)), first, after)

    while True:
        wider = widened("update", first, jax.eval_shape(lambda *given: predictor.update(*given), first, row, outcome))
        wider = widened("skip", wider, jax.eval_shape(lambda *given: predictor.skip(*given), wider, row))
        if jax.tree.all(jax.tree.map(lambda x, y: x.dtype == y.dtype, first, wider)):
            return first
        first = wider


def _check_distribution(traced: Traced) -> None:
    """Decide which closed forms to trust, from the forecasts of a few fixed rounds."""
    outcomes = traced.form.outcomes
    kind, space = getattr(outcomes.kind, "component", outcomes.kind), getattr(outcomes.space, "each", outcomes.space)
    if kind is None or not isinstance(space, Numbers):
        return
    leaves = jax.device_get(traced.form.compiled(_probes)(traced))
    if problem := check_closed_forms(kind, space, leaves | {"component": np.zeros((4, 1), int)}):
        raise ModelError(problem)


def _probes(form: Form, traced: Traced) -> Arrays:
    def step(state: State, outcome: Array) -> tuple[State, Arrays]:
        leaves = under("leaf", traced.forecast(state, traced.row).readout)
        outcome = jnp.full(shape_of(form.outcomes.space), outcome)
        return traced.update(state, traced.row, outcome), {name: x[None] for name, x in leaves.items()}

    leaves = jax.lax.scan(step, traced.init(), jnp.resize(jnp.array(form.outcomes.space.usual_values, float), (28,)))[1]
    return {name: x[::9] for name, x in leaves.items()}
