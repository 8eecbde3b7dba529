"""The quick solver, for smooth convex losses: NumPy steps between passes over the rows."""
