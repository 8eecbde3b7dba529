"""Products with X, however its rows are stored. Solvers see only sums over blocks of rows."""
