"""Losses × penalties × corruptions × folds × seeds."""
