"""Reading a fitted plane: how well it does on rows."""
