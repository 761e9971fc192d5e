"""What a predictor is, and the driver that runs it."""
