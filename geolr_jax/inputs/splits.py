"""Stratified random splits of the rows."""

import numpy as np


def stratified_order(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's position when the rows are shuffled and then grouped by class.

    Assigning the positions to folds in rotation gives every fold the overall class proportions.
    """
    rows = np.arange(labels.size, dtype=np.int32 if labels.size < 2**31 else int)
    shuffled, places = rng.permutation(rows), np.empty_like(rows)
    places[shuffled[np.argsort(labels[shuffled], kind="stable")]] = rows
    return places


def stratified_folds(
    labels: np.ndarray, folds: int, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """Each row's fold, such that folds are alike in size and classes, and groups stay whole."""
    if groups is None:
        return stratified_order(labels, rng) % folds
    groups = np.unique(groups, return_inverse=True)[1]
    shares = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(shares, (groups, labels), 1 / np.bincount(labels)[labels])
    shares += 1e-3 * shares.sum(axis=1, keepdims=True)  # This makes an empty fold the lightest.

    # Roughly from the largest down, each group joins the fold that has least of its classes.
    held, fold = np.zeros((folds, shares.shape[1])), np.empty(len(shares), int)
    for group in np.argsort(-shares.max(axis=1) * rng.uniform(1, 3, len(shares))):
        fold[group] = np.argmin(held @ shares[group])
        held[fold[group]] += shares[group]
    return fold[groups]
