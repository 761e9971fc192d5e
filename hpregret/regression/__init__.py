"""The exact forecasters of `Autoregression`, in NumPy."""
