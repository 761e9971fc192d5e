"""The default for numbers: Bayesian smoothing filters and count models, mixed by their past log scores."""
