"""The largest inputs that hpregret accepts. `docs/formats.md` lists them for users."""

MAX_STATES = 1024
MAX_ORDER = 64
MAX_PERIOD = 366
# Columns of numbers that the default for numbers regresses on.
MAX_COVARIATES = 64
# For `NaturalGradient`: the parameters with every round's latents, and the numbers of one round's distribution.
MAX_STEPPED_PARAMETERS, MAX_VARYING = 2**16, 512
MAX_STEPS = 10_000
# Steps × draws in one look ahead.
MAX_PATH_CELLS = 2**25
# Contexts × states in one table of counts.
MAX_TABLE_CELLS = 2**27
# Numbers in one run's forecasts or one study's results.
MAX_RESULT_CELLS = 2**29
# Unconstrained parameters that a sampler or a variational rule will follow.
MAX_PARAMETERS = 4096
# A line of a text file.
MAX_LINE_BYTES = 2**27
# A saved learner once unpacked: its settings and labels, and the whole of it.
MAX_MANIFEST_BYTES = 2**27
MAX_LEARNER_BYTES = 2**34


def check_size(size: int, limit: int, what: str, remedy: str) -> None:
    if size > limit:
        count = f"{size:,}" if size < 10**18 else f"{size:.3g}"
        raise ValueError(f"{what} needs {count} numbers, and the limit is {limit:,}. {remedy}")
