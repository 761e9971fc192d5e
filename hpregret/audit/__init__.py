"""Checks of a model: that it does not look ahead, reads within its tables, and is normalised."""
