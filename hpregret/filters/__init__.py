"""Integrating out what is hidden in a round: the Kalman, forward and bootstrap filters."""
