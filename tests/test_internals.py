"""Each thing that hpregret assumes of the insides of JAX and NumPyro. A new version must pass all of these."""

import ast
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro import deterministic, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.handlers import trace
from numpyro.primitives import Messenger

import hpregret
from hpregret.internals import (
    callbacks,
    clusters,
    distributions,
    handlers,
    indexing,
    intervals,
    jaxprs,
    loops,
    precision,
    staging,
    terms,
)
from hpregret.internals.dependence import ROW_BY_ROW, Analysis
from hpregret.internals.operations import operations_in
from hpregret.internals.splitmix import SPLITMIX

PACKAGE = Path(hpregret.__file__).parent
X = np.arange(1.0, 7)

PRIVATE_MODULES = re.compile(r"jax\.(_src|core|extend|interpreters)\b|jaxlib\b|(jax|numpyro)[\w.]*\._[a-z]")
PRIVATE_NAMES = {
    *("eqns", "invars", "outvars", "constvars", "aval", "primitive", "make_jaxpr", "Tracer"),
    *("_batch_shape", "_event_shape", "_support", "_validate_args", "gather_pytree_data_fields"),
    *("_control_flow_done", "control_flow", "_MixtureBase", "_where"),
}


def nodes(keep):
    for file in filter(keep, PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            yield f"{file.relative_to(PACKAGE)}:{getattr(node, 'lineno', 0)}", node


def touches_internals(node):
    match node:
        case ast.Import(names):
            return any(PRIVATE_MODULES.match(x.name) for x in names)
        case ast.ImportFrom(module, names):
            return any(PRIVATE_MODULES.match(f"{module}.{x.name}") for x in names)
        case ast.Attribute(_, name):
            return name in PRIVATE_NAMES or bool(PRIVATE_MODULES.match(ast.unparse(node)))
        case ast.Constant(str(text)):
            return text in PRIVATE_NAMES or bool(re.search(r"Tracer|Traced<", text))
    return False


def test_one_package_alone_touches_internals():
    assert not [at for at, node in nodes(lambda file: file.parent.name != "internals") if touches_internals(node)]
    assert sum(touches_internals(node) for _, node in nodes(lambda file: file.parent.name == "internals")) > 50


def test_no_handler_of_every_exception_drops_it():
    def swallows(node):
        if isinstance(node, ast.Call):
            return ast.unparse(node.func).endswith("suppress") and bool(
                re.search(r"\b(Base)?Exception\b", ast.unparse(node))
            )
        if not isinstance(node, ast.ExceptHandler) or (node.type and not ast.unparse(node.type).endswith("Exception")):
            return False
        return not any(isinstance(x, ast.Raise) or getattr(x, "id", "") == node.name for x in ast.walk(node))

    assert not [at for at, node in nodes(lambda file: True) if swallows(node)]


@pytest.fixture(autouse=True)
def _in_float64():
    with jax.enable_x64(True):
        yield


def scanned(y):
    def step(level, outcome):
        deterministic("level", level)
        sample(f"y_{outcome}", dist.Normal(level, 1), obs=outcome)
        return level + outcome, None

    scan(step, 0.0, y)


def test_numpyros_scan_sends_its_step_in_a_message_and_marks_its_sites():
    class Doubling(Messenger):
        def __init__(self, row=None):
            super().__init__()
            self.row = row

        def process_message(self, message):
            if handlers.is_control_flow(message):
                handlers.scan_within(message, Doubling, lambda count: 2.0 * jnp.arange(count))
            elif message["name"] == "level" and self.row is not None:
                message["value"] = self.row

    with trace() as sites, Doubling():
        scanned(X)
        deterministic("after", 1.0)
    assert sites["level"]["value"].tolist() == [0, 2, 4, 6, 8, 10]
    assert [handlers.is_scanned(sites[name]) for name in ("level", "after")] == [True, False]


def test_what_does_not_depend_on_the_argument_is_hoisted_out_of_a_function():
    def outer(x, y):
        inner = jaxprs.hoisted(lambda own: {"sum": jnp.sin(y) * own + jnp.cos(own), "fixed": jnp.exp(y)}, x)
        assert {step.primitive.name for step in jax.make_jaxpr(inner)(x).eqns} == {"mul", "cos", "add"}
        return inner(2 * x)

    assert jax.jit(outer)(0.5, 2.0) == pytest.approx({"sum": np.sin(2) + np.cos(1), "fixed": np.exp(2)})


def test_a_tracer_in_a_sites_name_is_recognised():
    assert [*map(handlers.steady_name, trace(scanned).get_trace(X))] == ["level", "y_t"]


def test_a_distributions_leaves_have_the_names_of_its_fields():
    law = dist.Normal(1.0, 2.0).to_event(0).expand([3])
    named = dict(zip(distributions.leaf_names(law), map(np.ravel, jax.tree.leaves(law)), strict=True))
    assert named == {"base_dist.loc": 1, "base_dist.scale": 2}


def test_a_distributions_batch_shape_and_support_can_be_set():
    assert distributions.rebatched(dist.Normal(X, 1), lambda shape: shape[1:]).batch_shape == ()
    law = jax.tree.map(lambda leaf: leaf, dist.Levy(1.0, 2.0))
    assert distributions.with_support(law, dist.constraints.greater_than(1)).support.lower_bound == 1


def test_a_distributions_check_of_outcomes_can_be_turned_off():
    law = dist.Exponential(1.0, validate_args=True)
    assert distributions.unvalidated(law).log_prob(-1.0) == 1
    assert jax.jit(lambda x: law.log_prob(x))(-1.0) == -np.inf


@pytest.mark.parametrize(
    ("law", "author"),
    [
        (lambda: dist.MixtureSameFamily(dist.Categorical(np.ones(6) / 6), dist.Normal(X)), "Mixture"),
        (lambda: dist.MixtureGeneral(dist.Categorical(np.ones(2) / 2), [dist.Normal(), dist.Cauchy()]), "Mixture"),
        (lambda: dist.LogNormal(), "TransformedDistribution"),
        (lambda: dist.TruncatedNormal(low=0), "LeftTruncatedDistribution"),
        (lambda: dist.ZeroInflatedDistribution(dist.Poisson(1.0), gate=0.5), "ZeroInflatedProbs"),
        (lambda: dist.Categorical(np.ones(2) / 2), "CategoricalProbs"),
    ],
)
def test_numpyros_densities_are_written_in_the_classes_that_we_name(law, author):
    assert distributions.author_of(law()) == author


def test_a_traced_value_is_told_from_a_known_one():
    assert jax.jit(lambda x: jaxprs.is_traced(x) and not jaxprs.is_traced(X))(1.0)


@pytest.mark.parametrize(
    ("function", "found"),
    [
        (jnp.sin, (False, False, False)),
        (lambda x: x[x.astype(int)], (True, False, False)),
        (lambda x: x[x[0].astype(int)], (True, False, False)),
        (lambda x: x.at[x.astype(int)].get(mode="clip"), (False, False, False)),
        (jnp.cumsum, (False, True, False)),
        (lambda x: lax.map(jnp.sin, x), (False, True, False)),
        (lambda x: lax.while_loop(lambda z: z > 1, jnp.sqrt, x[0]), (False, False, True)),
    ],
)
def test_reads_loops_and_solvers_have_the_names_that_we_know(function, found):
    assert operations_in(precision.dry_run(function, X)) == found


def test_a_scan_lists_what_is_fixed_then_its_carry_then_its_rows():
    def loop(x):
        return lax.scan(lambda carry, row: ((carry[0] * x + row, carry[1] + 2), row**2), (x, 0), x)

    (step,) = (x for x in jaxprs.steps_of(precision.dry_run(loop, X)) if x.primitive.name == "scan")
    assert (loops.parts_of_scan(step), loops.counters_of(step)) == ((1, 2), {1: 2})


@pytest.mark.parametrize(
    "read", [lambda i: jnp.asarray(X)[i], lambda i: jnp.take(X, i), jax.vmap(lambda i: jnp.asarray(X)[i])]
)
def test_an_index_from_the_end_is_wrapped_in_a_way_that_we_know(read):
    strays = jax.jit(lambda i, wraps: indexing.rounds_that_stray(read, i, wraps), static_argnums=1)
    assert strays(np.array([0, -1, 6]), True).tolist() == [False, False, True]
    assert strays(np.array([0, -1, 6]), False).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("index", "is_within"),
    [
        (lambda y: 3 * y + jnp.roll(y, 1), True),
        (lambda y: jnp.pad(y, (1, 0))[:-1] + jnp.arange(6) % 5, True),
        (lambda y: (5 * y)[0], True),
        (lambda y: np.arange(6), True),
        (lambda y: jnp.where(y > 0, 5, jnp.maximum(y - 1, 0)), True),
        (lambda y: 5 * y + jnp.roll(y, 1), False),
        (lambda y: (6 * y)[0], False),
        (lambda y: -7 * y, False),
        (lambda y: jnp.pad(y, (1, 0), constant_values=6), False),
        (lambda y: jnp.arange(7), False),
        (lambda y: jnp.arange(9) % 7, False),
        (lambda y: jnp.cumsum(y), False),
        (lambda y: (y + 0.5).astype(int) * 6, False),
        (lambda y: (y.astype(np.int8) * 100 + 100).astype(int) > 0, True),
        (lambda y: jnp.minimum(y.astype(np.int8) * 100 + 100, 5), False),
        (lambda y: (2 * y).astype(bool) + 5, False),
        (lambda y: lax.scan(lambda t, _: (t + 2, jnp.asarray(X)[t].astype(int) * 0), 0, y)[1].clip(0, 0), False),
        (lambda y: lax.cond(y[0] > 0, lambda: jnp.arange(6)[6 * y], lambda: y) > 0, False),
    ],
)
def test_an_index_is_shown_to_be_within_its_table_only_if_it_is(index, is_within):
    jaxpr = precision.dry_run(lambda y: jnp.asarray(X)[jnp.asarray(index(y), int)], np.zeros(6, int))
    assert intervals.stays_within_tables(jaxpr, [(0, 1)]) == is_within


def by_row(x):
    def mapped(x):
        return jax.vmap(lambda own: lax.while_loop(lambda z: z > 1, jnp.sqrt, own))(x)

    mapped.__name__ = ROW_BY_ROW
    return jax.jit(mapped)(x)


@pytest.mark.parametrize(
    ("function", "last"),
    [
        (lambda x: jax.nn.softplus(jax.nn.relu(x)), [0, 1, 2, 3, 4, 5]),
        (jax.checkpoint(jnp.sin), [0, 1, 2, 3, 4, 5]),
        (by_row, [0, 1, 2, 3, 4, 5]),
        (lambda x: jnp.roll(x, 2), [4, 5, 0, 1, 2, 3]),
        (lambda x: x[::-2], [5, 3, 1]),
        (lambda x: x[np.array([3, 0, -1])], [3, 0, 5]),
        (lambda x: x.at[1].set(x[4]), [0, 4, 2, 3, 4, 5]),
        (lambda x: x.reshape(2, 3).T @ jnp.ones(2), [3, 4, 5]),
        (lambda x: jnp.convolve(x, jnp.ones(3), "valid"), [2, 3, 4, 5]),
        (lambda x: lax.cond(x[2] > 0, jnp.sin, jnp.cos, x), [2, 2, 2, 3, 4, 5]),
        (lambda x: lax.scan(lambda a, b: (a + b, a), x[0], x)[1], [0, 0, 1, 2, 3, 4]),
        (lambda x: jnp.fft.fft(x).real, [5] * 6),
    ],
)
def test_each_operation_reads_the_elements_that_we_say(function, last):
    jaxpr = precision.dry_run(function, X)
    along_time = {mark.path: (True,) for mark in loops.marks_in(jaxpr)}
    (found,) = Analysis(6, along_time, False, False).evaluate(jaxpr, [terms.series("x", (6,))])
    assert found["last"].tolist() == last


def test_a_fingerprint_sees_operations_literals_and_constants_inside_calls_and_loops():
    def digest(function=jnp.sin, number=2.5, table=X, swap=False):
        def step(carry, row):
            return jax.jit(lambda a, b: function(a - b) * number + jnp.sum(table))(
                *(carry, row)[:: -1 if swap else 1]
            ), None

        return jaxprs.fingerprint(precision.dry_run(lambda x: lax.scan(step, jax.nn.relu(x[0]), x), X)).digest

    assert digest() == digest(table=X.copy())
    assert len({digest(), digest(jnp.cos), digest(number=2.5 + 1e-15), digest(table=X + 1), digest(swap=True)}) == 5


def test_what_no_result_needs_is_dropped_and_the_constants_stay():
    pruned = jaxprs.without_waste(precision.dry_run(lambda x: (jnp.sin(x), x * X)[1], X))
    assert "sin" not in {step.primitive.name for step in jaxprs.steps_of(pruned)}
    assert [np.asarray(x).tolist() for x in pruned.consts] == [X.tolist()]
    assert [jaxprs.reads(lambda a, b, n=n: (a, b)[n] * X, X, X) for n in (0, 1)] == [False, True]


def test_a_staged_function_is_traced_once_and_in_one_order_however_numpyro_lists_its_fields(monkeypatch):
    listed, runs = dist.Distribution.gather_pytree_data_fields.__func__, []

    def log_likelihoods(tails, spread, y):
        def step(level, outcome):
            with plate("sites", 2):
                sample("y", dist.StudentT(tails, level, spread), obs=outcome)
            return level + outcome.sum(), None

        runs.append(None)
        site = trace(lambda: scan(step, 0.0, y)).get_trace()["y"]
        return site["fn"].log_prob(y)

    texts, arguments = set(), (3.0, 2.0, X.reshape(3, 2))
    for reverse in (False, True):
        order = classmethod(lambda kind, reverse=reverse: tuple(sorted(listed(kind), reverse=reverse)))
        monkeypatch.setattr(dist.Distribution, "gather_pytree_data_fields", order)
        staged = staging.staged(log_likelihoods)
        texts |= {jax.jit(lambda *x, staged=staged: staged(*x)).lower(*arguments).as_text() for _ in range(2)}
    assert (len(texts), len(runs)) == (1, 2)
    np.testing.assert_allclose(staged(*arguments), jax.jit(log_likelihoods)(*arguments))


def test_a_numpy_array_that_a_function_closes_over_is_found_in_its_trace():
    table = X.copy()
    assert precision.captures_arrays(lambda x: x * table, [X])
    assert precision.captures_arrays(lambda x: lax.map(lambda row: jnp.sum(row * table), x), [X])
    assert not precision.captures_arrays(lambda x: x * np.arange(6.0) + jax.nn.softplus(x), [X])


def test_a_callback_can_be_given_float64_and_a_rule_for_vmap():
    def called(x):
        return jax.pure_callback(np.sqrt, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    assert jaxprs.fingerprint(precision.dry_run(called, X)).has_callbacks
    found = jax.jit(lambda x: callbacks.in_float64(lambda: jax.vmap(staging.staged(called))(x)))(X)
    np.testing.assert_array_equal(found, np.sqrt(X))


def test_jax_takes_a_generator_of_our_own():
    draws = jax.jit(lambda: jax.vmap(jax.random.uniform)(jax.random.split(jax.random.key(0, impl=SPLITMIX), 4096)))()
    assert (len(np.unique(draws)), draws.mean()) == (4096, pytest.approx(0.5, abs=0.02))


def test_jax_reads_a_slurm_job_from_its_variables(monkeypatch):
    job = {"JOB_ID": "7", "STEP_NODELIST": "localhost", "NTASKS": "4", "PROCID": "3", "LOCALID": "1"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    coordinator, *rest = clusters.detected(None, None, None, None)
    assert (coordinator.partition(":")[0], rest) == ("localhost", [4, 3, [1]])
