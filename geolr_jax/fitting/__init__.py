"""From a checked batch, through a driver and the diagnostics, to results in NumPy."""
