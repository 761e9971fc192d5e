"""The adapter between NumPyro models and the engines. Nothing else touches NumPyro's handlers."""
