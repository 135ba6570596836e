"""OpenSpiel's games, behind the part of PettingZoo's AEC API that `InTurns` reads."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from tandem.envs.adapters.pettingzoo_env import ParallelSimulator
from tandem.envs.adapters.turns import InTurns
from tandem.errors import UsageError, import_extra, nearest
from tandem.spaces.description import MASK_KEY


def make(name: str, **parameters: object) -> Any:
    """`name` may have the parameters too, as in `kuhn_poker(players=3)`."""
    pyspiel = import_extra("pyspiel", "open-spiel")
    games = {game.short_name: game for game in pyspiel.registered_games()}
    short_name = name.partition("(")[0]
    if short_name not in games:
        raise UsageError(f"OpenSpiel has no game '{short_name}'.{nearest(short_name, games)}")
    try:
        given = pyspiel.game_parameters_from_string(name) | parameters
        return pyspiel.load_game(given.pop("name"), given)
    except (pyspiel.SpielError, TypeError) as error:
        known = sorted(games[short_name].parameter_specification)
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"OpenSpiel could not make '{name}', whose parameters are {known}: {cause}"
        ) from None


def adapt(game: Any) -> ParallelSimulator:
    return ParallelSimulator(InTurns(SpielGame(game)))


class SpielGame:
    """Chance moves by itself. Players who move at once do so in turn, without seeing each other's moves."""

    def __init__(self, game: Any) -> None:
        import pyspiel

        if not isinstance(game, pyspiel.Game):
            raise UsageError(
                f"Give an OpenSpiel game, as `pyspiel.load_game` does, not a {type(game).__name__}."
            )
        kind, kinds = game.get_type(), pyspiel.GameType
        if kind.dynamics == kinds.Dynamics.MEAN_FIELD:
            raise UsageError(f"'{kind.short_name}' is a mean-field game, which has no episodes to play.")
        if not (kind.provides_information_state_tensor or kind.provides_observation_tensor):
            raise UsageError(f"OpenSpiel describes '{kind.short_name}' only in text, which no network reads.")
        # Where something is hidden, a player needs all that it has seen, and not only what it sees now.
        self._recalls = kind.provides_information_state_tensor and not (
            kind.information == kinds.Information.PERFECT_INFORMATION and kind.provides_observation_tensor
        )
        self.game = (
            pyspiel.convert_to_turn_based(game) if kind.dynamics == kinds.Dynamics.SIMULTANEOUS else game
        )
        self.possible_agents = [f"player_{index}" for index in range(game.num_players())]
        self._shape = tuple(
            self.game.information_state_tensor_shape()
            if self._recalls
            else self.game.observation_tensor_shape()
        )
        self._actions = self.game.num_distinct_actions()
        self._action_space = spaces.Discrete(self._actions)

    def observation_space(self, agent: str) -> spaces.Dict:
        observation = spaces.Box(-np.inf, np.inf, self._shape, np.float32)
        return spaces.Dict(
            {"observation": observation, MASK_KEY: spaces.Box(0, 1, (self._actions,), np.int8)}
        )

    def action_space(self, agent: str) -> spaces.Discrete:
        return self._action_space

    def reset(self, seed: int) -> None:
        self._state, self._random = self.game.new_initial_state(), np.random.default_rng(seed)
        self.agents, self._paid = list(self.possible_agents), [0.0] * len(self.possible_agents)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {"state": self._state} for agent in self.agents}
        self._to_next_player()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        state, player = self._state, self.possible_agents.index(agent)
        tensor = state.information_state_tensor(player) if self._recalls else state.observation_tensor(player)
        mask = np.zeros(self._actions, np.int8)
        mask[state.legal_actions(player)] = 1
        return {"observation": np.array(tensor, np.float32).reshape(self._shape), MASK_KEY: mask}

    def step(self, action: int | None) -> None:
        if action is None:
            self.agents.remove(self.agent_selection)
        else:
            self._state.apply_action(int(action))
        self._to_next_player()
        returns = self._state.returns()
        self.rewards = {agent: returns[i] - self._paid[i] for i, agent in enumerate(self.possible_agents)}
        self._paid = returns

    def render(self) -> None:
        raise UsageError("OpenSpiel draws no pictures of its games, so they cannot be filmed.")

    def _to_next_player(self) -> None:
        state = self._state
        while state.is_chance_node():
            outcomes, chances = zip(*state.chance_outcomes(), strict=True)
            reached = np.cumsum(chances)
            state.apply_action(outcomes[np.searchsorted(reached, self._random.random() * reached[-1])])
        over = state.is_terminal()
        self.terminations = dict.fromkeys(self.agents, over)
        if self.agents:
            self.agent_selection: str = (
                self.agents[0] if over else self.possible_agents[state.current_player()]
            )
