"""Run every experiment, in the order of the theory page."""

from importlib import import_module

from common import main

NAMES = (
    "outlier",
    "squashing",
    "fewest_errors",
    "log_of_a_sum",
    "three_views",
    "separable_data",
    "logistic_and_svm",
    "penalties",
    "straight_line",
    "squared_sigmoid",
    "threshold",
    "interactions",
    "flipped_labels",
    "robust_losses",
    "optimizers",
    "tune_robust_loss",
)

if __name__ == "__main__":
    main(*(import_module(name).run for name in NAMES))
