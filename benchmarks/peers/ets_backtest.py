"""AutoETS on a monthly series, 12 steps from each of the last cutoffs that have 12 outcomes after them.

Reads the series, the number of cutoffs, and whether to refit at each. Prints the CPU time and the time on the clock
of a first call and of a second, and a row for each forecast.
"""

import json
import sys
import time

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

(y, cutoffs, refit), costs = json.load(sys.stdin), []
table = pd.DataFrame({"unique_id": 0, "ds": range(len(y)), "y": y})
for _ in range(2):
    cpu, start = time.process_time(), time.perf_counter()
    found = StatsForecast([AutoETS(season_length=12)], freq=1).cross_validation(
        12, table, cutoffs, level=[90], refit=refit
    )
    costs.append([time.process_time() - cpu, time.perf_counter() - start])
found["step"] = found["ds"] - found["cutoff"]
names = {"ds": "time", "y": "outcome", "AutoETS": "median", "AutoETS-lo-90": "low", "AutoETS-hi-90": "high"}
print(json.dumps([costs, found.rename(columns=names).to_dict("list")]))
