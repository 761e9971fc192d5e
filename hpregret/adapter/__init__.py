"""From a NumPyro function to a `Program`: its prior, and each round's likelihood, as pure functions."""
