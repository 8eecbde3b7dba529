"""Studies build batches and read them. None has a solver of its own."""
