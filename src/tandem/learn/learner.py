"""The one learner. An update is `prepare`, then a plan of steps, then the targets' move.

Within a step every gradient is taken before any is applied. All methods are pure.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from tandem.errors import UsageError, nearest
from tandem.learn.algorithm import Algorithm, Context, Gradients, LossOutput, Models, Rescaling, Stage
from tandem.learn.compilation import Compiled
from tandem.learn.devices import spread_rows
from tandem.learn.groups import Blueprint, optimizer_of
from tandem.learn.minibatches import shuffled, take_units, units_of
from tandem.learn.return_scale import return_scale
from tandem.ops.limits import Multipliers
from tandem.ops.xla import offset_key
from tandem.settings.common import Settings
from tandem.settings.mixins import weight_decay_of
from tandem.types import BFLOAT16_PRODUCTS, Array, Batch, Key, Metrics, T, Tree, branch, run_if

Parameters = dict[str, dict[str, Array]]
_Optimized = tuple[dict[str, Array], optax.OptState]  # one group's parameters, and its optimiser's state
Totals = dict[str, Array]  # each metric's sum and count, [2], since not every update has every metric


class LiveSettings:
    """The run's settings, in which those that can change during a run are arrays."""

    def __init__(self, settings: Settings, live: Mapping[str, Array]) -> None:
        self._settings, self._live = settings, live

    def __getattr__(self, name: str) -> Any:
        return self._live[name] if name in self._live else getattr(self._settings, name)


class NonTrainable(NamedTuple):
    """The state that no gradient trains, but that models depend on. It travels with the weights."""

    moments: Tree  # of observations
    return_peaks: Tree  # the size of discounted returns: "reward", and "teams" for agents' own
    live: Mapping[str, Array]
    steps: Array
    reward_bounds: Tree = None  # as `return_peaks`: what rewards are held to, or 0 for no bound
    scale_growth: Array | float = 0.0  # the logarithm of how far the scale has grown while values were kept
    limits: Multipliers | None = None


class LearnerState(NamedTuple):
    parameters: Parameters
    targets: Parameters
    optimizers: dict[str, optax.OptState]
    non_trainable: NonTrainable
    updates: Array
    key: Key


class Outcome(NamedTuple):
    """What the losses reported."""

    totals: Totals
    priority: Array | None  # [B]


# Given the state, a stage's index in the plan and a step's number within that stage.
GradientFn = Callable[[LearnerState, int, Array | int], tuple[Gradients, Outcome]]


def add_totals(*parts: Totals) -> Totals:
    names = sorted({name for part in parts for name in part})
    return {
        name: functools.reduce(operator.add, [part[name] for part in parts if name in part]) for name in names
    }


def _merged(outcomes: Sequence[Outcome]) -> Outcome:
    """Priorities are the first that were given, from before the update had moved anything."""
    priority = next((outcome.priority for outcome in outcomes if outcome.priority is not None), None)
    return Outcome(add_totals(*(outcome.totals for outcome in outcomes)), priority)


def _as_totals(metrics: Mapping[str, Array], source: str) -> Totals:
    for name, value in metrics.items():
        if jnp.ndim(value):
            raise UsageError(
                f"{source} gave the metric '{name}' with shape {jnp.shape(value)}: make it a scalar."
            )
    return {name: jnp.stack([jnp.asarray(value, jnp.float32), 1]) for name, value in metrics.items()}


class Learner:
    def __init__(self, algorithm: Algorithm, settings: Settings) -> None:
        self.algorithm, self.settings = algorithm, settings
        self.plan = tuple(algorithm.plan) or (Stage(tuple(algorithm.losses)),)
        self.blueprints = {name: Blueprint(group.model) for name, group in algorithm.groups.items()}
        self._check_names()
        self._compiled_apply = Compiled(self.apply_gradients, settings, limited=False)
        self._compiled_finish = Compiled(self.finish, settings)
        if settings.bfloat16 == "targets" and algorithm.prepare is None:
            raise UsageError(
                "bfloat16='targets' has no effect on an algorithm that makes its targets inside its loss, "
                "with no `prepare`: choose 'all' or 'off'."
            )

    def initial_parameters(self) -> Parameters:
        models: Models = {name: group.model for name, group in self.algorithm.groups.items()}
        if self.algorithm.after_setup:
            models = self.algorithm.after_setup(models)
        return {name: blueprint.parameters(models[name]) for name, blueprint in self.blueprints.items()}

    def init(self, parameters: Parameters, non_trainable: NonTrainable, key: Key) -> LearnerState:
        context, groups = self.context(non_trainable, key), self.algorithm.groups
        targets = {name: parameters[name] for name, group in groups.items() if group.target}
        optimizers = {name: self._optimizer(name, context).init(parameters[name]) for name in groups}
        return LearnerState(parameters, targets, optimizers, non_trainable, jnp.zeros((), jnp.int32), key)

    def models(self, parameters: Parameters) -> Models:
        return {name: self.blueprints[name].model(values) for name, values in parameters.items()}

    def context(self, non_trainable: NonTrainable, key: Key, training: bool = True) -> Context:
        horizon = self.settings.schedule_steps or self.settings.steps
        steps = jnp.minimum(non_trainable.steps, horizon)
        settings = LiveSettings(self.settings, non_trainable.live)
        scales = jax.tree.map(return_scale, non_trainable.return_peaks)
        return Context(
            settings,
            key,
            training,
            steps / horizon,
            steps,
            scales["reward"],
            scales["teams"],
            total_steps=non_trainable.steps,
            cost_weights=non_trainable.limits and non_trainable.limits.weights,
        )

    def rescale(self, parameters: Parameters, factors: Rescaling) -> Parameters:
        """Groups or targets whose values, in the reward's units, are as before the scale of returns moved.

        This is PopArt (van Hasselt et al. 2016, Learning values across many orders of magnitude).
        """
        rescaled = dict(parameters)
        for name, values in parameters.items():
            if rule := self.algorithm.groups[name].rescale:
                blueprint = self.blueprints[name]
                changed = blueprint.parameters(rule(blueprint.model(values), factors))
                # The factors are float64 if the user has enabled that.
                rescaled[name] = {key: jnp.asarray(changed[key], values[key].dtype) for key in values}
        return rescaled

    def update(self, state: LearnerState, gradient_fn: GradientFn) -> tuple[LearnerState, Outcome]:
        """Run the plan. Outside a trace, as when workers give the gradients, each step is compiled apart."""
        traced = isinstance(state.updates, jax.core.Tracer)
        run_stage = self._scan_stage if traced else self._loop_stage
        outcomes = []
        for stage in range(len(self.plan)):
            state, outcome = run_stage(state, gradient_fn, stage)
            outcomes.append(outcome)
        state = self.finish(state) if traced else self._compiled_finish(state)
        return state, _merged(outcomes)

    def gradient_fn(self, state: LearnerState, batch: Batch) -> GradientFn:
        """The gradients of `batch`, for the update that `state` is about to have."""
        if self.settings.devices > 1:
            batch = spread_rows(batch, self.settings.devices)
        prepared = self.prepare(state, batch)
        orders = [self.minibatches(state, batch, stage) for stage in range(len(self.plan))]

        def gradients(state: LearnerState, stage: int, step: Array | int) -> tuple[Gradients, Outcome]:
            rows, order = (batch, prepared), orders[stage]
            if order is not None:
                rows = spread_rows(take_units(rows, order[step], units_of(batch)), self.settings.devices)
            losses = self.plan[stage].losses
            found, outcome = self.compute_gradients(state, *rows, losses, self.steps_before(stage) + step)
            # Only the whole batch's errors can be its priorities.
            return found, outcome if order is None else outcome._replace(priority=None)

        return gradients

    def all_gradients(self, state: LearnerState, batch: Batch) -> tuple[Gradients, Outcome]:
        """Those of all the plan's losses at once, on the whole batch."""
        losses = list(dict.fromkeys(name for stage in self.plan for name in stage.losses))
        return self.compute_gradients(state, batch, self.prepare(state, batch), losses)

    def prepare(self, state: LearnerState, batch: Batch) -> Tree:
        if self.algorithm.prepare is None:
            return None
        models = self.models(state.parameters)
        context = self.update_context(state, 0)
        with _products(in_bfloat16=self.settings.bfloat16 != "off"):
            prepared = self.algorithm.prepare(models, batch, context)
        return jax.lax.stop_gradient(prepared)

    def compute_gradients(
        self, state: LearnerState, batch: Batch, prepared: Tree, losses: Sequence[str], step: Array | int = 0
    ) -> tuple[Gradients, Outcome]:
        """What a step is to apply. `step` counts within the update, and varies the losses' keys."""
        gradients, outcome = self.loss_gradients(state, batch, prepared, losses, step)
        gradients, totals = self.transform_gradients(state, gradients, prepared, step)
        return gradients, outcome._replace(totals=add_totals(outcome.totals, totals))

    def loss_gradients(
        self, state: LearnerState, batch: Batch, prepared: Tree, losses: Sequence[str], step: Array | int = 0
    ) -> tuple[Gradients, Outcome]:
        """The summed gradients of `losses`, for the groups that they train."""
        context = self._step_context(state, prepared, step)
        gradients: Gradients = {}
        totals, priorities = [], []
        for index, name in enumerate(losses):
            due = _all(context.due[group] for group in self.algorithm.losses[name].groups)
            loss_context = dataclasses.replace(context, key=offset_key(context.key, 1 + index, 0))
            differentiate = functools.partial(self._differentiate, name, state, batch, loss_context)
            by_group, reported, priority = run_if(due, differentiate)
            for group, values in by_group.items():
                if group in gradients:
                    values = jax.tree.map(jnp.add, gradients[group], values)
                gradients[group] = values
            totals.append(reported)
            if priority is not None:
                priorities.append(priority)
        priority = functools.reduce(jnp.add, priorities) if priorities else None
        return gradients, Outcome(add_totals(*totals), priority)

    def transform_gradients(
        self, state: LearnerState, gradients: Gradients, prepared: Tree, step: Array | int
    ) -> tuple[Gradients, Totals]:
        """The gradients after the algorithm's `on_gradients`, and its metrics."""
        if self.algorithm.on_gradients is None:
            return gradients, {}
        gradients, metrics = self.algorithm.on_gradients(gradients, self._step_context(state, prepared, step))
        return gradients, _as_totals(metrics, "on_gradients")

    def apply_gradients(self, state: LearnerState, gradients: Gradients) -> LearnerState:
        """Step each group that has a gradient and is due. The others keep their optimiser's state."""
        context = self.update_context(state, 0)
        parameters, optimizers = dict(state.parameters), dict(state.optimizers)
        for name in gradients:
            step = functools.partial(self._step_group, name, gradients[name], state.parameters, context)
            parameters[name], optimizers[name] = _change_if(
                context.due[name], step, (parameters[name], optimizers[name])
            )
        return state._replace(parameters=parameters, optimizers=optimizers)

    def finish(self, state: LearnerState) -> LearnerState:
        """End an update: count it, and move the targets that are due."""
        targets = {}
        for name, old in state.targets.items():
            rule = self.algorithm.groups[name].target
            assert rule is not None
            tau = state.non_trainable.live["tau"] if rule.tau is None else rule.tau
            every = rule.every or getattr(self.settings, "target_every", 1)
            move = functools.partial(optax.incremental_update, state.parameters[name], step_size=tau)
            targets[name] = _change_if(_is_due(state.updates, every), move, old)
        return state._replace(targets=targets, updates=state.updates + 1)

    def update_context(self, state: LearnerState, stream: Array | int) -> Context:
        key = offset_key(state.key, stream, state.updates)
        context, due = self.context(state.non_trainable, key), {}
        for name, group in self.algorithm.groups.items():
            wanted = group.when is None or group.when(self.models(state.parameters), context)
            due[name] = _all([_is_due(state.updates, group.every), wanted])
        return dataclasses.replace(context, targets=self.models(state.targets), due=due)

    def steps_before(self, stage: int) -> int:
        return sum(map(self._steps_in, range(stage)))

    def minibatches(self, state: LearnerState, batch: Batch, stage: int) -> Array | None:
        """Which units each step of a stage sees, [epochs × minibatches, units / minibatches], if not all."""
        if self.plan[stage].minibatches == 1:
            return None
        return shuffled(self.update_context(state, 2**30 + stage).key, units_of(batch), self.plan[stage])

    def _step_context(self, state: LearnerState, prepared: Tree, step: Array | int) -> Context:
        stream = 1 + step * (len(self.algorithm.losses) + 1)
        return dataclasses.replace(self.update_context(state, stream), prepared=prepared)

    def _differentiate(
        self, name: str, state: LearnerState, batch: Batch, context: Context
    ) -> tuple[Gradients, Totals, Array | None]:
        loss = self.algorithm.losses[name]

        def evaluate(trained: Parameters) -> tuple[Array, LossOutput]:
            result = loss.fn(self.models(state.parameters | trained), batch, context)
            output = LossOutput(*result) if isinstance(result, tuple) else LossOutput(result)
            if jnp.ndim(output.value):
                shape = jnp.shape(output.value)
                raise UsageError(
                    f"The loss '{name}' has shape {shape}: make it a scalar, with `batch.mean` say."
                )
            return output.value, output

        trained = {group: state.parameters[group] for group in loss.groups}
        if not self.settings.jit and not isinstance(state.updates, jax.core.Tracer):
            evaluate(trained)  # a breakpoint sees plain arrays in this call, and tracers in the next
        with _products(in_bfloat16=self.settings.bfloat16 == "all"):
            gradients, output = jax.grad(evaluate, has_aux=True)(trained)
        metrics: Metrics = {f"loss/{name}": output.value, **output.metrics}
        return gradients, _as_totals(metrics, f"The loss '{name}'"), output.priority

    def _optimizer(self, name: str, context: Context) -> optax.GradientTransformation:
        return optimizer_of(name, self.algorithm.groups[name], context, weight_decay_of(self.settings))

    def _step_group(
        self, name: str, gradient: dict[str, Array], before: Parameters, context: Context, current: _Optimized
    ) -> _Optimized:
        group, blueprint = self.algorithm.groups[name], self.blueprints[name]
        parameters, optimizer_state = current
        change, optimizer_state = self._optimizer(name, context).update(gradient, optimizer_state, parameters)
        if group.lr_scale:
            change = jax.tree.map(
                functools.partial(jnp.multiply, group.lr_scale(self.models(before), context)), change
            )
        parameters = optax.apply_updates(parameters, change)
        if group.project:
            parameters = blueprint.parameters(group.project(blueprint.model(parameters)))
        return parameters, optimizer_state

    def _scan_stage(
        self, state: LearnerState, gradient_fn: GradientFn, stage: int
    ) -> tuple[LearnerState, Outcome]:
        def take_step(state: LearnerState, step: Array | int) -> tuple[LearnerState, Outcome]:
            gradients, outcome = gradient_fn(state, stage, step)
            return self.apply_gradients(state, gradients), outcome

        count = self._steps_in(stage)
        if count == 1:
            return take_step(state, 0)
        state, outcomes = jax.lax.scan(take_step, state, jnp.arange(count))
        totals = {name: values.sum(0) for name, values in outcomes.totals.items()}
        return state, Outcome(totals, None if outcomes.priority is None else outcomes.priority[0])

    def _loop_stage(
        self, state: LearnerState, gradient_fn: GradientFn, stage: int
    ) -> tuple[LearnerState, Outcome]:
        outcomes = []
        for step in range(self._steps_in(stage)):
            gradients, outcome = gradient_fn(state, stage, step)
            state = self._compiled_apply(state, gradients)
            outcomes.append(outcome)
        return state, _merged(outcomes)

    def _steps_in(self, stage: int) -> int:
        return self.plan[stage].epochs * self.plan[stage].minibatches

    def _check_names(self) -> None:
        algorithm = self.algorithm
        uses: list[tuple[str, Iterable[str], Collection[str], str]] = [
            *(
                (f"The loss '{name}'", loss.groups, algorithm.groups, "group")
                for name, loss in algorithm.losses.items()
            ),
            *(("The plan", stage.losses, algorithm.losses, "loss") for stage in self.plan),
            ("`acts_with`", algorithm.acts_with, algorithm.groups, "group"),
            ("`explores_with`", algorithm.explores_with, algorithm.groups, "group"),
            ("The setting 'groups'", self.settings.groups or (), algorithm.groups, "group"),
        ]
        for user, names, known, kind in uses:
            for name in names:
                if name not in known:
                    raise UsageError(
                        f"{user} names the {kind} '{name}', but there are only {list(known)}."
                        f"{nearest(name, known)}"
                    )
        for name in self.settings.groups or ():
            if algorithm.groups[name].optimizer is not None:
                raise UsageError(f"The group '{name}' has an optimiser of its own: leave it out of 'groups'.")


def _products(in_bfloat16: bool) -> contextlib.AbstractContextManager[object]:
    """Only the inputs of products are rounded: their sums, and everything stored, stay in float32."""
    return jax.default_matmul_precision(BFLOAT16_PRODUCTS) if in_bfloat16 else contextlib.nullcontext()


def _is_due(updates: Array, every: int) -> Array | bool:
    return True if every == 1 else (updates + 1) % every == 0


def _all(conditions: Iterable[Array | bool]) -> Array | bool:
    traced = [condition for condition in conditions if condition is not True]
    return functools.reduce(jnp.logical_and, traced) if traced else True


def _change_if(condition: Array | bool, change: Callable[[T], T], value: T) -> T:
    if condition is True:
        return change(value)
    return branch(jnp.asarray(condition), lambda: change(value), lambda: value)
