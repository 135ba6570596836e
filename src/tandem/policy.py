"""A trained policy, in the environment's own units."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tandem.builder.recipe import AlgorithmLike, Recipe
from tandem.errors import RunError
from tandem.inference.deployed import Deployed, DeployedTeam, Inputs
from tandem.inference.inputs import InputPacker, require_rewards, rows_in
from tandem.learn.actor import Actor, Weights
from tandem.learn.compilation import Compiled
from tandem.learn.seeds import Stream, key_for
from tandem.settings.common import Settings
from tandem.settings.preferences import Preference
from tandem.settings.storage import JsonObject
from tandem.spaces.batches import count_rows, is_listed, require_equal_lengths
from tandem.spaces.choices import continuous_part
from tandem.spaces.description import ONLY_AGENT, EnvSpaces
from tandem.spaces.nesting import row_at
from tandem.storage.folder import RunFolder
from tandem.storage.policy_file import read_policy, weights_from
from tandem.types import Info, Key, Tree, repeated, stack


class _Programs:
    """What the policies of one run share, so that a newer snapshot compiles nothing."""

    def __init__(self, actor: Actor) -> None:
        self.deployed = deployed = Deployed(actor)
        self.packer = InputPacker(deployed)
        # Batches are padded to a power of two, which bounds the compilations by itself.
        self.decide, self.explain, self.log_prob = (
            Compiled(function, actor.settings, limited=False)
            for function in (deployed.decide, deployed.explain, deployed.log_prob)
        )


_programs_of = functools.lru_cache(maxsize=8)(_Programs)


class Policy:
    """Maps raw observations to actions that the action space contains. Its weights never change.

    Get one from `tandem.load`, `run.policy` or `agent.policy`. With several agents, observations, infos,
    rewards, states and actions are all dicts by agent name, and an agent that is left out gets no action.

    Args:
        actor: The algorithm, as built for the environment's spaces.
        weights: Its parameters and normalisers.

    Example:
        policy, env = tandem.load("runs/pendulum"), gymnasium.make("Pendulum-v1")
        observation, info = env.reset()
        policy.reset()
        env.step(policy.act(observation, info))
    """

    def __init__(self, actor: Actor, weights: Weights) -> None:
        self._programs, self._weights = _programs_of(actor), jax.device_put(weights)
        self._packer, self._teams = self._programs.packer, self._programs.deployed.teams
        self.action_repeat: int = actor.settings.action_repeat
        self.reset(seed=actor.settings.seed)

    def reset(self, seed: int | None = None) -> None:
        """Start a new episode, clearing any memory.

        Args:
            seed: Restarts the stream of sampled actions.
        """
        self._states = {name: team.blank(1).state for name, team in self._teams.items()}
        if seed is not None:
            self._stream = key_for(Settings.decode("seed", seed), Stream.POLICY)[0]
            self._draws = itertools.count()

    def act(
        self,
        observation: object,
        info: Info | None = None,
        deterministic: bool = True,
        *,
        reward: object = None,
        preference: Preference | None = None,
    ) -> Any:
        """Make one decision, which the caller holds for `action_repeat` steps.

        Args:
            observation: As the environment gave it.
            info: Needed if it holds the "action_mask".
            deterministic: False samples the action.
            reward: The one that came with the observation, for an algorithm that `reads` it.
            preference: For a `conditioned` policy, a number for each objective, in order or by name. Only
                their ratios count. By default they are equal.

        Returns:
            The action, in the environment's units.
        """
        inputs = self._packer.one(observation, info, reward, preference)
        for name, state in self._states.items():
            if state is not None:
                inputs[name] = inputs[name]._replace(state=state)
        require_rewards(inputs)
        scaled, states = self._programs.decide(self._weights, inputs, self._key(deterministic))
        actions = self._to_env(scaled, observation)
        self._states = states
        return row_at(actions, 0)

    def initial_state(self, n: int) -> Any:
        """Make the state of new episodes, for `act_batch`. Zero a row to start another episode in it.

        Args:
            n: How many episodes.

        Returns:
            Zeros of float32, [n, size].
        """
        states = self._packer.initial_states(Settings.decode("num_envs", n))
        return states if self._packer.several_agents else states[ONLY_AGENT]

    def act_batch(
        self,
        observations: object,
        state: object,
        info: object = None,
        deterministic: bool = True,
        *,
        reward: object = None,
        preference: Preference | None = None,
        details: bool = False,
    ) -> tuple[Any, ...]:
        """Make a decision in each of several episodes. The policy itself remembers nothing of this.

        Args:
            observations: A list of them, or stacked as a vector environment gives them.
            state: From `initial_state`, or from the last call.
            info: A list, or a dict of stacked values; needed if it holds the "action_mask".
            deterministic: False samples the actions.
            reward: Those that came with the observations, for an algorithm that `reads` them.
            preference: As for `act`: one for all the rows, or one for each.
            details: Return a third value too.

        Returns:
            The actions and the next state. The third value is a dict of "log_prob", as `log_prob` gives it
            for these actions, and "extras", which is what the algorithm records beside each.
        """
        inputs = self._packer.batch(observations, info, reward, state, preference)
        program = self._programs.explain if details else self._programs.decide
        actions, states, *more = self._padded(program, inputs, key=self._key(deterministic))
        everyone = self._packer.team_of
        if any(team.state_size for team in self._teams.values()):
            empty = self._packer.to_teams(self._packer.initial_states(rows_in(inputs)))
            states = {name: empty[name] if kept is None else kept for name, kept in states.items()}
            state = self._packer.to_caller(states, everyone)
        else:
            state = self.initial_state(rows_in(inputs))
        results = self._to_env(actions, observations), state
        if not details:
            return results
        return *results, {"log_prob": self._packer.to_caller(more[0], observations), "extras": more[1]}

    def log_prob(
        self,
        observations: object,
        actions: object,
        state: object = None,
        info: object = None,
        *,
        reward: object = None,
        preference: Preference | None = None,
    ) -> Any:
        """Say how likely the policy is to take given actions.

        Args:
            observations: As for `act_batch`.
            actions: One for each, in the environment's units.
            state: As for `act_batch`. With none, each row is the first step of an episode.
            info: As for `act_batch`.
            reward: As for `act_batch`.
            preference: As for `act_batch`.

        Returns:
            Each row's log-probability, or log-density in the action's own units: [n].
        """
        inputs = self._packer.batch(observations, info, reward, state, preference)
        rows, given = rows_in(inputs), self._packer.by_agent(actions, "actions")
        present = self._packer.by_agent(observations, "observations")
        scaled = {
            agent: _from_env(team, given.get(agent), rows)
            if agent in present
            else repeated(team.codec.actions.blank(), rows)
            for agent, team in self._packer.team_of.items()
        }
        log_probs = self._padded(self._programs.log_prob, inputs, self._packer.to_teams(scaled))
        return self._packer.to_caller(log_probs, observations)

    def export(self, path: str | PathLike[str], *, batch_size: int | None = None) -> list[Path]:
        """Write the deterministic policy as ONNX or as C, once the file is seen to act as the policy does.

        Args:
            path: Ends in .onnx, or in .c for a C99 file and its header. Several teams give a file each:
                `policy.onnx` becomes `policy.<team>.onnx`.
            batch_size: Fixes that of an ONNX file, which otherwise takes any.

        Returns:
            The files that were written.
        """
        from tandem.export.files import export

        return export(self._programs.deployed, self._weights, Path(path).expanduser(), batch_size)

    def _key(self, deterministic: bool) -> Key | None:
        return None if deterministic else np.array([self._stream, next(self._draws) % 2**32], np.uint32)

    def _padded(self, program: Compiled, inputs: dict[str, Inputs], *more: Tree, **key: Key | None) -> Any:
        require_rewards(inputs)
        rows = rows_in(inputs)
        repeats = np.minimum(np.arange(1 << (rows - 1).bit_length()), rows - 1)
        results = program(self._weights, *jax.tree.map(lambda x: x[repeats], (inputs, *more)), *key.values())
        return jax.tree.map(lambda leaf: np.array(leaf)[:rows], results)

    def _to_env(self, scaled: Mapping[str, Tree], agents: object) -> Any:
        actions = {}
        for name, team in self._teams.items():
            action = jax.tree.map(np.asarray, scaled[name])
            if (values := continuous_part(action)) is not None and np.isnan(values).any():
                raise RunError("The policy's action is NaN: its weights or its state are not finite.")
            actions[name] = team.codec.to_env(action)
        return self._packer.to_caller(actions, agents)


def _from_env(team: DeployedTeam, given: Any, rows: int) -> Tree:
    actions = team.codec.actions
    count = count_rows(given, actions.space, "actions")
    if not (actions.layout.is_nested and is_listed(given)):
        return actions.from_env(given, (rows,))
    require_equal_lengths({"observations": rows, "actions": count})
    return stack([actions.from_env(action) for action in given])


def open_policy(
    dir: str | PathLike[str], checkpoint: str | int, algorithm: AlgorithmLike | None
) -> tuple[Actor, Weights, JsonObject]:
    """A saved policy's parts, and its description."""
    arrays, description = read_policy(RunFolder(dir), checkpoint)
    recipe = Recipe.stored(description, description["settings"], algorithm)
    actor = recipe.assemble(EnvSpaces.from_json(description["spaces"]), to_train=False)
    return actor, weights_from(actor, arrays), description


def parts_of(given: object) -> tuple[Actor, Weights] | None:
    """Of a `Policy`, a run or a run's folder. None for anything else."""
    if isinstance(given, str | PathLike):
        given = given.policy if hasattr(given, "policy") else load(given)
    return (given._programs.deployed.actor, given._weights) if isinstance(given, Policy) else None


def load(
    dir: str | PathLike[str], checkpoint: str | int = "final", algorithm: AlgorithmLike | None = None
) -> Policy:
    """Load a policy that a run saved. No code from its folder is run.

    Args:
        dir: The run's folder.
        checkpoint: "final", "best", or the step of a checkpoint.
        algorithm: Your own code again, if it is part of the policy: the build function, or a config such as
            `tandem.MPO(encoder=...)`.

    Returns:
        The policy, which needs no environment.

    Example:
        action = tandem.load("runs/pendulum", "best").act([1.0, 0.0, 0.0])
    """
    return Policy(*open_policy(dir, checkpoint, algorithm)[:2])
