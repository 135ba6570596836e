"""A user's function, such as a PID, playing in a policy's place."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable

import jax
import numpy as np

from tandem.collection.collector import Act
from tandem.envs.user_code import restarted
from tandem.errors import UsageError, naming
from tandem.learn.actor import ActorState
from tandem.settings.playing import Playing
from tandem.settings.storage import code_name
from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import MASK_KEY, EnvSpaces
from tandem.spaces.spec import Interface
from tandem.spaces.team_steps import TeamSteps
from tandem.spaces.teams import TeamsCodec
from tandem.spaces.unpacking import raw_observation
from tandem.types import Carry, RawStep, RawValue, Tree, repeated, stack

Function = Callable[..., RawValue]


class Controller:
    """It acts at every step, on the whole observation, over the environment's own range of actions.

    A class is made anew for each episode. An object with `reset`, or such an object's method, is reset.
    """

    def __init__(self, function: Function, spaces: EnvSpaces, settings: Playing) -> None:
        self._function, self.name = function, code_name(function)
        parts = spaces.reward_size + sum(not isinstance(objective, str) for objective in settings.objectives)
        apart = parts > 1 and settings.reward_weights is None
        self.interface = Interface(spaces, settings.replace(action_repeat=1, several_rewards=apart))

    def begin(self, count: int) -> tuple[Act, ActorState]:
        """For that many copies of the environment."""
        codec = self.interface.codec
        functions = [self._function, *(copy.deepcopy(self._function) for _ in range(count - 1))]
        playing: dict[int, Function] = {}
        actions = [codec.blank().action] * count

        def act(steps: RawStep, state: ActorState) -> tuple[Tree, None, ActorState]:
            for column in np.flatnonzero(steps.alive).tolist():
                step = jax.tree.map(operator.itemgetter(column), steps)
                if step.first:
                    playing[column] = restarted(functions[column])
                with naming(f"With {self.name}"):
                    decide = _one_action if isinstance(codec, AgentCodec) else _team_actions
                    actions[column] = decide(playing[column], codec, step)  # type: ignore[arg-type]
            return stack(actions), None, state

        return act, ActorState(repeated(Carry(None, None), count), None, np.zeros(2, np.uint32))


def _info(step: RawStep) -> dict[str, object]:
    return {} if step.mask is None else {MASK_KEY: step.mask}


def _one_action(function: Function, codec: AgentCodec, step: RawStep) -> Tree:
    return _scaled(codec, function(raw_observation(codec, step), _info(step)), step)


def _team_actions(function: Function, codec: TeamsCodec, step: RawStep) -> Tree:
    """`function` takes and gives dicts by agent name, as a `Policy` does."""
    acting = TeamSteps(codec).acting_at(step)
    observations = {agent: raw_observation(codec.agents[agent], own) for agent, own in acting.items()}
    raw = function(observations, {agent: _info(own) for agent, own in acting.items()})
    if not (isinstance(raw, dict) and raw.keys() >= acting.keys()):
        raise UsageError(f"Give a dict with an action for each of {list(acting)}, not {raw!r:.80}.")
    actions = {agent: own.actions.blank() for agent, own in codec.agents.items()}
    actions |= {agent: _scaled(codec.agents[agent], raw[agent], own) for agent, own in acting.items()}
    return {team: stack([actions[agent] for agent in agents]) for team, agents in codec.members.items()}


def _scaled(codec: AgentCodec, raw: RawValue, step: RawStep) -> Tree:
    action = codec.actions.from_env(raw)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(action)):
        raise UsageError(f"The action is {raw!r:.80}: give finite numbers.")
    if step.mask is not None and not codec.actions.allows(step.mask, action):
        raise UsageError(
            f"The action {raw!r:.80} is one that the mask forbids. A function with a parameter `info` gets "
            f"the mask as info['{MASK_KEY}']."
        )
    return action
