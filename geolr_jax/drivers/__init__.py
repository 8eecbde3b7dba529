"""Runs the solvers on a batch: scales it, chooses a curvature model, and holds the outer loops."""
