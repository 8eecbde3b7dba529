"""Checks and encodes a user's arrays, tables, labels and options."""
