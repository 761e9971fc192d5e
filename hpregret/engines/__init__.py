"""How the mixture's predictive distribution is computed."""

from hpregret.core.forecaster import Engine, Forecaster
from hpregret.core.health import EngineWarning, Health
from hpregret.engines.exact import Exact
from hpregret.engines.natural.engine import NaturalGradient
from hpregret.engines.nuts import NUTS
from hpregret.engines.smc import SMC
from hpregret.engines.variational import StreamingVB

__all__ = ["NUTS", "SMC", "Engine", "EngineWarning", "Exact", "Forecaster", "Health", "NaturalGradient", "StreamingVB"]
