"""SMC² from Chopin's `particles` package, on the gallery's stochastic volatility.

Reads the returns as JSON, and prints the CPU time, the time on the clock and the log evidence for each of five seeds.
"""

import json
import sys
import time

import numpy as np
import particles
from particles import distributions, smc_samplers, state_space_models

# Its moves also try values outside the prior, and reject them.
np.seterr(invalid="ignore")
laws = {"mu": distributions.Normal(), "rho": distributions.Beta(9, 1), "sigma": distributions.LogNormal(-1.5, 0.5)}
returns, found = json.load(sys.stdin), []
for seed in range(5):
    np.random.seed(seed)
    cpu, start = time.process_time(), time.perf_counter()
    model = smc_samplers.SMC2(
        state_space_models.StochVol, distributions.StructDist(laws), returns, init_Nx=100, wastefree=False, len_chain=4
    )
    sampler = particles.SMC(fk=model, N=200)
    sampler.run()
    found.append([time.process_time() - cpu, time.perf_counter() - start, sampler.logLt])
print(json.dumps(found))
