"""Run by another Python: AutoETS on the monthly series on standard input. It prints its time and its error."""

import json
import sys
import time

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

y = json.load(sys.stdin)
table = pd.DataFrame({"unique_id": 0, "ds": range(len(y)), "y": y})
start = time.perf_counter()
found = StatsForecast([AutoETS(season_length=12)], freq=1).cross_validation(12, table, 120, level=[90], refit=True)
last = found[found["ds"] - found["cutoff"] == 12]
print(json.dumps([time.perf_counter() - start, float(abs(last["AutoETS"] - last["y"]).mean())]))
