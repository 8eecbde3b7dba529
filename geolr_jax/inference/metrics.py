"""Weighted metrics of many planes at once. Scores have the shape (planes, rows)."""

import numpy as np


def accuracy(scores: np.ndarray, signs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.average((scores > 0) == (signs > 0), axis=-1, weights=weight)


def balanced_accuracy(scores: np.ndarray, signs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The mean of the two classes' own accuracies."""
    return np.mean([accuracy(scores, signs, weight * (signs == s)) for s in (-1, 1)], axis=0)


def auc(scores: np.ndarray, signs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The chance that a positive row outscores a negative one. A tie counts half."""
    positive = signs > 0

    def area(score: np.ndarray) -> float:
        _, rank = np.unique(score, return_inverse=True)
        positives, negatives = (np.bincount(rank, weight * side) for side in (positive, ~positive))
        beaten = np.cumsum(negatives) - negatives / 2
        return np.sum(positives * beaten) / (positives.sum() * negatives.sum())

    return np.array([area(score) for score in scores])


def angle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Degrees between normals, which lie along the last axis. NaN where one is 0."""
    with np.errstate(invalid="ignore"):
        a, b = (w / np.linalg.norm(w, axis=-1, keepdims=True) for w in (a, b))
    # Unlike arccos, this keeps its digits near 0° and 180°.
    half = np.arctan2(np.linalg.norm(a - b, axis=-1), np.linalg.norm(a + b, axis=-1))
    return np.degrees(2 * half)


def mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis, the folds, and its standard error. NaNs are left out."""
    count = np.sum(~np.isnan(values), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / count
        return mean, np.sqrt(np.nansum((values - mean) ** 2, axis=0) / (count * (count - 1)))
