"""The boundary: checks input, runs solvers in float64 and in chunks, and returns NumPy results."""
