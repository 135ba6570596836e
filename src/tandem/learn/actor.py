"""An algorithm's policy on raw steps. Training, evaluation, `Policy` and export all act through this."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.learn.algorithm import Context
from tandem.learn.learner import Learner, LearnerState, NonTrainable, Parameters
from tandem.learn.limits import first_trials, next_trial
from tandem.learn.live import live_values
from tandem.learn.return_scale import return_scale
from tandem.learn.warm_up import random_policy
from tandem.ops.distributions import Distribution
from tandem.ops.limits import Multipliers
from tandem.ops.preferences import draw_preferences
from tandem.ops.values import held
from tandem.ops.xla import offset_key
from tandem.settings.preferences import Preference, read_preference
from tandem.spaces.goals import GoalRules
from tandem.spaces.moments import Measured, Moments
from tandem.spaces.spec import Interface, traded_off
from tandem.types import (
    Array,
    Carry,
    EncodedStep,
    Joint,
    Key,
    RawStep,
    Step,
    Tree,
    batched,
    by_agent,
    repeated,
    select,
    unbatched,
)


class Weights(NamedTuple):
    """All that acting needs: a snapshot that learning never changes."""

    parameters: Parameters
    non_trainable: NonTrainable
    preference: Array | None = None  # [..., objectives] what a conditioned policy is asked for; else equal


class Rivals(NamedTuple):
    """Whom each copy's present episode of self-play is against."""

    member: Array  # [copies] of the pool
    seats: dict[str, Array]  # by team, [copies, agents] which agents it plays


class ActorState(NamedTuple):
    """What exploration keeps for its copies of the environment."""

    carry: Carry
    exploration: Tree
    key: Key
    rivals: Rivals | None = None


class Choice(NamedTuple):
    """The policy's output at one step, before an action is drawn."""

    distribution: Distribution
    carry: Carry
    step: EncodedStep
    context: Context


class Actor:
    """Every method is pure, and takes packed steps with one leading axis.

    `goal_rules` gives the environment's, for whoever learns with hindsight. Actors with the same `identity`
    compute the same functions, and one that runs any of the user's code has none.
    """

    def __init__(
        self,
        interface: Interface,
        learner: Learner,
        goal_rules: Callable[[], GoalRules] | None = None,
        identity: str | None = None,
    ) -> None:
        self.identity = identity
        self.interface, self.learner, self.goal_rules = interface, learner, goal_rules
        self.codec, self.settings, self.algorithm = interface.codec, interface.settings, learner.algorithm
        self.traded_off = traded_off(interface.spec)
        exploring = self.algorithm.explores_with
        self.policy_groups = tuple(
            self.algorithm.acts_with or (name for name in self.algorithm.groups if name not in exploring)
        )
        self.acting_groups = tuple(dict.fromkeys([*self.policy_groups, *exploring]))

    def initial_non_trainable(self) -> NonTrainable:
        zero = np.zeros((), np.float32)
        peaks = {"reward": self.codec.blank().reward, "teams": dict.fromkeys(self.interface.spec.teams, zero)}
        live = live_values(self.settings, self.interface.spec)
        measured = self.codec.measured(self.codec.blank(), np.ones((), bool))
        moments = jax.tree.map(Moments.empty, measured, is_leaf=lambda part: isinstance(part, Measured))
        limits = Multipliers.initial(len(costs)) if (costs := self.interface.spec.costs) else None
        return NonTrainable(moments, peaks, live, np.zeros((), np.int32), peaks, zero, limits)

    def blank_weights(self) -> Weights:
        """Weights of the right shapes, to be filled from a file."""
        groups, blueprints = self.algorithm.groups, self.learner.blueprints
        parameters = {name: blueprints[name].parameters(groups[name].model) for name in self.acting_groups}
        return Weights(parameters, self.initial_non_trainable())

    def weights_of(self, state: LearnerState) -> Weights:
        parameters = (
            state.parameters | state.targets if self.algorithm.acts_with_targets else state.parameters
        )
        return Weights({name: parameters[name] for name in self.acting_groups}, state.non_trainable)

    def for_policy(self, weights: Weights) -> Weights:
        """Without the groups that only exploration reads."""
        return weights._replace(parameters={name: weights.parameters[name] for name in self.policy_groups})

    def asking_for(self, weights: Weights, preference: Preference | None) -> Weights:
        """With a user's `preference`, once it is known to suit this policy."""
        return weights._replace(preference=read_preference(preference, self.traded_off))

    def blank_carry(self) -> Carry:
        trial = unbatched(first_trials(1)) if self.interface.spec.costs else None
        preference = np.zeros(len(self.traded_off), np.float32) if self.traded_off else None
        memory = jax.tree.map(np.asarray, self.algorithm.memory)
        return Carry(memory, self.codec.blank_frames(), trial, preference)

    def initial_state(self, count: int, key: Key) -> ActorState:
        exploration = self.algorithm.explore.state if self.algorithm.explore else None
        carry = repeated(self.blank_carry(), count)
        return ActorState(
            carry._replace(trial=carry.trial and first_trials(count)), repeated(exploration, count), key
        )

    def encode(self, non_trainable: NonTrainable, stacked: RawStep) -> EncodedStep:
        """A stacked step as models read it: observations normalised, and previous rewards scaled."""
        step = self.codec.encode(non_trainable.moments, stacked)
        peaks, bounds = non_trainable.return_peaks, non_trainable.reward_bounds
        if isinstance(step.observation, Joint):
            teams = {
                name: _scaled(team, peaks["teams"][name], bounds["teams"][name])
                for name, team in step.observation.teams.items()
            }
            step = step._replace(observation=step.observation._replace(teams=teams))
        return _scaled(step, peaks["reward"], bounds["reward"])

    def choose(self, weights: Weights, step: RawStep, carry: Carry, key: Key, training: bool) -> Choice:
        stacked, frames = self.codec.stack(step, carry.frames)
        encoded = self.encode(weights.non_trainable, stacked)
        context = self.learner.context(weights.non_trainable, key, training)
        if size := len(self.traded_off):
            asked = np.float32(1 / size) if weights.preference is None else weights.preference
            preference = jnp.broadcast_to(asked, (*step.first.shape, size))
            context = dataclasses.replace(context, preference=preference)
        models = self.learner.models(self.for_policy(weights).parameters)
        memory = select(~step.first, carry.memory)
        distribution, memory = self.algorithm.policy(models, self._deployable(encoded), memory, context)
        return Choice(distribution, carry._replace(memory=memory, frames=frames), encoded, context)

    def exploit(self, weights: Weights, step: RawStep, carry: Carry) -> tuple[Tree, Carry]:
        """The deterministic action, and the next carry."""
        choice = self.choose(weights, step, carry, np.zeros(2, np.uint32), training=False)
        return self._in_turn(step, carry, choice.distribution.mode(), choice.carry)

    def sample(self, weights: Weights, step: RawStep, carry: Carry, keys: Key) -> tuple[Tree, Carry]:
        """As `exploit`, but each row draws its action, with a key of its own."""

        def one(step: RawStep, carry: Carry, key: Key, preference: Array | None) -> tuple[Tree, Carry]:
            step, carry = batched((step, carry))
            asked = weights._replace(preference=preference)
            choice = self.choose(asked, step, carry, np.zeros(2, np.uint32), training=False)
            action = self._typed(choice.distribution.sample(key))
            return unbatched(self._in_turn(step, carry, action, choice.carry))

        return jax.vmap(one)(step, carry, keys, weights.preference)

    def explore(self, weights: Weights, step: RawStep, state: ActorState) -> tuple[Tree, Tree, ActorState]:
        """The action to try, what the algorithm records beside it, and the next state."""
        key, policy_key, explore_key, warm_up_key = (offset_key(state.key, stream, 1) for stream in range(4))
        carry = state.carry
        if carry.preference is not None:  # each episode draws one
            drawn = draw_preferences(offset_key(state.key, 4, 1), *carry.preference.shape)
            carry = carry._replace(preference=select(step.first, drawn, carry.preference))
            weights = weights._replace(preference=carry.preference)
        choice = self.choose(weights, step, carry, policy_key, training=True)
        exploration = state.exploration
        if self.algorithm.explore:
            models = self.learner.models(weights.parameters)
            context = self.learner.context(weights.non_trainable, explore_key)
            action, exploration = self.algorithm.explore.fn(
                models, choice.step, choice.distribution, exploration, context
            )
        else:
            action = choice.distribution.sample(explore_key)
        warm_up = getattr(self.settings, "learning_starts", 0)
        warming_up = weights.non_trainable.steps < warm_up
        carry = choice.carry
        if carry.trial:
            trial = next_trial(carry.trial, step.first, warming_up)
            action = select(trial.running, choice.distribution.mode(), action)
            carry = carry._replace(trial=trial)
        if warm_up:
            action = select(warming_up, self.codec.random_action(warm_up_key, step), action)
        action = self._typed(action)
        extras = self.record(weights, choice, action)
        if warm_up and self.algorithm.record:
            random = random_policy(self.codec, choice.step, choice.distribution)
            at_random = self.record(weights, choice._replace(distribution=random), action)
            leaves = select(
                warming_up,
                *(jax.tree.map(jnp.asarray, jax.tree.leaves(tree)) for tree in (at_random, extras)),
            )
            extras = jax.tree.unflatten(jax.tree.structure(extras), leaves)
        action, carry = self._in_turn(step, state.carry, action, carry)
        return action, extras, ActorState(carry, exploration, key)

    def record(self, weights: Weights, choice: Choice, action: Tree) -> Tree:
        if self.algorithm.record is None:
            return None
        models = self.learner.models(weights.parameters)
        return self.algorithm.record(models, choice.step, choice.distribution, action, choice.context)

    def follow(
        self, weights: Weights, step: RawStep, carry: Carry, action: Tree, key: Key
    ) -> tuple[Carry, Tree]:
        """The next carry and the extras, had the policy itself taken `action` at one unbatched step."""
        step, carry, action = batched((step, carry, action))
        choice = self.choose(weights, step, carry, key, training=True)
        return unbatched((choice.carry, self.record(weights, choice, action)))

    def _typed(self, action: Tree) -> Tree:
        return jax.tree.map(lambda a, blank: jnp.asarray(a, blank.dtype), action, self.codec.blank().action)

    def _in_turn(self, step: RawStep, before: Carry, action: Tree, carry: Carry) -> tuple[Tree, Carry]:
        """A player that waits for its turn keeps its last action, its memory and its frames."""
        if not self.interface.spaces.turn_based:
            return action, carry
        moves = {name: team.alive for name, team in step.observation.teams.items()}
        memory, frames = (
            by_agent(moves, carry.memory, before.memory),
            by_agent(moves, carry.frames, before.frames),
        )
        return by_agent(moves, action, step.action), carry._replace(memory=memory, frames=frames)

    def _deployable(self, step: EncodedStep) -> EncodedStep:
        """The step without what a deployed policy will not be given, so that reading it fails at once."""
        hidden: dict[str, Tree] = dict.fromkeys(
            {"state", "discount", "action", "reward"} - set(self.algorithm.reads)
        )
        if isinstance(step.observation, Joint):
            teams = {name: team._replace(**hidden) for name, team in step.observation.teams.items()}
            step = step._replace(observation=step.observation._replace(teams=teams))
        return step._replace(**hidden)


def _scaled(step: Step, peak: Array, bound: Array) -> Step:
    return (
        step if step.reward is None else step._replace(reward=held(step.reward, bound) / return_scale(peak))
    )
