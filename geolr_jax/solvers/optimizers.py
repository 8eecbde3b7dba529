"""Any optax optimiser, driving `jax.grad` of the objective, one epoch at a time.

L1 and bounds are handled by orthant. At the start of an epoch the full gradient fixes the orthant
of each weight. There the penalty is linear, and a weight that leaves is set exactly on its wall.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from geolr_jax.geometry import norm
from geolr_jax.losses import Loss
from geolr_jax.objectives import mean
from geolr_jax.penalties import Penalty
from geolr_jax.problems.problem import Problem
from geolr_jax.problems.rows import Rows, is_right
from geolr_jax.programs import SMALL, Computation, Keyed, compiled
from geolr_jax.solvers import descent
from geolr_jax.trees import choose

type Dataset = tuple[Rows, Rows | None]  # To train on, and held out. Each is one block.


class Record(NamedTuple):
    """The state of training after an epoch."""

    step: Any
    theta: Any
    value: Any
    accuracy: Any
    held_out_loss: Any
    held_out_accuracy: Any


class Training(NamedTuple):
    theta: Array
    gradient: Array  # Over all training rows, of everything but the L1 term.
    optimizer_state: Any
    rate: Array
    key: Array
    now: Record
    best: Record  # Optimisers drift away from an optimum, so the best epoch is kept.
    since_best: Any


class Plan(NamedTuple):
    """What is fixed when the loop is compiled."""

    optimizer: Callable[[Array], optax.GradientTransformation]  # Of the learning rate.
    batch_size: int | None
    epochs: int  # The most in a call of `run`.


def keyed(optimizer: Callable[[Array], optax.GradientTransformation], size: int) -> Keyed:
    """An optimiser, given by its learning rate, known by what it computes for so many weights."""

    def step(rate: Array, theta: Array, grad: Array, value: Array) -> Any:
        made = optax.with_extra_args_support(optimizer(rate))
        state = made.init(theta)
        return state, made.update(grad, state, theta, value=value, grad=grad, value_fn=jnp.sum)

    number, vector = np.zeros(()), np.zeros(size)
    return Keyed(optimizer, Computation(step, number, vector, vector, number))


def begin(theta: Any, rates: Any, seeds: Any, plan: Plan) -> Training:
    """A batch before its first epoch, which takes no step and only observes the start."""
    key, state = jax.device_get(_first_states(plan.optimizer, theta, rates, seeds))
    zero, count = np.zeros(len(theta)), np.zeros(len(theta), np.int32)
    now = Record(count - 1, theta, *[zero] * 4)
    return Training(theta, np.zeros_like(theta), state, rates, key, now, now, count)


@compiled(SMALL, 0)
def _first_states(optimizer: Any, *each: Array) -> Any:
    def first(theta: Array, rate: Array, seed: Array) -> Any:
        return jax.random.key_data(jax.random.key(seed)), _plain(optimizer(rate).init(theta))

    return jax.vmap(first)(*each)


def run(
    problem: Problem,
    training: Training,
    held_out: Rows | None,
    max_steps: Array,
    patience: Array,
    epochs: Array,
    plan: Plan,
) -> tuple[Training, Record]:
    """Train for so many epochs. A run that is out of steps or patience stands still."""
    data = _whole(problem, held_out)

    def epoch(index: Array, carry: tuple[Training, Record]) -> tuple[Training, Record]:
        training, records = carry
        over = (training.now.step >= max_steps) | (training.since_best >= patience)
        over |= ~jnp.isfinite(training.now.value)
        # Under vmap, a `cond` would give each member a copy of X.
        moved = _epoch(problem, data, training, jnp.where(over, 0, max_steps), plan)
        training = choose(over, training, moved)
        records = Record(*(a.at[index].set(b) for a, b in zip(records, training.now, strict=True)))
        return training, records

    records = Record(*(jnp.broadcast_to(x, (plan.epochs, *x.shape)) for x in training.now))
    return lax.fori_loop(0, epochs, epoch, (training, records))


def _whole(problem: Problem, held_out: Rows | None) -> Dataset:
    return problem.rows.whole(), held_out and held_out.whole()


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)


def _plain(state: Any) -> Any:
    """An optimiser's state with any random keys as integers, which NumPy can hold."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


def _with_keys(state: Any, template: Any) -> Any:
    return jax.tree.map(
        lambda leaf, like: jax.random.wrap_key_data(leaf) if _is_key(like) else leaf,
        state,
        template,
    )


def retracted(loss: Loss, theta: Any) -> Any:
    """Back onto a sphere. The objective ignores which, and the unit one suits a learning rate."""
    return theta / descent.norm(theta[..., :-1])[..., None] if loss.unit_normal else theta


def _objective(problem: Problem, rows: Rows, theta: Array, signs: Array) -> Array:
    """The rows' share of the objective, where the weights have these signs."""
    theta = problem.feasible(theta)
    penalty = Penalty(l2=problem.l2)(theta) + jnp.sum(problem.l1 * signs * theta)
    penalty += problem.own_penalty(theta)
    share = rows.weight.sum() / problem.moments.total
    return problem.mean_loss(problem.scores(theta, rows), rows) + share * penalty


def _l1(problem: Problem, theta: Array) -> Array:
    """The slope of the L1 term at a zero weight, allowing for the scaling onto the sphere."""
    return (
        problem.l1 / norm(theta * problem.scaling.metric)
        if problem.loss.unit_normal
        else problem.l1
    )


def _observe(problem: Problem, data: Dataset, theta: Array, step: Array) -> tuple[Record, Array]:
    def loss_and_accuracy(rows: Rows) -> list[Array]:
        scores = problem.scores(plane, rows)
        predicted = scores > 0 if scores.ndim == 1 else scores.argmax(axis=0)
        right, weight = is_right(predicted, rows.labels, rows.targets), rows.weight
        # No plane can lower the loss of a held-out row whose class has no rows to train on.
        if problem.present is not None and rows.targets is None:
            weight *= problem.present[rows.labels]
        elif problem.present is not None:
            weight *= jnp.all(problem.present[:, None] | (rows.targets == 0), axis=0)
        return [mean(problem.scoring.losses(scores, rows), weight), mean(right, rows.weight)]

    train, held_out = data
    plane, signs = problem.feasible(theta), jnp.sign(theta)
    value, gradient = jax.value_and_grad(lambda t: _objective(problem, train, t, signs))(theta)
    tested = loss_and_accuracy(held_out) if held_out else [value * jnp.nan] * 2
    record = Record(step, plane, value, loss_and_accuracy(train)[1], *tested)
    return record, gradient - _l1(problem, theta) * signs


def _epoch(
    problem: Problem, data: Dataset, training: Training, max_steps: Array, plan: Plan
) -> Training:
    train, optimizer = data[0], optax.with_extra_args_support(plan.optimizer(training.rate))
    breakpoints = problem.breakpoints._replace(l1=_l1(problem, training.theta))
    orthant = breakpoints.orthant(training.theta, training.gradient).holding(
        problem.scaling.gain == 0, 0
    )
    confine, signs = orthant.confine, jnp.sign(orthant.slope)

    def step(carry: Any, value_fn: Any, value: Array, grad: Array) -> Any:
        theta, state = carry
        updates, state = optimizer.update(
            grad, state, theta, value=value, grad=grad, value_fn=value_fn
        )
        moved = confine(theta + updates)
        if problem.loss.unit_normal:  # A step that zeroes every weight has no way back.
            moved = jnp.where(jnp.any(moved[:-1] != 0), moved, theta)
        return retracted(problem.loss, moved), state

    template = jax.eval_shape(optimizer.init, training.theta)
    n, count, started = train.weight.size, jnp.int32(1), training.now.step >= 0
    key, carry = training.key, (training.theta, _with_keys(training.optimizer_state, template))
    if plan.batch_size is None:
        carry = step(
            carry,
            lambda theta: _objective(problem, train, confine(theta), signs),
            training.now.value,
            orthant.pseudo_gradient(training.gradient),
        )
    else:
        size, (key, shuffle) = plan.batch_size, jax.random.split(key)
        order = jax.random.permutation(shuffle, n)

        def minibatch(index: Array, carry: Any) -> Any:
            places = index * size + jnp.arange(size)
            rows = train.take(order[places % n])
            # Scaled to estimate the whole objective. The last batch may be short.
            rows = rows._replace(weight=rows.weight * (places < n) * n / size)

            def value_fn(theta: Array) -> Array:
                return _objective(problem, rows, confine(theta), signs)

            return step(carry, value_fn, *jax.value_and_grad(value_fn)(carry[0]))

        count = jnp.minimum(-(-n // size), max_steps - training.now.step).astype(jnp.int32)
        carry = lax.fori_loop(0, count * started, minibatch, carry)

    still = training.theta, training.optimizer_state, training.key
    theta, state, key = choose(started, (carry[0], _plain(carry[1]), key), still)
    now, gradient = _observe(problem, data, theta, (training.now.step + count) * started)
    best, stops_early = training.best, data[1] is not None
    better = now.held_out_loss < best.held_out_loss if stops_early else now.value < best.value
    better |= ~started
    since_best, best = jnp.where(better, 0, training.since_best + 1), choose(better, now, best)
    return Training(theta, gradient, state, training.rate, key, now, best, since_best)
