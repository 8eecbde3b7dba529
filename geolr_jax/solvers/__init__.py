"""Pure solvers, each written for one problem. A batch is a `vmap` of it over shared rows."""
