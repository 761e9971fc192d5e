"""Which elements of its inputs each of JAX's primitives reads. One that is not listed here reads them all."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from hpregret.internals import terms
from hpregret.internals.jaxprs import Equation, label_of
from hpregret.internals.terms import Terms, combined, folded, positions

# Those that are worked out where their inputs are known, since indexes and masks are made with them.
_WORKED_OUT: dict[str, Callable] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "convert_element_type": np.asarray,
}
ELEMENTWISE = _WORKED_OUT.keys() | set(
    """acos acosh acospi add_any asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e bessel_i1e cbrt ceil clz
    complex conj cos cosh cospi digamma eq_to erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd igamma igammac
    imag integer_pow is_finite le_to lgamma log log1p log2 log2p1 logistic lt_to nextafter one_minus_square polygamma
    polynomial population_count pow real reduce_precision regularized_incomplete_beta round rsqrt shift_left
    shift_right_arithmetic shift_right_logical sin sinh sinpi sqrt square tan tanh tanpi xor zeta""".split()  # noqa: SIM905
)
_REDUCTIONS = {"argmax", "argmin"} | {f"reduce_{x}" for x in ("and", "max", "min", "or", "prod", "sum", "xor")}
_OF_MATRICES = {"cholesky", "eigh", "lu", "qr", "svd", "triangular_solve"}
CUMULATIVE = {"cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"}


def applied(step: Equation, inputs: Sequence[Terms], local: Sequence[bool] = ()) -> list[Terms]:
    """The terms of an equation's results. `local` marks the indexes of a read that count from the window's start."""
    match step.primitive.name:
        case "gather":
            return [_gather(step, inputs[0], inputs[1], local)]
        case "dynamic_slice":
            return [_dynamic_slice(step, inputs[0], inputs[1:], local)]
    found = _moved(step, inputs)
    found = _computed(step, inputs) if found is None else found
    return opaque(step, inputs) if found is None else found if isinstance(found, list) else [found]


def opaque(step: Equation, inputs: Sequence[Terms], batch: int = 0, label: str | None = None) -> list[Terms]:
    """Each result reads all of every input, but for the leading `batch` axes."""
    whole = combined(label or label_of(step), *(folded(x, range(batch, x.ndim)) for x in inputs))
    return [
        combined(n, whole.reshape(whole.shape + (1,) * (len(shape) - batch)), position=_after(batch, shape))
        for n, shape in enumerate(variable.aval.shape for variable in step.outvars)
    ]


def _after(batch: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(positions(shape, range(batch, len(shape))), shape)


def _moved(step: Equation, inputs: Sequence[Terms]) -> Terms | list[Terms] | None:
    """For the primitives that compute nothing."""
    params, shape = step.params, step.outvars[0].aval.shape
    match step.primitive.name:
        case "copy" | "device_put" | "name" | "optimization_barrier" | "stage" | "stop_gradient":
            return list(inputs)
        case "convert_element_type" if step.invars[0].aval.dtype == params["new_dtype"]:
            return inputs[0]
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], inputs[0].shape, strict=True))
            return np.broadcast_to(inputs[0].reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)
        case "reshape" | "squeeze":
            order = params["dimensions"] if step.primitive.name == "reshape" else None
            return (inputs[0] if order is None else inputs[0].transpose(order)).reshape(shape)
        case "transpose":
            return inputs[0].transpose(params["permutation"])
        case "rev":
            return np.flip(inputs[0], params["dimensions"])
        case "slice":
            strides = params["strides"] or [1] * len(shape)
            return inputs[0][_box(params["start_indices"], params["limit_indices"], strides)]
        case "concatenate":
            return np.concatenate(inputs, params["dimension"])
        case "stack":
            return np.stack(inputs, params["axis"])
        case "unstack":
            return [np.asarray(part) for part in np.moveaxis(inputs[0], params["axis"], 0)]
        case "split":
            return np.split(inputs[0], np.cumsum(params["sizes"])[:-1], params["axis"])
        case "tile":
            return np.tile(inputs[0], params["reps"])
        case "pad":
            return _padded(inputs[0], inputs[1], params["padding_config"])
        case "select_n":
            return terms.selected(inputs[0], inputs[1:])
        case "dynamic_update_slice" if all(map(terms.is_constant, inputs[2:])):
            found, extent = inputs[0].copy(), np.array(inputs[1].shape, int)
            starts = np.clip([int(x["value"]) for x in inputs[2:]], 0, shape - extent)
            found[_box(starts, starts + extent)] = inputs[1]
            return found
    return None


def _box(*limits: Any) -> Any:
    return (*map(slice, *limits), ...)


def _computed(step: Equation, inputs: Sequence[Terms]) -> Terms | list[Terms] | None:
    name, params, shape = step.primitive.name, step.params, step.outvars[0].aval.shape
    if name in ELEMENTWISE:
        return _elementwise(step, inputs)
    if name in _REDUCTIONS:
        return combined(name, folded(inputs[0], params["axes"]))
    if name == "bitcast_convert_type" and inputs[0].shape == shape:
        return combined(label_of(step), inputs[0])
    if name == "call_hi_primitive" and re.search(r"SearchSorted\[.*batch_dims=0\b", label := label_of(step)):
        return combined(label, folded(inputs[0]), inputs[1]) if inputs[0].ndim == 1 else None
    if name in CUMULATIVE | {"sort", "top_k"}:
        axis = [params.get("dimension", params.get("axis", -1)) % len(shape)]
        whole = combined(label_of(step), *(folded(x, axis, keepdims=True) for x in inputs))
        return [combined(n, whole, position=positions(shape, axis)) for n in range(len(step.outvars))]
    if name in _OF_MATRICES:
        return opaque(step, inputs, inputs[0].ndim - 2)
    if name.startswith("scatter") and terms.is_constant(inputs[1]).all():
        return _scatter(step, *inputs)
    match name:
        case "iota":
            return np.broadcast_to(terms.constants(positions(shape, [params["dimension"]]), params["dtype"]), shape)
        case "dot_general":
            return _product(inputs[0], inputs[1], *params["dimension_numbers"])
        case "conv_general_dilated" if params["feature_group_count"] == params["batch_group_count"] == 1:
            return _convolution(params, *inputs)
        case "reduce_window_sum" | "reduce_window_max" | "reduce_window_min":
            names = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
            return combined(name, _windows(inputs[0], *(params[x] for x in names)))
    return None


def _elementwise(step: Equation, inputs: Sequence[Terms]) -> Terms:
    name, dtype = step.primitive.name, step.outvars[0].aval.dtype
    found = combined(label_of(step), *inputs)
    if name not in _WORKED_OUT or not any(terms.is_known(x).any() for x in inputs):
        return found
    # A window counts its own rows in integers only.
    tests = (terms.is_known if x.aval.dtype.kind in "biu" else terms.is_constant for x in step.invars)
    known = np.all(np.broadcast_arrays(*(test(x) for test, x in zip(tests, inputs, strict=True))), axis=0)
    if known.any():
        with np.errstate(all="ignore"):
            given = (np.nan_to_num(x["value"]).astype(v.aval.dtype) for x, v in zip(inputs, step.invars, strict=True))
            exact = terms.constants(np.asarray(_WORKED_OUT[name](*given)).astype(dtype))
        found["value"] = np.where(known, exact["value"], np.nan)
        found = np.where(known & ~terms.is_timed(found), exact, found)
    return found


def masked(factors: Sequence[Terms], product: Terms, dtype: np.dtype) -> Terms:
    """A product with a constant 0 as that constant, which it is unless the other factor is NaN or infinite."""
    is_zero = np.logical_or(*(terms.is_constant(x) & (x["value"] == 0) for x in factors))
    return np.where(is_zero, terms.constants(0, dtype), product) if is_zero.any() else product


def _padded(array: Terms, fill: Terms, config: Sequence[tuple[int, int, int]]) -> Terms:
    for axis, (low, high, inner) in enumerate(config):
        size = array.shape[axis]
        rows, rest = np.divmod(np.arange(-low, size + max(size - 1, 0) * inner + high), inner + 1)
        blank = np.broadcast_to(fill, (*array.shape[:axis], 1, *array.shape[axis + 1 :]))
        rows = np.where((rest == 0) & (rows >= 0) & (rows < size), rows, size)
        array = np.concatenate([array, blank], axis).take(rows, axis)
    return array


def _product(left: Terms, right: Terms, summed: tuple, batch: tuple) -> Terms:
    sides = []
    for side, own_summed, own_batch in zip((left, right), summed, batch, strict=True):
        order = [*own_batch, *(axis for axis in range(side.ndim) if axis not in (*own_batch, *own_summed)), *own_summed]
        sides.append(folded(side.transpose(order), range(side.ndim - len(own_summed), side.ndim)))
    left, right, shared = *sides, len(batch[0])
    left = np.expand_dims(left, tuple(range(left.ndim, left.ndim + right.ndim - shared)))
    return combined("product", left, np.expand_dims(right, tuple(range(shared, sides[0].ndim))))


def _windows(array: Terms, sizes: Any, strides: Any, padding: Any, spread: Any, dilation: Any) -> Terms:
    """A term for each position of a sliding window."""
    config = [(low, high, gap - 1) for (low, high), gap in zip(padding, spread, strict=True)]
    array = _padded(array, terms.unknowns("padding", ()), config)
    for axis, (size, stride, gap) in enumerate(zip(sizes, strides, dilation, strict=True)):
        if (size - 1) * gap >= array.shape[axis]:
            array = array.take([], axis)
        else:
            array = folded(sliding_window_view(array, (size - 1) * gap + 1, axis)[..., ::gap], [array.ndim])
        array = array.take(np.arange(0, array.shape[axis], stride), axis)
    return array


def _convolution(params: dict[str, Any], signal: Terms, kernel: Terms) -> Terms:
    of_signal, of_kernel, of_result = params["dimension_numbers"]
    signal, kernel = signal.transpose(of_signal), kernel.transpose(of_kernel)
    windows = _windows(
        signal,
        (1, *kernel.shape[1:]),
        (1, 1, *params["window_strides"]),
        ((0, 0), (0, 0), *params["padding"]),
        (1, 1, *params["lhs_dilation"]),
        (1, 1, *params["rhs_dilation"]),
    )
    kernels = folded(kernel, range(1, kernel.ndim), keepdims=True).swapaxes(0, 1)
    return combined("convolution", windows, kernels).transpose(np.argsort(of_result))


def _read(
    table: Terms, sizes: Any, starts: dict[int, Terms], cells: list[Any], local: Sequence[bool], fill: Any
) -> Terms:
    """`cells` are offsets along each axis from the `starts`. Along an axis whose start is not known, all is read.

    A start outside the table is moved inside, unless there is a `fill`.
    """
    unknown, is_outside = [], np.array(False)
    for n, (axis, start) in enumerate(starts.items()):
        if (terms.is_known if local and local[n] else terms.is_constant)(start).all():
            inside = start["value"].clip(0, table.shape[axis] - sizes[axis])
            cells[axis], is_outside = cells[axis] + inside.astype(int), is_outside | (inside != start["value"])
        else:
            unknown.append(combined((axis, sizes[axis]), start, position=cells[axis]))
            table, cells[axis] = folded(table, [axis], keepdims=True), 0
    found = np.asarray(table[*cells])
    found = combined(("read", fill), found, *unknown) if unknown else found
    return found if fill is None else np.where(is_outside, terms.unknowns(fill, ()), found)


def _dynamic_slice(step: Equation, table: Terms, starts: Sequence[Terms], local: Sequence[bool]) -> Terms:
    sizes = step.params["slice_sizes"]
    if not math.prod(sizes):
        return terms.unknowns("nothing", sizes)
    # A slice of a whole axis can begin nowhere else.
    starts = [terms.constants(0) if n == end else x for x, n, end in zip(starts, sizes, table.shape, strict=True)]
    cells = [positions(sizes, [axis]) for axis in range(len(sizes))]
    return np.broadcast_to(_read(table, sizes, dict(enumerate(starts)), cells, local, None), sizes)


def _located(numbers: Any, rank: int, indexes: Terms, shape: tuple[int, ...]) -> tuple[dict[int, Terms], list[Any]]:
    """The starts and offsets of a gather with a result of this shape. A scatter's `numbers` have the same order."""
    offset_axes, collapsed, indexed, batch, batch_of_indexes = numbers
    others = [axis for axis in range(len(shape)) if axis not in offset_axes]
    sliced = [axis for axis in range(rank) if axis not in (*collapsed, *batch)]
    sources = dict(zip([*sliced, *batch], [*offset_axes, *(others[n] for n in batch_of_indexes)], strict=True))
    starts = {axis: np.expand_dims(indexes[..., n], tuple(offset_axes)) for n, axis in enumerate(indexed)}
    return starts, [positions(shape, [sources[axis]] if axis in sources else []) for axis in range(rank)]


def _gather(step: Equation, table: Terms, indexes: Terms, local: Sequence[bool]) -> Terms:
    params, shape = step.params, step.outvars[0].aval.shape
    if not math.prod(shape):
        return terms.unknowns("nothing", shape)
    fill = ("fill", params["fill_value"]) if params["mode"] is lax.GatherScatterMode.FILL_OR_DROP else None
    starts, cells = _located(params["dimension_numbers"], table.ndim, indexes, shape)
    return np.broadcast_to(_read(table, params["slice_sizes"], starts, cells, local, fill), shape)


def _scatter(step: Equation, table: Terms, indexes: Terms, updates: Terms) -> Terms | None:
    """Only where every update has an element of the table to itself."""
    starts, cells = _located(step.params["dimension_numbers"], table.ndim, indexes, updates.shape)
    for axis, start in starts.items():
        cells[axis] = cells[axis] + start["value"].astype(int)
    cells = [np.broadcast_to(x, updates.shape) for x in cells]
    if not cells or any(((x < 0) | (x >= size)).any() for x, size in zip(cells, table.shape, strict=True)):
        return None
    if len(np.unique(np.ravel_multi_index(cells, table.shape))) < updates.size:
        return None
    found, is_set = table.copy(), step.primitive.name == "scatter" and step.params["update_jaxpr"] is None
    label = step.primitive.name, label_of(step, "update_jaxpr")
    found[*cells] = updates if is_set else combined(label, np.asarray(table[*cells]), updates)
    return found
