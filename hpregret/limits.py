"""The largest inputs that hpregret accepts. `docs/files.md` lists them for users."""

MAX_STATES = 1024
MAX_ORDER = 64
# Numbers in one table of counts, one run's forecasts or one study's results.
MAX_CELLS = 2**29
# Unconstrained parameters that a sampler or a variational rule will follow.
MAX_PARAMETERS = 4096


def check_cells(cells: int, what: str, remedy: str) -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"{what} would hold {cells:,} numbers, and the limit is {MAX_CELLS:,}. {remedy}")
