"""Every univariate NumPyro distribution as an outcome, against SciPy or against its own density."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import transforms
from scipy import integrate, stats

import hpregret as hp
from hpregret.forecasts import scalars
from hpregret.losses import Costs, Squared

LEVELS = np.array([0.05, 0.3, 0.6, 0.95])


def fixed(law):
    return hp.Family(lambda y: numpyro.sample("y", law(), obs=y)).at()


def shifted(base, loc, scale=1):
    return dist.TransformedDistribution(base, transforms.AffineTransform(loc, scale))


def mixed(*parts, **options):
    return dist.MixtureGeneral(dist.Categorical(jnp.array([0.4, 0.6])), list(parts), **options)


ARGUMENTS = {"total_count": 30, "low": 0.5, "high": 4, "probs": 0.3, "gate": 0.2, "quantile": 0.3, "df": 5.0}
SPECIAL = {
    "BetaNegativeBinomial": lambda: dist.BetaNegativeBinomial(6.0, 3.0, 4.0),
    "BetaProportion": lambda: dist.BetaProportion(0.3, 5.0),
    "CategoricalLogits": lambda: dist.CategoricalLogits(jnp.array([0.0, 1, -2, 0.5])),
    "CategoricalProbs": lambda: dist.CategoricalProbs(jnp.array([0.2, 0.5, 0.3])),
    "DiscreteUniform": lambda: dist.DiscreteUniform(2, 8),
    "DoublyTruncatedPowerLaw": lambda: dist.DoublyTruncatedPowerLaw(-1.5, 0.5, 4.0),
    "ExpandedDistribution": lambda: dist.Normal(1, 2).expand([1]),
    "FoldedDistribution": lambda: dist.FoldedDistribution(dist.Normal(1, 2)),
    "HurdleLogNormal": lambda: dist.HurdleLogNormal(0.2, 1.0, 0.5),
    "LogNormal": lambda: dist.LogNormal(1.0, 0.5),
    "HurdleLogits": lambda: dist.HurdleLogits(dist.NegativeBinomial2(3.0, 2.0), -1.0),
    "HurdleProbs": lambda: dist.HurdleProbs(dist.Weibull(2.0, 1.5), 0.2),
    "LeftTruncatedDistribution": lambda: dist.TruncatedDistribution(dist.StudentT(5.0, 1, 2), low=0.5),
    "LeftTruncatedGamma": lambda: dist.TruncatedGamma(2.5, 1.5, low=0.5),
    "LowerTruncatedPowerLaw": lambda: dist.LowerTruncatedPowerLaw(-4.0, 0.5),
    "MixtureGeneral": lambda: mixed(dist.Normal(-1, 1), dist.Exponential(0.5), support=dist.constraints.real),
    "MixtureSameFamily": lambda: dist.MixtureSameFamily(
        dist.Categorical(jnp.array([0.4, 0.6])), dist.Poisson(jnp.array([2.0, 9]))
    ),
    "OrderedLogistic": lambda: dist.OrderedLogistic(0.5, jnp.array([-1.0, 1.2])),
    "RightTruncatedDistribution": lambda: dist.TruncatedDistribution(dist.Logistic(1, 2), high=0.5),
    "RightTruncatedGamma": lambda: dist.TruncatedGamma(2.5, 1.5, high=2.0),
    "TransformedDistribution": lambda: dist.TransformedDistribution(dist.Normal(1, 1), transforms.SigmoidTransform()),
    "TwoSidedTruncatedDistribution": lambda: dist.TruncatedDistribution(dist.Laplace(1, 2), low=2.0, high=5.0),
    "TwoSidedTruncatedGamma": lambda: dist.TruncatedGamma(2.5, 1.5, low=0.5, high=2.0),
    "ZeroInflatedLogits": lambda: dist.ZeroInflatedLogits(dist.Binomial(2000, 0.002), -1.0),
    "ZeroInflatedProbs": lambda: dist.ZeroInflatedProbs(dist.Geometric(0.3), 0.2),
}
NO_MEAN = {"Cauchy", "HalfCauchy", "Levy"}
# These are not the distribution of one number, or are refused by name.
OTHERS = ("Censored", "Copula", "Delta", "Dirichlet", "Euler", "Gaussian", "Improper", "Independent", "LKJ", "Masked")
OTHERS += ("Matrix", "Multi", "CAR", "Circulant", "Projected", "Sine", "Unit", "Wishart", "ZeroSum")
CLASSES = [
    name
    for name in dist.__all__
    if inspect.isclass(getattr(dist, name)) and name != "Distribution" and not any(word in name for word in OTHERS)
]


def example_of(name):
    kind = getattr(dist, name)
    names = [x for x in inspect.signature(kind.__init__).parameters if x not in ("self", "validate_args", "is_sparse")]
    names = [x for x in names if x != "batch_shape"]
    return SPECIAL.get(name, lambda: kind(**{x: ARGUMENTS.get(x, 2.5 + n) for n, x in enumerate(names)}))


class ByItsDensity:
    """NumPyro's log_prob on a fine grid, summed in NumPy. A hurdle's lump at 0 is set aside."""

    def __init__(self, make, lump):
        with jax.enable_x64(True):
            law = make()
            self.whole, support = law.support.is_discrete, law.support
            low, high = float(getattr(support, "lower_bound", -1e9)), float(getattr(support, "upper_bound", 1e9))
            middle = np.clip(0, low, high)
            steps = np.linspace(*np.arcsinh((np.array([low, high]) - middle) * 1e3), 200_001)[1:-1]
            self.x = np.arange(3000) if self.whole else middle + np.sinh(steps) / 1e3
            log_prob = jax.jit(lambda x: jnp.where(support(x), law.log_prob(x), -jnp.inf))
            self.density = np.exp(np.ravel(log_prob(self.x)))
        self.totals = self.total_of(self.density) + lump * (self.x >= 0)

    def total_of(self, values):
        return np.cumsum(values) if self.whole else integrate.cumulative_trapezoid(values, self.x, initial=0)

    def mean_of(self, function):
        return self.total_of(function(self.x) * self.density)[-1]


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.thorough
def test_each_univariate_distribution_agrees_with_its_density(name):
    make = example_of(name)
    lump = 0.2 * (name in ("HurdleGamma", "HurdleLogNormal", "HurdleProbs"))
    own = ByItsDensity(make, lump)
    assert own.totals[-1] == pytest.approx(1, abs=2e-4)
    rows = np.searchsorted(own.totals, LEVELS)
    y = np.where(lump > LEVELS, 0, own.x[rows])
    run = hp.predict(fixed(make), y)
    np.testing.assert_allclose(run.quantiles(LEVELS)[0], y, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(np.exp(run.log_scores), np.where(lump > LEVELS, lump, own.density[rows]), rtol=1e-6)
    below, up_to = run.forecasts.chances_around(run.rounds.outcomes)
    np.testing.assert_allclose(up_to, own.totals[rows], atol=2e-4)
    np.testing.assert_allclose(up_to - below, own.density[rows] if own.whole else lump * (y == 0), atol=1e-6)
    if name in NO_MEAN:
        with pytest.warns(RuntimeWarning, match="tails"):
            assert not np.isfinite(run.mean).any()
    else:
        np.testing.assert_allclose(run.mean, own.mean_of(lambda x: x), rtol=5e-4, atol=1e-5)


class WrongCdf(dist.Normal):
    def cdf(self, value):
        return super().cdf(value + 1)

    @property
    def mean(self):
        return self.loc + 1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: shifted(dist.LogNormal(0.0, 0.5), 5.0), stats.lognorm(0.5, 5)),
        (lambda: shifted(dist.Gamma(2.0, 1.0), 5.0, 2.0), stats.gamma(2, 5, 2)),
        (lambda: shifted(dist.Poisson(3.5), 1), stats.poisson(3.5, 1)),
        (lambda: shifted(dist.Binomial(10, 0.7), 10, -1), stats.binom(10, 0.3)),
        (lambda: dist.Binomial(10**6, 0.3), stats.binom(10**6, 0.3)),
        (lambda: dist.BetaBinomial(2.0, 5.0, 10**5), stats.betabinom(10**5, 2, 5)),
        (lambda: dist.Poisson(1e8), stats.poisson(1e8)),
        (lambda: dist.TruncatedNormal(-12.0, 0.2, low=0.0), stats.truncnorm(60, np.inf, -12, 0.2)),
        (lambda: dist.TruncatedNormal(12.0, 0.2, high=0.0), stats.truncnorm(-np.inf, -60, 12, 0.2)),
        (lambda: dist.TruncatedNormal(-12.0, 0.2, low=0.0, high=1.0), stats.truncnorm(60, 65, -12, 0.2)),
        (lambda: WrongCdf(1e6, 2.0), stats.norm(1e6, 2)),
    ],
)
@pytest.mark.thorough
def test_awkward_distributions_against_scipy(ours, theirs):
    y, whole = theirs.ppf(LEVELS), hasattr(theirs, "logpmf")
    run = hp.predict(fixed(ours), y, Costs([[0, 1], [1, 0]], edges=[y[2]]))
    np.testing.assert_allclose(run.log_scores, (theirs.logpmf if whole else theirs.logpdf)(y), atol=1e-5)
    np.testing.assert_allclose(run.quantiles(LEVELS)[0], y, atol=1e-4 * theirs.std())
    np.testing.assert_allclose(run.mean, theirs.mean(), atol=1e-4 * theirs.std())
    assert ((theirs.cdf(y - whole) - 1e-5 <= run.pit) & (run.pit <= theirs.cdf(y) + 1e-5)).all()
    np.testing.assert_allclose(run.decision["cells"][:, 0], theirs.cdf(y[2]), atol=1e-5)


@pytest.mark.thorough
def test_a_truncated_normal_under_a_wide_prior():
    def model(y):
        mu, s = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("s", dist.HalfNormal(2))
        numpyro.sample("y", dist.TruncatedNormal(mu, s, low=0), obs=y)

    y = stats.truncnorm(-1, np.inf, 1, 1).rvs(60, random_state=0)
    run = hp.predict(model, y, Squared(0, 5), hp.SMC(256))
    assert np.isfinite([run.actions, run.mean, run.pit, run.log_scores]).all()
    (part,) = run.forecasts.parts
    loc, scale = part.leaves["base_dist.loc"], part.leaves["base_dist.scale"]
    parts = stats.truncnorm(-loc / scale, np.inf, loc, scale)
    for level, quantiles in zip(LEVELS, run.quantiles(LEVELS).T, strict=True):
        np.testing.assert_allclose((part.weights * parts.cdf(quantiles[:, None])).sum(axis=1), level, atol=1e-6)


def test_the_tobit_model_that_the_refusal_offers():
    def censored(y, flags):
        numpyro.sample("y", dist.RightCensoredDistribution(dist.Exponential(1.0), censored=flags), obs=y)

    def tobit(y):
        numpyro.sample("y", dist.LeftCensoredDistribution(dist.Normal(0.5, 1), censored=y <= 0), obs=y)

    for model, covariates in [(censored, {"flags": [True, False]}), (tobit, None)]:
        with pytest.raises(ValueError, match=r"is censored.*Tobit"):
            hp.predict(model, [0.0, 1.0], covariates=covariates)
    hurdle = fixed(lambda: dist.HurdleDistribution(dist.TruncatedNormal(0.5, 1, low=0), gate=dist.Normal(0.5).cdf(0)))
    run, normal = hp.predict(hurdle, [0.0, 1.0]), stats.norm(0.5)
    np.testing.assert_allclose(run.log_scores, [normal.logcdf(0), normal.logpdf(1)])
    np.testing.assert_allclose(run.next.quantiles(LEVELS), normal.ppf(LEVELS).clip(0))
    assert 0 < run.pit[0] < normal.cdf(0)


def test_a_lump_of_probability_is_never_taken_for_a_density():
    spike = fixed(lambda: mixed(dist.Delta(0.0), dist.Normal(0, 1), support=dist.constraints.real))
    plain, y = fixed(lambda: dist.Normal(0, 1)), [0.0, 1.0]
    run = hp.predict(spike, y)
    np.testing.assert_allclose(np.exp(run.log_scores), [0.4, 0.6 * stats.norm.pdf(1)])
    np.testing.assert_allclose(run.next.quantiles([0.15, 0.31, 0.69]), [stats.norm.ppf(0.25), 0, 0])
    for mistake in (
        lambda: hp.compare([run, hp.predict(plain, y)]),
        lambda: hp.certify(run, assume=plain),
        lambda: hp.predict(hp.Mixture([spike, plain]), y),
    ):
        with pytest.raises(ValueError, match="outcome"):
            mistake()


class Doubled(dist.Normal):
    def log_prob(self, value):
        return super().log_prob(value) + np.log(2)


@pytest.mark.parametrize(
    "law",
    [
        lambda: Doubled(0.0, 1.0),
        lambda: shifted(dist.Poisson(3.5), 0.5),
        lambda: mixed(dist.Poisson(3.0), dist.Normal(0, 1), support=dist.constraints.real),
    ],
)
def test_a_density_that_does_not_sum_to_one_is_refused(law):
    with pytest.raises(ValueError, match="total probability"):
        hp.predict(fixed(law), [1, 2])


def test_gradients_survive_an_outcome_that_one_part_cannot_give():
    def log_density(rate):
        law = mixed(dist.Normal(0, 1), shifted(dist.Gamma(2.0, rate), 5.0), support=dist.constraints.real)
        return scalars.read(law).log_density(jnp.array([1.0, 6.0])).sum()

    assert jax.grad(log_density)(1.5) == pytest.approx(2 / 1.5 - 1, abs=1e-4)


@pytest.mark.thorough
def test_heavy_tails_are_explained_and_have_a_median():
    def model(y):
        numpyro.sample("y", dist.StudentT(numpyro.sample("df", dist.Gamma(2, 0.1)), 3, 1), obs=y)

    run = hp.predict(model, [2.5, 3.2, 4.0])
    with pytest.warns(RuntimeWarning, match=r"tails.*median"):
        frame = run.to_frame()
    np.testing.assert_allclose(frame["median"], 3)
    assert any("no mean" in note for note in run.health.notes)
    folded = hp.predict(fixed(lambda: dist.FoldedDistribution(dist.Cauchy(1, 1))), [1.0])
    with pytest.warns(RuntimeWarning, match="tails"):
        assert folded.next.mean == np.inf
