"""One natural-gradient step a round (Ollivier 2018; Lambert, Bonnabel and Bach 2022).

A round's distribution feels only a few directions of the belief: those of the gradients of its own arrays. Within them,
the forecast averages the model's own distributions over nodes, and the update is Laplace's. A Gaussian outcome's
location has directions of its own, which are integrated in closed form, so that its scale learns from the whole
predictive variance. The step is exact for a linear Gaussian model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from hpregret.core.predictor import BlockPredictor
from hpregret.engines.following import IN_TURN, buffers_for, written
from hpregret.engines.natural.beliefs import Axes, Belief
from hpregret.engines.natural.reading import LOCATION, Reader, Round
from hpregret.forecasts import gaussians
from hpregret.processes.base import Stretch
from hpregret.sequences.arrays import Arrays, Count, Flag, Tensor, prefixed, under

# Curvature is a difference of gradients so many deviations apart, which a kink in the density cannot hide from.
_HALF_WIDTH = 0.15
_STRIDES = np.append(4.0 ** -np.arange(8), 0)
_MOST_ITERATIONS, _TOLERANCE = 40, 0.02
# One outcome may at most double a variance.
_LEAST_PRECISION = 0.5


class Turns(NamedTuple):
    """The first `count` matter. Simultaneous rounds have two turns each: all are forecast, and then all are learned."""

    stretch: Stretch
    rows: Int[Tensor, " turns"]
    learns: Bool[Tensor, " turns"]
    count: Count


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Stepping(BlockPredictor):
    # Standard Normal, with a column for each varying number of a round's distribution, and the location's last.
    nodes: Tensor
    reader: Reader = jax.tree.static()
    # The varying arrays, but for a Gaussian's location.
    parts: tuple[str, ...] = jax.tree.static()

    def advance(self, state: Belief, block: Turns) -> tuple[Belief, Arrays]:
        """With each turn's summary are its score, whether the step was sound, and its length in deviations."""
        # Traced once, though it is needed both for its shapes and to run.
        step = jax.jit(self._step)

        def turn(number: Array, so_far: tuple[Belief, Arrays]) -> tuple[Belief, Arrays]:
            belief, summary = step(so_far[0], block.stretch, block.rows[number], block.learns[number])
            return belief, written(so_far[1], summary, number)

        blank = buffers_for(lambda: step(state, block.stretch, block.rows[0], block.learns[0])[1], len(block.rows))
        return lax.fori_loop(0, block.count, turn, (state, blank))

    def _step(self, belief: Belief, stretch: Stretch, row: Count, learns: Flag) -> tuple[Belief, Arrays]:
        reader, learns = self.reader, learns & stretch.learned[row]
        read = jax.jit(lambda point: reader.round(point, stretch, row))
        axes, loading = self._axes(belief, read)
        images, count = belief.stretched(axes), len(axes) - len(loading)

        @jax.jit
        def given(offset: Array) -> tuple[Array, Round, Array, Array]:
            """The round's log-likelihood; the round; and the mean and covariance that the location's axes then have."""
            found = read(belief.mean + offset @ images[:count])
            if not reader.is_gaussian:
                return found.log_likelihood, found, jnp.zeros(0), jnp.zeros((0, 0))
            score, mean, covariance = _conditioned(found, loading)
            return score, found, mean, covariance

        scores, found, *_ = jax.vmap(given)(self.nodes[:, :count])
        readout = found.readout
        if reader.is_gaussian:
            readout = jax.vmap(_widened, (0, None, 0))(readout, loading, self.nodes[:, count:])
        shift, root = _laplace(lambda offset: given(offset)[::2], count)
        _, _, mean, covariance = given(shift)
        root = jnp.hstack([root, jnp.vstack([jnp.zeros((count, len(mean))), _power(covariance, 1 / 2, 0)])])
        shift = jnp.concatenate([shift, mean])
        is_sound = jnp.isfinite(shift.sum() + root.sum())
        shift, root = jnp.where(learns & is_sound, shift, 0), jnp.where(learns & is_sound, root, jnp.eye(len(root)))
        belief = belief.updated(axes, images, shift, root)

        scores, weights = jnp.where(learns, scores, 0), jnp.where(stretch.made[row], 1 / len(scores), jnp.nan)
        summary = reader.program.summarise(
            {name: x[None] for name, x in readout.items()}, scores[None], jnp.full((1, len(scores)), weights)
        )
        summary |= prefixed(
            "latents", {name: x[None] for name, x in under("latents", read(belief.mean).readout).items()}
        )
        score = jax.nn.logsumexp(jnp.where(jnp.isnan(scores), -jnp.inf, scores)) - jnp.log(len(scores))
        own = {IN_TURN: score, "is_sound": is_sound | ~learns, "length": jnp.linalg.norm(shift)}
        return belief, summary | {name: x[None] for name, x in own.items()}

    def _axes(self, belief: Belief, read: Callable[[Array], Round]) -> tuple[Axes, Array]:
        """Orthonormal or zero, with the location's last; and how the location moves along its own."""

        def arrays(point: Array) -> tuple[Array, Array]:
            found, none = read(point), jnp.zeros(0)
            location = _location(found) if self.reader.is_gaussian else none
            return jnp.concatenate([none, *(found.readout[name].ravel() for name in self.parts)]), location

        rest, location = jax.jacrev(arrays)(belief.mean)
        both = belief.pulled_back(jnp.nan_to_num(jnp.concatenate([rest, location]), posinf=0, neginf=0))
        lengths = jnp.linalg.norm(both, axis=1, keepdims=True).clip(min=1e-150)
        rest, location = jnp.split(both / lengths, [len(rest)])
        rest = _orthonormal(rest)
        own = _orthonormal(location - location @ rest.T @ rest)
        return jnp.concatenate([rest, own]), both[len(rest) :] @ own.T


def _orthonormal(rows: Array) -> Array:
    """With the same span, the strongest first. Rows of length 1 that add nothing to it become 0."""
    squares, turn = jnp.linalg.eigh(rows @ rows.T)
    return (jnp.where(squares > 1e-10, squares**-0.5, 0)[:, None] * turn.T @ rows)[::-1]


def _power(matrix: Array, power: float, least: float) -> Array:
    """It is symmetric, since any other root would turn some of the belief onto an axis that is 0."""
    values, turn = jnp.linalg.eigh(matrix)
    return turn * values.clip(min=least) ** power @ turn.T


def _location(found: Round) -> Array:
    return jnp.broadcast_to(found.readout[LOCATION].ravel().astype(float), found.outcome.size)


def _covariance(readout: Arrays, size: int) -> Array:
    if "leaf/scale" in readout:
        return jnp.eye(size) * readout["leaf/scale"].ravel() ** 2
    root = readout["leaf/scale_tril"].reshape(size, size)
    return root @ root.T


def _conditioned(found: Round, loading: Array) -> tuple[Array, Array, Array]:
    """A Kalman update of the location's axes, by the components that were seen."""
    seen, size = found.seen.ravel(), len(loading)
    root = gaussians.root_of_seen(_covariance(found.readout, size) + loading @ loading.T, seen)
    errors = jnp.where(seen, found.outcome.ravel() - _location(found), 0)
    whitened = gaussians.whitened(root, jnp.column_stack([errors, seen[:, None] * loading]))
    errors, loading = whitened[:, 0], whitened[:, 1:]
    score = gaussians.log_density(errors @ errors, jnp.log(jnp.diag(root)).sum(), seen.sum())
    return jnp.where(found.readout["broken"], jnp.nan, score), errors @ loading, jnp.eye(size) - loading.T @ loading


def _widened(readout: Arrays, loading: Array, node: Array) -> Arrays:
    """A Gaussian with the doubt about its location added. What independent components cannot hold is left to nodes."""
    doubt, size = loading @ loading.T, len(loading)
    covariance = _covariance(readout, size)
    if "leaf/scale" in readout:
        spreads = jnp.sqrt(jnp.diag(doubt))
        usable = jnp.where(spreads > 0, spreads, 1)
        shares, turn = jnp.linalg.eigh(jnp.where(np.eye(size), 1, doubt / usable / usable[:, None]))
        scale = jnp.sqrt(jnp.diag(covariance) + shares[0].clip(min=0) * spreads**2)
        wider = {
            "scale": scale,
            "loc": readout[LOCATION].ravel() + spreads * (turn @ (jnp.sqrt(shares - shares[0]) * node)),
        }
    else:
        covariance += doubt
        wider = {"scale_tril": gaussians.cholesky(covariance), "covariance_matrix": covariance}
        wider |= {"precision_matrix": jnp.linalg.inv(covariance)} if "leaf/precision_matrix" in readout else {}
    own = {name: x for name, x in prefixed("leaf", wider).items() if name in readout}
    return readout | {
        name: x.reshape(readout[name].shape) if x.size == readout[name].size else x for name, x in own.items()
    }


def _laplace(given: Callable[[Array], tuple[Array, Array]], size: int) -> tuple[Array, Array]:
    """For a standard Normal offset, `given` is the log-likelihood and some further means that go with it.

    Returns the offset's mode, and the columns that it adds to a root of the covariance of it and those means.
    """
    if not size:
        return jnp.zeros(0), jnp.zeros((len(given(jnp.zeros(0))[1]), 0))
    probes = _HALF_WIDTH * np.concatenate([np.eye(size), -np.eye(size)])

    def improved(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        offset, _, _, number = loop
        both = jnp.hstack(jax.vmap(jax.grad(given, has_aux=True))(offset + probes))
        slopes, gradient = (both[:size] - both[size:]).T / (2 * _HALF_WIDTH), both[:, :size].mean(axis=0) - offset
        root = _power(jnp.eye(size) - slopes[:size], -1 / 2, _LEAST_PRECISION)
        step = root @ (gradient @ root)
        tried = offset + _STRIDES[:, None] * step
        heights = jnp.nan_to_num(jax.vmap(given)(tried)[0] - (tried**2).sum(axis=1) / 2, nan=-jnp.inf, neginf=-jnp.inf)
        # It is done when the quadratic foretold the gain, or when no stride gains.
        gain = heights.max() - heights[-1]
        is_done = ~(abs(gain - gradient @ step / 2) > _TOLERANCE) | (gain < _TOLERANCE / 10)
        columns = jnp.vstack([root, slopes[size:] @ root])
        return jnp.where(jnp.isfinite(heights.max()), tried[heights.argmax()], jnp.nan), columns, is_done, number + 1

    further = jax.eval_shape(given, jnp.zeros(size))[1].size
    start: tuple[Array, ...] = jnp.zeros(size), jnp.zeros((size + further, size)), jnp.array(False), jnp.array(0)
    mode, columns, *_ = lax.while_loop(lambda loop: ~loop[2] & (loop[3] < _MOST_ITERATIONS), improved, start)
    return mode, columns
