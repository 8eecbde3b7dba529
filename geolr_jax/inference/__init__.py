"""Standard errors, tests and influence for a fit, and metrics of its predictions."""
