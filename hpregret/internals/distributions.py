"""Names for the arrays inside a distribution, such as "loc" and "base_dist.scale".

NumPyro lists a distribution's fields through a set, so their positions differ from one process to the next.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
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


def unmasked(law: dist.Distribution) -> tuple[dist.Distribution, tuple[Any, int] | None]:
    """Without its masks. With it comes their product, and how many of a value's last axes that lacks."""
    if not isinstance(law, dist.MaskedDistribution | dist.ExpandedDistribution | dist.Independent):
        return law, None
    base, found = unmasked(law.base_dist)
    if not isinstance(law, dist.MaskedDistribution):
        return (law, None) if found is None else (base, found)
    inner, lacking = found or (True, law.event_dim)
    return base, (jnp.reshape(law._mask, jnp.shape(law._mask) + (1,) * (law.event_dim - lacking)) & inner, lacking)


def with_arrays(law: Any, change: Callable[[Any, int], Any], batch: tuple[int, ...], extra: int = 0) -> Any:
    """A distribution of scalars with a new batch shape. `change` gets each array, and its number of event axes."""
    while isinstance(law, dist.ExpandedDistribution):
        law = law.base_dist
    (fields, fixed), changed = law.tree_flatten(), []
    for name, field in zip(law.gather_pytree_data_fields(), fields, strict=True):
        is_components = name == "_component_distribution"
        own = extra + is_components + getattr(law.arg_constraints.get(name), "event_dim", 0)

        def each(node: Any, own: int = own, is_components: bool = is_components) -> Any:
            if not isinstance(node, dist.Distribution):
                return change(node, own)
            return with_arrays(node, change, batch + node.batch_shape[-1:] * is_components, own)

        changed.append(jax.tree.map(each, field, is_leaf=lambda x: isinstance(x, dist.Distribution)))
    twin = type(law).tree_unflatten(fixed, tuple(changed))
    twin._batch_shape = batch
    return twin
