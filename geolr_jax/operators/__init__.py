"""Where the rows are. Solvers see the data only as sums over blocks of rows."""
