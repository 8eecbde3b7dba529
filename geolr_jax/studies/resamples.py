"""Random resamples and permutations. Each depends only on the seed and on its own number."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from geolr_jax.inputs.checks import require_choice
from geolr_jax.inputs.dataset import Dataset
from geolr_jax.inputs.options import WEIGHTS_ARE
from geolr_jax.programs import MEDIUM, compiled
from geolr_jax.settings import own_settings
from geolr_jax.threads import in_threads
from geolr_jax.trees import take

DEVICE_DRAWS = 2**24  # This caps the draws that a device makes at once.
MOST_REPEATS = 2**62
RUN, RUN_DRAWS = 32, 2**18  # The most resamples, and draws, that share a random stream.


def _stream(seed: int, index: int) -> np.random.Generator:
    return np.random.default_rng([seed, index])


class Resampler(NamedTuple):
    """Draws units, which are rows or whole groups, with replacement."""

    seed: int
    unit: np.ndarray  # This is each row's unit. Rows of weight 0 get `units`, which is never drawn.
    units: int
    repeats: np.ndarray | None  # This counts the identical observations in each unit.
    on_device: bool = False  # If True, JAX draws the resamples, which then differ from NumPy's.

    @classmethod
    def of(
        cls, data: Dataset, groups: np.ndarray | None, weights_are: str, seed: int
    ) -> "Resampler":
        """If a soft target's trials are counted, each of its classes is a unit of its own."""
        used = data.weight[0] > 0
        ids = np.arange(used.sum()) if groups is None else np.unique_inverse(groups[used])[1]
        if not ids.any():
            raise ValueError("groups must hold at least two different labels.")
        # Repeats stay with their group.
        require_choice("weights_are", weights_are, WEIGHTS_ARE)
        if (repeats := data.repeats(weights_are) if groups is None else None) is not None:
            if repeats.sum() > MOST_REPEATS:
                raise ValueError(f"At most {MOST_REPEATS:.1e} repeats can be drawn.")
            repeats = repeats * used * (1 if data.targets is None else data.targets)
            used, ids = repeats > 0, np.arange(np.count_nonzero(repeats))
        unit = np.full(used.shape, units := int(ids.max()) + 1)
        unit[used] = ids
        return cls(seed, unit, units, take(repeats, used))

    def counts(self, indices: np.ndarray) -> Any:
        """Return how often each row occurs in each resample, in the shape of `unit`.

        `indices` must be increasing.
        """
        if self.on_device:
            with own_settings():
                return _drawn_on_device(jax.random.key(self.seed), indices, self.unit, self.units)
        run = max(1, min(RUN, RUN_DRAWS // self.units))
        streams, first = np.unique(indices // run, return_index=True)
        wanted = zip(streams, np.split(indices % run, first[1:]), strict=True)
        return np.concatenate(in_threads(lambda pair: self._drawn(*pair), wanted))

    def _drawn(self, stream: int, places: np.ndarray) -> np.ndarray:
        rng, count = _stream(self.seed, stream), places[-1] + 1
        if self.repeats is None:
            kind = np.uint16 if self.units < 2**13 else np.uint32
            units = rng.integers(self.units, size=(count, self.units), dtype=kind)[places]
            # No unit is ever drawn 256 times: the chance is below 1 / 256!
            drawn = np.empty((places.size, self.units + 1), np.uint8)
            for line, chosen in zip(drawn, units, strict=True):
                line[:] = np.bincount(chosen, minlength=line.size)
        else:
            total = round(self.repeats.sum())
            drawn = rng.multinomial(total, self.repeats / self.repeats.sum(), count)[places]
            drawn = np.pad(drawn, [(0, 0), (0, 1)]).astype(np.min_scalar_type(total))
        plain = self.unit.shape == (self.units,) and np.all(np.diff(self.unit) > 0)
        return drawn[:, :-1] if plain else drawn.take(self.unit, axis=1)


@compiled(MEDIUM, 3)
def _drawn_on_device(key: jax.Array, indices: Any, unit: Any, units: int) -> jax.Array:
    def draw(index: jax.Array) -> jax.Array:
        chosen = jax.random.randint(jax.random.fold_in(key, index), (units,), 0, units, jnp.int32)
        return jnp.zeros(units + 1, jnp.int32).at[chosen].add(1).astype(jnp.uint8)[unit]

    return jax.lax.map(draw, indices, batch_size=max(1, DEVICE_DRAWS // units))


class Permuter(NamedTuple):
    """Shuffles the rows that have weight, within their groups."""

    seed: int
    group: np.ndarray  # This is each row's group. A row of weight 0 has a group to itself.
    by_group: np.ndarray

    @classmethod
    def of(cls, weight: np.ndarray, groups: np.ndarray | None, seed: int) -> "Permuter":
        group = np.where(weight > 0, 0 if groups is None else groups, -1 - np.arange(weight.size))
        group = np.unique_inverse(group)[1]
        group = group.astype(np.min_scalar_type(group.max()))  # Short integers sort quickest.
        return cls(seed, group, np.argsort(group, kind="stable"))

    def order(self, index: int) -> np.ndarray:
        """For each row, the row whose label it gets in that permutation."""
        shuffled = _stream(self.seed, index).permutation(self.group.size)
        order = np.empty_like(shuffled)
        order[self.by_group] = shuffled[np.argsort(self.group[shuffled], kind="stable")]
        return order
