"""The exact forecaster of autoregressions: Bayesian linear regression on a series of numbers."""
