"""The engine for many parameters: a NUTS fit, natural-gradient steps from it, and further fits as the data grow."""
