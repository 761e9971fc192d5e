"""The models and data of the format 1 learners that forecast numbers.

Release 0.1.0 wrote "normal" under PYTHONHASHSEED=0. It wrote "student" eight rounds at a time, under the seeds 0, 1 and
2, so the order of its stored arrays changes within the file. Each holds, as the attachment "quantiles", what the
process that made a forecast gave for it.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

SERIES = np.random.default_rng(0).normal(10, 1, 24).round(2)
SERIES[13] = np.nan


def normal(y):
    mean, noise = numpyro.sample("mean", dist.Normal(8, 3)), numpyro.sample("noise", dist.LogNormal(0, 0.5))
    numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def student(y):
    mean, noise = numpyro.sample("mean", dist.Normal(8, 3)), numpyro.sample("noise", dist.LogNormal(0, 0.5))
    numpyro.sample("y", dist.StudentT(4.0, mean, noise), obs=y)


MODELS = {"normal": normal, "student": student}
