"""How the mixture's predictive distribution is computed."""

from hpregret.engines.contract import Engine, Forecaster
from hpregret.engines.exact import Exact
from hpregret.engines.health import EngineWarning, Health
from hpregret.engines.nuts import NUTS
from hpregret.engines.smc import SMC
from hpregret.engines.variational import StreamingVB

__all__ = ["NUTS", "SMC", "Engine", "EngineWarning", "Exact", "Forecaster", "Health", "StreamingVB"]
