"""Reading a fitted plane: how sure its weights are, and how well it does on rows."""
