"""The values that describe an algorithm. The built-in ones are made of these and nothing else."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import optax

from tandem.ops.distributions import Distribution
from tandem.types import Array, Batch, EncodedStep, Key, Metrics, Row, T, Tree, run_if

Models: TypeAlias = Mapping[str, Any]  # each group's model, by the group's name
Gradients: TypeAlias = dict[str, dict[str, Array]]  # by group, then by parameter name


@dataclass(frozen=True)
class Context:
    """What every function of an algorithm is told, besides its models and data.

    Args:
        settings: The algorithm's settings, in which the live ones are arrays.
        key: A random key of this call's own.
        training: False in evaluation, in a `Policy` and in an exported file.
        progress: From 0 to 1 over `schedule_steps`.
        steps: Environment steps so far, which stop counting at `schedule_steps`.
        return_scale: Times this, a reward or value is in the environment's units; [] or [objectives].
        team_scales: The same for each team's own rewards.
        targets: The target of each group that has one; not while acting.
        prepared: What `prepare` returned, for the rows of this batch.
        due: Whether each group steps in this update.
        total_steps: As `steps`, but counting on past `schedule_steps`.
        cost_weights: With `cost_limits`, each cost's multiplier in the critics' units; otherwise None.
        preference: While a conditioned run acts, each row's, [B, objectives]; otherwise None.

    Example:
        def loss(models, batch, context):
            return batch.mean((models["value"](batch.step.observation)[:, 0] - context.prepared) ** 2)
    """

    settings: Any
    key: Key
    training: bool
    progress: Array
    steps: Array
    return_scale: Array
    team_scales: Mapping[str, Array]
    targets: Models = field(default_factory=dict)
    prepared: Any = None
    due: Mapping[str, Array | bool] = field(default_factory=dict)
    total_steps: Array | int = 0
    cost_weights: Array | None = None
    preference: Array | None = None

    def when_due(self, group: str, compute: Callable[[], T]) -> T:
        """Compute something only in the updates in which a group steps.

        Args:
            group: Its name.
            compute: Gives any pytree.

        Returns:
            `compute()` in those updates, and zeros, at no cost, in the others.
        """
        return run_if(self.due[group], compute)


class Rescaling(NamedTuple):
    """The scale of returns has moved: times these factors, a scaled value means what it did before."""

    return_scale: Array  # [] or [objectives]
    team_scales: Mapping[str, Array]  # for each team's own rewards


@dataclass(frozen=True)
class Target:
    """A slow copy of a group, which functions read from `context.targets`.

    Args:
        tau: How far it moves toward the group; by default the setting `tau`.
        every: Updates between its moves; by default the setting `target_every`.

    Example:
        copied_now_and_then = tandem.Target(tau=1.0, every=500)
    """

    tau: float | None = None
    every: int | None = None


@dataclass(frozen=True)
class Group:
    """Parameters that one optimiser steps: by default Adam, with the run's schedule and clipping.

    Args:
        model: Any pytree. Its floating-point arrays are the parameters.
        optimizer: Any Optax optimiser in place of the rate, schedule and clipping; or a function of the
            context that makes one from live settings.
        lr: The name of the setting that holds its rate. Where that setting is None, `lr` does.
        direction: An Optax transformation in Adam's place, such as `optax.scale_by_rms()`.
        dual: It is a Lagrange multiplier, which the run's schedule and clipping pass by.
        every: Updates between its steps.
        target: Gives it a slow copy.
        project: Is applied to the model after each step.
        rescale: For a model of values. `rescale(model, factors)` is applied to it and to its target when
            the scale of returns moves.
        when: `when(models, context)` says whether it steps at all. Otherwise its losses cost nothing.
        lr_scale: `lr_scale(models, context)` multiplies its steps.

    Example:
        multiplier = tandem.Group({"log": jnp.zeros(())}, dual=True, every=2)
    """

    model: Tree
    optimizer: optax.GradientTransformation | Callable[[Context], optax.GradientTransformation] | None = None
    lr: str = "lr"
    direction: optax.GradientTransformation | None = None
    dual: bool = False
    every: int = 1
    target: Target | None = None
    project: Callable[[Tree], Tree] | None = None
    rescale: Callable[[Tree, Rescaling], Tree] | None = None
    when: Callable[[Models, Context], Array] | None = None
    lr_scale: Callable[[Models, Context], Array] | None = None


class LossOutput(NamedTuple):
    value: Array
    metrics: Mapping[str, Array] = {}
    priority: Array | None = None  # [B] each row's error, for prioritized replay


@dataclass(frozen=True)
class Loss:
    """A function to minimise, and the groups that get its gradient.

    Args:
        fn: `fn(models, batch, context)` gives a scalar, `(scalar, metrics)` or `(scalar, metrics, priority)`.
            `priority` [B] is each row's error, for prioritized replay.
        trains: The name of a group, or several. The loss is skipped unless all of them are due.

    Example:
        tandem.Loss(lambda models, batch, context: batch.mean((models["mean"] - batch.reward) ** 2), "mean")
    """

    fn: Callable[
        [Models, Batch, Context],
        Array | tuple[Array, Metrics] | tuple[Array, Mapping[str, Array], Array | None],
    ]
    trains: str | Sequence[str]

    @property
    def groups(self) -> tuple[str, ...]:
        """`trains`, always as a tuple."""
        return (self.trains,) if isinstance(self.trains, str) else tuple(self.trains)


@dataclass(frozen=True)
class Stage:
    """Part of an update's plan.

    Args:
        losses: The names of those whose gradients each of its steps takes together.
        epochs: Passes over the batch.
        minibatches: Steps in each pass, on equal, shuffled parts of the batch.

    Example:
        plan = [tandem.Stage(["critic"]), tandem.Stage(["policy"], epochs=4, minibatches=2)]
    """

    losses: Sequence[str]
    epochs: int = 1
    minibatches: int = 1


@dataclass(frozen=True)
class Exploration:
    """A way to choose the actions that training tries.

    Args:
        fn: `fn(models, step, distribution, state, context)` gives the action and the next state.
        state: One copy's state as the run starts.

    Example:
        greedy = tandem.Exploration(lambda models, step, policy, state, context: (policy.mode(), state))
    """

    fn: Callable[[Models, EncodedStep, Any, Tree, Context], tuple[Tree, Tree]]
    state: Tree = None


@dataclass(frozen=True)
class Algorithm:
    """Groups, the losses that train them, and a way to act. A `build(spec, key)` function returns one.

    Args:
        groups: By name.
        losses: By name.
        policy: `policy(models, step, memory, context)` gives the distribution of actions and the next memory.
        prepare: `prepare(models, batch, context)` runs once an update, without gradients. The first axis of
            each array that it returns is the batch's.
        plan: The stages of an update; by default one step on all the losses.
        acts_with: The groups that `policy` reads, and a saved policy holds; by default all.
        acts_with_targets: Act with those groups' targets.
        memory: Zeros in the shape of one copy's memory. Batches then have a `history`.
        reads: "action" and "reward", if `policy` reads the previous ones from its step.
        explore: By default, a sample from the policy.
        record: `record(models, step, distribution, action, context)` gives arrays that come back as
            `batch.extras`.
        postprocess: `postprocess(models, rows, steps, context)` gives the rows that are stored. `rows` are
            raw, [T, envs], and `steps` are the same encoded.
        on_gradients: `on_gradients(gradients, context)` sees a step's gradients before they are applied. It
            returns them, changed or not, and metrics.
        after_setup: Is given every group's model as the run starts, and returns them. Targets are copied
            afterwards.
        explores_with: Groups that `explore` reads besides those in `acts_with`. No saved policy holds them.

    Example:
        def build(spec, key):
            def policy(models, step, memory, context):
                return tandem.ops.Categorical(models["net"](step.observation)), memory

            def loss(models, batch, context):
                log_prob = policy(models, batch.step, None, context)[0].log_prob(batch.action)
                return -batch.mean(batch.reward * log_prob)

            net = tandem.nets.MLP(spec.observation_size, spec.action_size, spec.settings, key)
            return tandem.Algorithm({"net": tandem.Group(net)}, {"net": tandem.Loss(loss, "net")}, policy)

        tandem.train(build, "CartPole-v1", steps=2000)
    """

    groups: Mapping[str, Group]
    losses: Mapping[str, Loss]
    policy: Callable[[Models, EncodedStep, Tree, Context], tuple[Distribution, Tree]]
    prepare: Callable[[Models, Batch, Context], Tree] | None = None
    plan: Sequence[Stage] = ()
    acts_with: Sequence[str] = ()
    acts_with_targets: bool = False
    memory: Tree = None
    reads: Sequence[str] = ()
    explore: Exploration | None = None
    record: Callable[[Models, EncodedStep, Any, Tree, Context], Tree] | None = None
    postprocess: Callable[[Models, Row, EncodedStep, Context], Row] | None = None
    on_gradients: Callable[[Gradients, Context], tuple[Gradients, Metrics]] | None = None
    after_setup: Callable[[Models], Models] | None = None
    explores_with: Sequence[str] = ()
