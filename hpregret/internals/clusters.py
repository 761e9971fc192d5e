"""What JAX can tell of a job from its scheduler's variables. It has no public way to ask without joining the job."""

from collections.abc import Sequence

from jax._src.clusters import ClusterEnv

_SECONDS_TO_WAIT = 300


def detected(
    coordinator: str | None, processes: int | None, process_id: int | None, local_ids: list[int] | None
) -> tuple[str | None, int | None, int | None, Sequence[int] | None]:
    """The same four, with those that were None filled in where a scheduler gives them."""
    return ClusterEnv.auto_detect_unset_distributed_params(
        coordinator, processes, process_id, local_ids, None, _SECONDS_TO_WAIT
    )
