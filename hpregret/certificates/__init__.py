"""What a run's own data say of it: a bound on its regret, a test of its assumption, and its rank among others."""

from hpregret.certificates.certificate import Certificate, certify
from hpregret.certificates.comparison import compare
from hpregret.certificates.realised import estimate_regret

__all__ = ["Certificate", "certify", "compare", "estimate_regret"]
