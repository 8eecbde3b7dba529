"""The one cache of compiled programs.

`jax.jit` alone has two faults here. It never frees a program, and each holds memory maps, of which
Linux allows a process 65,530. And it knows a function by its identity, so it compiles an equal
loss again, and misses a change in a variable that a loss reads.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from geolr_jax.losses import BUILT_IN, Loss, MarginLoss
from geolr_jax.losses.links import Link, Probability

MOST_MAPS = 15_000
# About the most memory maps of a formula, a pass over X, a short loop, and the outer loop.
SMALL, MEDIUM, LARGE, HUGE = 15, 40, 120, 500
LINKS = ("probability", "log_probability")
_BUILT_IN = {id(getattr(loss, name)) for loss in BUILT_IN.values() for name in ("fn", *LINKS)}


def is_built_in(function: Any) -> bool:
    """Whether it belongs to a built-in loss, and so never changes."""
    return id(function) in _BUILT_IN or isinstance(function, Link | Probability)


class Cache:
    """When it is full, it drops the programs that have gone unused for longest."""

    def __init__(self, most_maps: int) -> None:
        self.room = most_maps
        self.programs: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self.lock = threading.Lock()

    def get(self, key: Any, make: Callable[[], Any], maps: int) -> Any:
        with self.lock:
            if (found := self.programs.get(key)) is not None:
                self.programs.move_to_end(key)
                return found[0]
            self.room -= maps
            while self.room < 0 and self.programs:
                self.room += self.programs.popitem(last=False)[1][1]
            self.programs[key] = (program := make()), maps
            return program


CACHE = Cache(MOST_MAPS)


def compiled(maps: int, *static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `jax.jit` with these `static_argnums`, but its programs are kept in the cache."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def make() -> Any:
            # JAX holds a program for as long as its function lives, so each gets a new one.
            return jax.jit(partial(function), static_argnums=static)

        def call(*arguments: Any) -> Any:
            leaves, tree = jax.tree.flatten([a for i, a in enumerate(arguments) if i not in static])
            types = [(getattr(x, "shape", ()), getattr(x, "dtype", None)) for x in leaves]
            key = function, tree, *types, *(arguments[i] for i in static)
            return CACHE.get(key, make, maps)(*arguments)

        return wraps(function)(call)

    return decorate


class Computation:
    """What a function computes now: its jaxpr for these arguments, with every constant."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        # A new function, or JAX would return the jaxpr that it traced before.
        jaxpr, results = jax.make_jaxpr(partial(function), return_shape=True)(*arguments)
        self.parts = _described(jaxpr), jax.tree.structure(results)
        self.hash = hash(self.parts)
        self.needs_float64: bool | None = None  # It is found once, for the first of equal ones.

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Computation) and self.parts == other.parts)


@dataclass(frozen=True)
class Keyed:
    """A function that equals any other with the same key."""

    function: Callable[..., Any] = field(compare=False)
    key: Computation
    widens: bool = False  # It fails in float32, so its arguments are made float64.

    def __call__(self, /, *arguments: Any, **row: Any) -> Any:
        if not self.widens:
            return self.function(*arguments, **row)
        wide, row = jax.tree.map(partial(_floats_as, float), (arguments, row))
        return _floats_as(jnp.result_type(arguments[0]), self.function(*wide, **row))

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "loss")


def keyed(function: Any, *arguments: Any, with_slope: bool = False, row: Any = None) -> Any:
    """The function, known by what it computes for these arguments, and `row` as keywords."""
    if is_built_in(function := _unkeyed(function)):
        return function

    def traced(row: Any, *arguments: Any) -> Any:
        own = partial(function, **row)
        return (jax.value_and_grad(own) if with_slope else own)(*arguments)

    key = _interned(Computation(traced, row or {}, *arguments))
    if with_slope and key.needs_float64 is None:
        key.needs_float64 = _needs_float64(traced, (row or {}, *arguments))
    return Keyed(function, key, bool(key.needs_float64))


@np.errstate(over="ignore")
def _needs_float64(function: Callable[..., Any], arguments: Any) -> bool:
    """A branch, a loop or a custom derivative fails if only a part of it is in float32."""
    try:
        jax.eval_shape(function, *jax.tree.map(partial(_floats_as, np.float32), arguments))
    except TypeError:
        return True
    return False


def _floats_as(dtype: Any, x: Any) -> Any:
    x = x if hasattr(x, "dtype") else jnp.asarray(x)
    return x.astype(dtype) if x.dtype.kind == "f" else x


@lru_cache(256)
def _interned(computation: Computation) -> Computation:
    """The first of those that are equal. Every pass compares keys, and identity is quick."""
    return computation


def keyed_loss[L: Loss](
    loss: L, dtype: Any = float, batched: bool = False, classes: int = 2, row: Any = None
) -> L:
    """If `batched`, each parameter has a first axis of members. `row` is like one row's data."""
    scores, is_margin = np.zeros(classes, dtype), isinstance(loss, MarginLoss)
    fn = keyed(loss.fn, *arguments_of(loss, dtype, batched, classes), with_slope=True, row=row)
    probability = keyed(loss.probability, scores[:1] if is_margin else scores)
    log_probability = keyed(loss.log_probability, scores[:1])
    return replace(loss, fn=fn, probability=probability, log_probability=log_probability)


def arguments_of(loss: Loss, dtype: Any, batched: bool, classes: int) -> list[np.ndarray]:
    """Zeros of the shapes that its function takes."""
    shapes = [()] if isinstance(loss, MarginLoss) else [(classes,)] * 2
    params = (np.shape(param)[batched:] for param in loss.params)
    return [np.zeros(shape, dtype) for shape in (*shapes, *params)]


def unkeyed_loss[L: Loss](loss: L) -> L:
    """With the functions that the user gave."""
    return replace(loss, **{name: _unkeyed(getattr(loss, name)) for name in ("fn", *LINKS)})


def _unkeyed(function: Any) -> Any:
    return function.function if isinstance(function, Keyed) else function


def _described(value: Any) -> Any:
    """A hashable form of a jaxpr or of any part of one."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _described_jaxpr(getattr(value, "jaxpr", value), getattr(value, "consts", ()))
    if isinstance(value, tuple | list):
        return tuple(map(_described, value))
    if isinstance(value, jax.core.Tracer):  # Its value is unknown, so it equals nothing.
        return object()
    if jax.dtypes.issubdtype(getattr(value, "dtype", bool), jax.dtypes.prng_key):
        return value.dtype, _described(jax.random.key_data(value))
    if isinstance(value, float | complex) or hasattr(value, "__array__"):
        return (array := np.asarray(value)).dtype, array.shape, array.tobytes()
    return value


def _described_jaxpr(jaxpr: Any, constants: Any) -> Any:
    numbers: dict[Any, int] = {}

    def atom(variable: Any) -> Any:
        if isinstance(variable, Literal):
            return variable.aval, _described(variable.val)
        return variable.aval, numbers.setdefault(variable, len(numbers))

    def atoms(variables: Any) -> Any:
        return tuple(map(atom, variables))

    def equation(eqn: Any) -> Any:
        # A custom derivative is a new function in every trace. The slope's jaxpr stands for it.
        custom = eqn.primitive.name.startswith(("custom_jvp", "custom_vjp"))
        params = [(n, p) for n, p in eqn.params.items() if not custom or n == "call_jaxpr"]
        return eqn.primitive, _described(params), atoms(eqn.invars), atoms(eqn.outvars)

    inputs = _described(constants), atoms(jaxpr.constvars), atoms(jaxpr.invars)
    return inputs, tuple(map(equation, jaxpr.eqns)), atoms(jaxpr.outvars)
