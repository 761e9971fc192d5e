"""One of statsforecast's models on many series, in one call.

Reads the model's name, the season, the number of steps and the series. Prints the call's CPU time and its time on the
clock, and the point forecasts.
"""

import json
import sys
import time

import pandas as pd
from statsforecast import StatsForecast, models

name, period, steps, pasts = json.load(sys.stdin)
rows = [(number, place, y) for number, own in enumerate(pasts) for place, y in enumerate(own)]
table = pd.DataFrame(rows, columns=["unique_id", "ds", "y"])
cpu, start = time.process_time(), time.perf_counter()
model = StatsForecast([getattr(models, name)(season_length=period)], freq=1, fallback_model=models.Naive())
found = model.forecast(steps, table)[name]
print(json.dumps([[time.process_time() - cpu, time.perf_counter() - start], found.tolist()]))
