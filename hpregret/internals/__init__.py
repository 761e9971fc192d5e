"""All that touches the internals of JAX or NumPyro, and so may break with a new version of either."""
