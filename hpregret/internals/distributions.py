"""Names for the arrays inside a distribution, such as "loc" and "base_dist.scale".

NumPyro lists a distribution's fields through a set, so their positions differ from one process to the next.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpyro.distributions as dist

# Puts the fields of a class of distribution in some order.
FieldOrder = Callable[[type, Sequence[str]], Sequence[str]]


def leaf_names(node: Any, order: FieldOrder = lambda kind, fields: fields, path: str = "") -> list[str]:
    """In the order of `jax.tree.leaves`, unless `order` asks what another process would have made of it."""
    children = jax.tree.leaves(node, is_leaf=lambda child: child is not node)
    if len(children) == 1 and children[0] is node:
        return [path]
    fields: Sequence[str] = [str(position) for position in range(len(children))]
    if isinstance(node, dist.Distribution) and len(node.gather_pytree_data_fields()) == len(children):
        named = dict(zip(node.gather_pytree_data_fields(), children, strict=True))
        fields = order(type(node), list(named))
        children = [named[field] for field in fields]
    paths = (f"{path}.{field}" if path else field for field in fields)
    return [name for child, at in zip(children, paths, strict=True) for name in leaf_names(child, order, at)]


def rebatched(node: Any, change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Any:
    """A copy of a distribution with a change to each of its recorded batch shapes. The leaves stay as they are."""
    if not isinstance(node, dist.Distribution):
        return node
    fields, fixed = node.tree_flatten()
    fields = jax.tree.map(lambda x: rebatched(x, change), fields, is_leaf=lambda x: isinstance(x, dist.Distribution))
    twin = type(node).tree_unflatten(fixed, fields)
    twin._batch_shape = change(twin.batch_shape)
    return twin


def unvalidated(node: Any) -> Any:
    """A copy that does not check its outcomes, as one that has passed through JAX does not."""
    if type(node) in (list, tuple):
        return type(node)(map(unvalidated, node))
    if not isinstance(node, dist.Distribution):
        return node
    twin = copy.copy(node)
    vars(twin).update({name: unvalidated(value) for name, value in vars(node).items()}, _validate_args=False)
    return twin


def with_support(law: dist.Distribution, support: dist.constraints.Constraint) -> dist.Distribution:
    law._support = support
    return law


def author_of(law: dist.Distribution) -> str | None:
    """The NumPyro class that wrote the density, or "Mixture". A subclass with a density of its own has none."""
    author = next(kind for kind in type(law).__mro__ if "log_prob" in vars(kind))
    if not author.__module__.startswith("numpyro."):
        return None
    return "Mixture" if author.__name__ == "_MixtureBase" else author.__name__
