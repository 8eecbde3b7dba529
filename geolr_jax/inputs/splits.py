"""Stratified random splits of the rows."""

import numpy as np


def stratified_order(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's place when the rows are shuffled and then grouped by class.

    Dealing places out in turn gives every hand the classes' own shares.
    """
    rows = np.arange(labels.size, dtype=np.int32 if labels.size < 2**31 else int)
    shuffled, places = rng.permutation(rows), np.empty_like(rows)
    places[shuffled[np.argsort(labels[shuffled], kind="stable")]] = rows
    return places


def dealt(
    labels: np.ndarray, hands: int, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """A hand for each row, so that hands are alike in size and classes, and groups stay whole."""
    if groups is None:
        return stratified_order(labels, rng) % hands
    groups = np.unique(groups, return_inverse=True)[1]
    shares = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(shares, (groups, labels), 1 / np.bincount(labels)[labels])
    shares += 1e-3 * shares.sum(axis=1, keepdims=True)  # So that an empty hand is the lightest.

    # Roughly from the largest down, each group joins the hand that has least of what it brings.
    held, hand = np.zeros((hands, shares.shape[1])), np.empty(len(shares), int)
    for group in np.argsort(-shares.max(axis=1) * rng.uniform(1, 3, len(shares))):
        hand[group] = np.argmin(held @ shares[group])
        held[hand[group]] += shares[group]
    return hand[groups]
