"""Finding a round's neighbours within its own group. Each function takes a group number for each round."""

import numpy as np

NONE = -1


def positions_by_group(groups: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def neighbours(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each pair of rounds that follow one another within a group."""
    order = np.argsort(groups, kind="stable")
    same = groups[order[:-1]] == groups[order[1:]]
    return order[:-1][same], order[1:][same]


def previous_rounds(groups: np.ndarray) -> np.ndarray:
    """The position of the round before each one in its own group, or NONE."""
    return _links(len(groups), *neighbours(groups)[::-1])


def following_rounds(groups: np.ndarray) -> np.ndarray:
    """The position of the round after each one in its own group, or NONE."""
    return _links(len(groups), *neighbours(groups))


def _links(count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    links = np.full(count, NONE)
    links[sources] = targets
    return links


def latest_rounds(groups: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of the last round of each of some groups, or NONE."""
    latest = np.full(max(wanted.max(), groups.max(initial=0)) + 1, NONE)
    np.maximum.at(latest, groups, np.arange(len(groups)))
    return latest[wanted]


def linked(links: np.ndarray, positions: np.ndarray, count: int) -> np.ndarray:
    """A row for each position, and in it the first `count` rounds of the chain that begins there."""
    chains, links = np.full((len(positions), count), NONE), links if len(links) else np.array([NONE])
    for column in range(count):
        chains[:, column] = positions
        positions = np.where(positions == NONE, NONE, links[positions])
    return chains
