"""Playing whole episodes with a policy as it is shipped, on environments and seeds of their own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tandem.collection.action_change import ActionChange
from tandem.collection.collector import Act, act_and_step, where_it_acts
from tandem.collection.compiled_evaluation import BLAME, CompiledPlayer
from tandem.collection.controller import Controller
from tandem.envs.adapters.gymnasium_vector import GymVector
from tandem.envs.factory import EnvFactory
from tandem.envs.opponents import Opponents
from tandem.envs.protocol import BatchedEnv, BatchStep
from tandem.errors import UsageError
from tandem.learn.actor import Actor, ActorState, Weights
from tandem.learn.compilation import Compiled, SharedPrograms
from tandem.learn.seeds import Stream, seed_for
from tandem.process.watchdog import GRACE_SECONDS, Watch, unwatched
from tandem.settings.common import Settings
from tandem.settings.opponents import scoring_opponent
from tandem.spaces.action_layout import holds_actions
from tandem.spaces.seating import OUTCOMES
from tandem.spaces.spec import Interface
from tandem.types import Episode, RawStep, Tree, repeated

_MOST_COMPILED_COPIES = 256

Camera = Callable[[BatchedEnv, BatchStep], None]


class EvaluationLimits(NamedTuple):
    """How far an evaluation may go, and who hears of it as it does."""

    cut: int | None = None  # environment steps after which an episode ends as at a time limit
    # Is given the episodes and steps so far, before every step. It may raise to end the evaluation.
    report: Callable[[int, int], None] = lambda episodes, steps: None


def cut_after(decisions: int, settings: Settings) -> int | None:
    """The `cut` at that many decisions. None if `max_episode_steps` ends every episode by then."""
    steps = decisions * settings.action_repeat
    return steps if steps < (settings.max_episode_steps or math.inf) else None


def count_cut(episodes: Sequence[Episode], cut: int | None) -> int:
    return sum(episode.length >= cut for episode in episodes) if cut else 0


class Evaluator:
    """Episode i has the same seed however many copies play, and every one is played to its end.

    Taking the first to finish instead would favour short episodes. `interface` may be the player's own with
    other settings or opponents for its episodes. A `sampled` policy draws its actions.
    """

    def __init__(
        self,
        player: Actor | Controller,
        factory: EnvFactory,
        watch: Watch = unwatched,
        shared: SharedPrograms | None = None,
        interface: Interface | None = None,
        sampled: bool = False,
    ) -> None:
        self._shared = SharedPrograms() if shared is None else shared
        self._player, self._factory, self._watch = player, factory, watch
        self._interface = interface or as_scored(player.interface)
        self._sampled = sampled
        self._players: dict[Interface, CompiledPlayer] = {}
        if isinstance(player, Actor):
            self._exploit = Compiled(player.sample if sampled else player.exploit, player.settings)
            watch(require_same_spaces, GRACE_SECONDS)(player, factory)

    def play(
        self,
        weights: Weights | None,
        episodes: int,
        seed: int,
        stream: Stream,
        limits: EvaluationLimits | None = None,
        first: int = 0,
        camera: Camera | None = None,
    ) -> list[Episode]:
        """Play the episodes numbered from `first`. With `camera`, on one copy, calling it after each step.

        If `weights` has P preferences, they take turns, and each P episodes in a row have one seed.
        """
        limits, interface = limits or EvaluationLimits(), self._interface
        most = _MOST_COMPILED_COPIES if self._factory.compiled else interface.settings.num_envs
        # A user's function may keep its state anywhere, so it too plays one episode at a time.
        rounds = episodes if camera or not weights else math.ceil(episodes / most)
        count = self._factory.fixed_count or math.ceil(episodes / rounds)
        if limits.cut:
            # `_play` cuts the episodes of a batched environment.
            interface = _with_time_limit(interface, None if self._factory.is_batched else limits.cut)

        turns = 1 if weights is None or weights.preference is None else len(np.atleast_2d(weights.preference))

        def seed_of_episode(number: int) -> int:
            drawn = seed_for(seed, stream, number // turns)
            if interface.seating and interface.seating.rotating:  # the learner takes each side equally often
                sides = len(interface.seating.own_sides)
                return drawn // (2 * sides) * sides + number % sides
            return drawn

        if self._factory.compiled and weights and not camera:
            wanted = range(first, first + episodes)
            return self._play_compiled(interface, weights, count, wanted, seed_of_episode, limits)

        weights = weights and where_it_acts(weights, self._factory)
        finished: dict[int, Episode] = {}
        while numbers := [number for number in range(first, first + episodes) if number not in finished]:
            shares = [numbers[column::count] for column in range(count)]
            seed_of = functools.partial(_episode_seed, seed_of_episode, shares)
            envs = self._factory.copies(interface, count, seed_of, watch=self._watch, retry=True)
            try:
                self._play(envs, weights, shares, seed_of_episode, finished, limits, camera)
            finally:
                self._factory.release(envs)
        return [finished[number] for number in sorted(finished)]

    def _play_compiled(
        self,
        interface: Interface,
        weights: Weights,
        count: int,
        numbers: range,
        seed_of: Callable[[int], int],
        limits: EvaluationLimits,
    ) -> list[Episode]:
        actor = self._player
        assert isinstance(actor, Actor)
        if interface not in self._players:
            eval_env = actor.settings.eval_env  # the program holds it, and an identity does not
            self._players[interface] = self._shared.get(
                actor.identity if isinstance(eval_env, str | None) else None,
                ("player", str(eval_env), interface.settings.max_episode_steps),
                lambda: CompiledPlayer(actor, self._factory.program(interface), self._sampled),
            )
        played: list[Episode] = []

        def report(finished: int, steps: int) -> None:
            limits.report(len(played) + finished, sum(episode.length for episode in played) + steps)

        for start in range(0, len(numbers), count):
            together = numbers[start : start + count]
            asked = _for_episodes(weights, range(together[0], together[0] + count))
            played += self._players[interface].play(asked, count, [*map(seed_of, together)], report)
        return played

    def _begin(
        self, weights: Weights | None, waiting: Sequence[Sequence[int]], seed_of: Callable[[int], int]
    ) -> tuple[Act, ActorState]:
        """`waiting` holds each copy's episodes, and is kept up with the present one first."""
        if isinstance(self._player, Controller):
            return self._player.begin(len(waiting))
        assert weights is not None
        decisions = np.zeros(len(waiting), np.uint32)  # of each copy's present episode

        def exploit(step: RawStep, state: ActorState) -> tuple[Tree, None, ActorState]:
            numbers = [each[0] if each else 0 for each in waiting]
            keys = []
            if self._sampled:
                decisions[:] = np.where(step.first, 0, decisions + 1)
                keys.append(np.stack([np.array([*map(seed_of, numbers)], np.uint32), decisions], 1))
            action, carry = self._exploit(_for_episodes(weights, numbers), step, state.carry, *keys)
            return action, None, state._replace(carry=carry)

        return exploit, self._player.initial_state(len(waiting), np.zeros(2, np.uint32))

    def _play(
        self,
        envs: BatchedEnv,
        weights: Weights | None,
        shares: Sequence[Sequence[int]],
        seed_of: Callable[[int], int],
        finished: dict[int, Episode],
        limits: EvaluationLimits,
        camera: Camera | None,
    ) -> None:
        """Add to `finished` the episodes that `shares` gives each copy, or as many as these copies can."""
        step = repeated(self._interface.codec.blank(), envs.count)
        waiting = [list(share) for share in shares]
        act, state = self._begin(weights, waiting, seed_of)
        loop = act_and_step(envs, act, step, state, BLAME)
        steps, change = 0, ActionChange.empty(step, self._interface.scales_actions)

        def scored(column: int, episode: Episode) -> Episode:
            return episode._replace(info=change.figures(column) | episode.info)

        while any(waiting):
            limits.report(len(finished), steps)
            result = next(loop).result
            steps += result.steps
            change = change.after(result.step, result.written)
            if camera:
                camera(envs, result)
            for column, episode in result.episodes:
                if waiting[column]:
                    finished[waiting[column].pop(0)] = scored(column, episode)
            # Not every VectorEnv can reset one copy alone, so the rest of its share waits for a new batch.
            if limits.cut and isinstance(envs, GymVector):
                for column, episode in envs.episodes_as_long_as(limits.cut):
                    if waiting[column]:
                        finished[waiting[column][0]] = scored(column, episode)
                        waiting[column].clear()


def as_scored(interface: Interface) -> Interface:
    """With the opponents that its run is scored against."""
    return interface.against(scoring_opponent(interface.settings, interface.spaces.task))


def require_fitting_opponents(interface: Interface) -> None:
    """Before training, and not only at its first evaluation."""
    if seating := as_scored(interface).seating:
        Opponents(seating, interface.spaces, {agent: agent for agent in interface.spaces.agents})


def _episode_seed(
    seed_of: Callable[[int], int], shares: Sequence[Sequence[int]], column: int, started: int
) -> int | None:
    return seed_of(shares[column][started]) if started < len(shares[column]) else None


def _for_episodes(weights: Weights, numbers: Sequence[int]) -> Weights:
    """With the preference of each of those episodes, if there is any."""
    if weights.preference is None:
        return weights
    return weights._replace(preference=np.take(np.atleast_2d(weights.preference), numbers, 0, mode="wrap"))


@functools.lru_cache(maxsize=16)  # a compiled environment is compiled once for each interface
def _with_time_limit(interface: Interface, steps: int | None) -> Interface:
    return interface.playing(interface.settings.replace(max_episode_steps=steps))


def require_same_spaces(actor: Actor, factory: EnvFactory) -> None:
    trained = actor.interface.spaces
    found = factory.spaces.as_of(trained.revision)
    if list(found.agents) != list(trained.agents) or found.reward_size != trained.reward_size:
        raise UsageError(
            f"{factory.label} has other agents or rewards than those that the policy was trained with."
        )
    if found.turn_based != trained.turn_based:
        raise UsageError(f"Of {factory.label} and the policy's own environment, only one is turn-based.")
    for name, agent in trained.agents.items():
        action = found.agents[name].action
        if action != agent.action and not (agent.logs and holds_actions(action, agent.action)):
            raise UsageError(
                f"{factory.label} has the actions {found.agents[name].action}, but the policy was trained "
                f"for {agent.action}. Evaluate it on an environment with the same spaces."
            )


def means(episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean of each return, of the length and of each `info` value.

    A missing `is_success` is 0. A side's return and outcomes count only where the learner played it.
    """
    rows = [{**episode.returns, "length": episode.length, **episode.info} for episode in episodes]
    names = dict.fromkeys(name for row in rows for name in row)
    by_side = tuple(f"{figure}/" for figure in ("return", *OUTCOMES))
    return {
        name: float(
            np.mean([row.get(name, 0) for row in rows if name in row or not name.startswith(by_side)])
        )
        for name in names
    }
