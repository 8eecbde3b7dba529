"""Upper limits on options. Each is far above real use, and is there to catch typing errors."""

MOST = {
    "degree": 50,
    "grid_size": 10_000,
    "repeats": 1_000,
    "resamples": 1_000_000,
    "seeds": 10_000,
    "bins": 1_000_000,
    "max_steps": 2**31 - 1,
}
MOST_FITS = 10**7  # In one cross-validation.
MOST_WEIGHTS = 4096  # For methods that form the full information matrix.


def require_room(weights: int, purpose: str) -> None:
    if weights > MOST_WEIGHTS:
        raise ValueError(f"{purpose} takes up to {MOST_WEIGHTS:,} weights, not {weights:,}.")
