"""The file of a saved learner, and the older forms of it."""
