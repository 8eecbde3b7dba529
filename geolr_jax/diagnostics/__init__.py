"""Finds separation, and collinear and constant columns."""
