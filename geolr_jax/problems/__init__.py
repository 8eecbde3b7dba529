"""The objective as solvers see it: value, gradient and curvature, in standardised coordinates."""
