"""The processes that each hold some of the rows. One alone needs no JAX."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple


def _collectives() -> Any:
    return import_module("geolr_jax.collectives")


class Hosts(NamedTuple):
    """With `many`, every process must make the same calls in the same order."""

    many: bool = False
    rank: int = 0

    @classmethod
    def of(cls, mesh: Any) -> "Hosts":
        rank = None if mesh is None else _collectives().rank_in(mesh)
        return cls() if rank is None else cls(True, rank)

    def gathered(self, value: Any) -> list[Any]:
        """Each process's value, of the types that `messages` lists. A NamedTuple loses its type."""
        return _collectives().gathered(value) if self.many else [value]

    def total(self, values: Any) -> Any:
        """The sum of the processes' arrays."""
        return _collectives().total(values) if self.many else values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Work on a process's own rows. If it fails in one, it fails in all."""
        try:
            yield
        except Exception as error:
            self.gathered(str(error) or repr(error))
            raise
        for rank, error_there in enumerate(self.gathered(None)):
            if error_there is not None:
                raise ValueError(f"In process {rank}: {error_there}")
