import jax
import numpy as np
import pytest

import hpregret as hp
from hpregret.devices import float64_jit
from hpregret.sequences import running_sum


@pytest.mark.parametrize("form", [running_sum.sequential, running_sum.parallel])
@pytest.mark.parametrize(("shape", "fades"), [((), False), ((3,), False), ((2,), True)])
def test_both_forms_match_a_loop(form, shape, fades):
    rng = np.random.default_rng(0)
    table, rows, x = rng.normal(size=(9, *shape)), rng.integers(7, size=50), rng.normal(size=(50, *shape))
    keep = rng.random(x.shape) if fades else None
    after, before = float64_jit(form, static_argnums=0)(running_sum.SUM, table.copy(), rows, (keep, x))
    for t, row in enumerate(rows):
        np.testing.assert_allclose(np.asarray(before)[t], table[row], atol=1e-12)
        table[row] = table[row] * (keep[t] if fades else 1) + x[t]
    np.testing.assert_allclose(after, table, atol=1e-12)


@pytest.mark.thorough
def test_the_gpu_form_gives_the_same_run_and_certificate(monkeypatch):
    y = hp.replay(hp.Markov(3, 2), run=0, horizon=200).learner.outcomes

    def results():
        run = hp.predict(hp.Mixture([hp.ContextTree(3, 4), hp.BackOffTree(3, 2, discount=0.9)]), y)
        return run.probabilities, hp.certify(run).log_e_value

    expected, calls = results(), []
    monkeypatch.setattr(running_sum, "sequential", lambda *given: calls.append(1) or running_sum.parallel(*given))
    jax.clear_caches()
    try:
        for ours, theirs in zip(results(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10)
    finally:
        jax.clear_caches()
    assert calls
