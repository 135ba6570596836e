"""`tandem.check`: play an environment at random, as training would, and say what was found."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import jax
import numpy as np

from tandem.collection.collector import Stepped, act_and_step
from tandem.diagnostics.breaches import Breaches
from tandem.diagnostics.signals import Signals
from tandem.envs.factory import ONE_IN_A_PROCESS, EnvFactory
from tandem.envs.subprocesses import Fault, open_elsewhere
from tandem.errors import UsageError
from tandem.learn.actor import ActorState
from tandem.learn.seeds import Stream, seed_for
from tandem.replay.hindsight import Hindsight
from tandem.settings.names import algorithms_for, settings_named
from tandem.settings.playing import MOST_ITEMS, Playing
from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import ONLY_AGENT, EnvSpaces
from tandem.spaces.goals import Goals, missing_keys
from tandem.spaces.spec import Interface
from tandem.storage.compilation_cache import use_compilation_cache
from tandem.types import Carry, Episode, RawStep, Tree, repeated

_LONGEST_EPISODE, _MOST_SECONDS = 10_000, 30


@dataclass(repr=False)
class Findings:
    """What `tandem.check` found. `str` gives the report that it printed."""

    env: str
    spaces: list[tuple[str, str]]  # a label and a description for each
    algorithms: list[str]  # those that fit with no further setting
    lengths: list[int] = field(default_factory=list)
    returns: list[dict[str, float]] = field(default_factory=list)
    terminated: int = 0  # how many episodes ended by themselves, and not at a time limit
    steps_per_second: float | None = None
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Findings(env={self.env!r}, problems={len(self.problems)})"

    def __str__(self) -> str:
        rows = list(self.spaces)
        if count := len(self.lengths):
            endings = f"{self.terminated} terminated, {count - self.terminated} cut off"
            rows += [("episodes", f"{count} at random: {endings}"), ("length", _spread(self.lengths))]
            rows += [(name, _spread([returns[name] for returns in self.returns])) for name in self.returns[0]]
        if self.steps_per_second:
            rows.append(("speed", f"{self.steps_per_second:,.0f} steps a second"))
        rows.append(("algorithms", ", ".join(self.algorithms) or "none as it stands"))
        width = max(len(label) for label, _ in rows)
        lines = [self.env, *(f"  {label:{width}}  {text}" for label, text in rows)]
        lines += [f"Note: {note}" for note in self.notes]
        return "\n".join(
            lines + ([f"Problem: {problem}" for problem in self.problems] or ["No problems found."])
        )


def check(
    env: object,
    *,
    episodes: int = 5,
    seed: int = 0,
    env_kwargs: dict[str, object] | None = None,
    max_episode_steps: int | None = None,
    several_agents: bool | None = None,
) -> Findings:
    """Play random episodes as training would, and print what was found.

    The environment is really stepped, so mind any hardware behind it.

    Args:
        env: Anything that `tandem.train` takes.
        episodes: How many to play.
        seed: Picks the episodes.
        env_kwargs: Arguments for the environment's maker.
        max_episode_steps: A time limit, as for `tandem.train`.
        several_agents: Whether Tuple spaces have an entry for each agent, as for `tandem.train`.

    Returns:
        What was printed, as an object whose `problems` is empty if all is well.

    Example:
        assert not tandem.check("CartPole-v1").problems
    """
    settings = Playing(
        seed=seed,
        env_kwargs=env_kwargs,
        max_episode_steps=max_episode_steps,
        max_items=MOST_ITEMS,
        several_agents=several_agents,
    )
    if not isinstance(episodes, int) or episodes < 1:
        raise UsageError(f"'episodes' cannot be {episodes!r}: give a whole number, 1 or more.")
    use_compilation_cache()
    factory = EnvFactory(env, settings.env_kwargs, settings)
    try:
        spaces = factory.spaces
        if spaces.reward_size > 1:
            settings = settings.replace(reward_weights=(1.0,) * spaces.reward_size)
        interface = Interface(spaces, settings)
        findings = Findings(factory.label, _describe(interface), [])
        _choose_algorithms(spaces, findings)
        findings.notes += spaces.cautions() + _goal_notes(factory)
        _Trial(factory, interface, findings).run(episodes)
    finally:
        factory.release()
    print(findings)
    return findings


class _Trial:
    """Follows copy 0. An episode's actions depend on its seed alone, so that it can be played again."""

    def __init__(self, factory: EnvFactory, interface: Interface, findings: Findings) -> None:
        self._factory, self._interface, self._findings = factory, interface, findings
        self._breaches = Breaches(interface)
        self._makes_copies = not (factory.fixed_count or factory.compiled)
        self._signals = Signals(interface)
        self._draw = jax.jit(jax.vmap(interface.codec.random_action))
        self._timings: list[tuple[int, float]] = []

    def run(self, episodes: int) -> None:
        findings, settings = self._findings, self._interface.settings
        seeds = [seed_for(settings.seed, Stream.FRESH_EPISODES, index) for index in range(episodes)]
        try:
            played = self._play(seeds)
            findings.notes += self._signals.notes()
            findings.problems += self._signals.problems()
            for _, episode, terminated in played:
                if episode is not None:
                    findings.lengths.append(episode.length)
                    findings.returns.append(episode.returns)
                    findings.terminated += terminated
            self._judge(seeds, [trace for trace, _, _ in played], finished=played[-1][1] is not None)
        except UsageError as error:
            findings.problems.append(str(error))
        findings.problems += self._breaches.messages
        if timings := self._timings[1:]:  # the first step compiles
            steps, seconds = np.sum(timings, 0)
            findings.steps_per_second = float(steps / seconds)
        if self._factory.compiled:
            findings.notes.append(
                "That speed is of one copy, called from Python. Training compiles many together."
            )

    def _judge(self, seeds: list[int], traces: list[list[bytes]], finished: bool) -> None:
        findings = self._findings
        if not finished:
            findings.notes.append(
                f"An episode was still going after {len(traces[-1]) - 1:,} steps. If it never ends, give it "
                "a time limit with the setting 'max_episode_steps'."
            )
        if len(traces) > 1 and len({trace[0] for trace in traces}) == 1:
            findings.notes.append("Every episode began with the same observation, whatever its seed.")
        # The last, which shows anything that earlier ones leave behind. A VectorEnv seeds only its first.
        index = 0 if self._factory.is_batched else len(traces) - 1
        if self._makes_copies and (fault := self._fault_of_a_second_copy()):
            findings.problems.append(
                f"Only one copy can be made in a process. {ONE_IN_A_PROCESS} With two, a process {fault}"
            )
        elif where := _first_difference(traces[index], self._play([seeds[index]])[0][0]):
            findings.problems.append(
                f"The same seed and actions gave two episodes that differ from {where} on, so runs will "
                "not repeat or resume exactly. Draw everything from the seed that `reset` is given (in "
                "Gymnasium, call super().reset(seed=seed) and use self.np_random), and reset all state."
            )
        elif self._makes_copies and (fault := self._fault_beside_another(seeds[index], traces[index])):
            findings.problems.append(
                f"Beside a second copy, an episode {fault}. The copies share state, such as a module's "
                f"variables or a physics engine's default client. {ONE_IN_A_PROCESS}"
            )

    def _fault_beside_another(self, seed: int, alone: list[bytes]) -> str | None:
        try:
            where = _first_difference(alone, self._play([seed], count=2)[0][0])
        except UsageError:
            raise
        except Exception as error:
            return f"raises {error!r:.200}"
        return where and f"differs from {where} on"

    def _fault_of_a_second_copy(self) -> str | None:
        """Tried in another process, since it may crash one."""
        try:
            shipment = self._factory.shipment
        except UsageError as error:
            self._findings.notes.append(f"It cannot have 'subprocesses' or 'workers'. {error}")
            return None
        _, *second = open_elsewhere(shipment, 2, self._interface.settings.env_timeout)
        return next((fault.words.rstrip() for fault in second if isinstance(fault, Fault)), None)

    def _play(self, seeds: list[int], count: int = 1) -> list[tuple[list[bytes], Episode | None, bool]]:
        """For each seed, up to the first episode that does not end: its steps' digests, and how it ended.

        Copy 0 plays them, while any others play episodes of their own.
        """
        envs = self._factory.copies(
            self._interface, count, lambda copy, episode: copy + episode if copy else seeds[episode]
        )
        step = repeated(self._interface.codec.blank(), envs.count)
        stateless = ActorState(Carry(None, None), None, np.zeros(2, np.uint32))
        loop = act_and_step(envs, self._act, step, stateless, blame=None)  # `Breaches` reports a NaN
        played = []
        deadline = time.monotonic() + _MOST_SECONDS
        try:
            for seed in seeds:
                played.append(self._episode(loop, seed))
                if played[-1][1] is None or time.monotonic() > deadline:
                    break
        finally:
            self._factory.release(envs)
        return played

    def _act(self, step: RawStep, state: ActorState) -> tuple[Tree, None, ActorState]:
        keys = self._key + np.outer(np.arange(len(step.first)), [1, 0]).astype(np.uint32)
        action = jax.device_get(self._draw(keys, step))
        self._acted_at = time.perf_counter()
        return action, None, state

    def _episode(self, loop: Iterator[Stepped], seed: int) -> tuple[list[bytes], Episode | None, bool]:
        trace: list[bytes] = []
        seconds = 0.0
        while len(trace) <= _LONGEST_EPISODE and (seconds < _MOST_SECONDS or len(trace) < 3):
            self._key = np.array([seed, len(trace)], np.uint32)
            self._acted_at = time.perf_counter()
            result = next(loop).result
            self._timings.append((result.steps, time.perf_counter() - self._acted_at))
            seconds += self._timings[-1][1] if trace else 0
            self._breaches.inspect(result.step)
            self._signals.inspect(result.step, result.written)
            if result.written[0]:
                content = b"".join(leaf[:1].tobytes() for leaf in jax.tree.leaves(result.step))
                trace.append(hashlib.sha256(content).digest())
            if (episode := dict(result.episodes).get(0)) is not None:
                return trace, episode, bool(result.step.discount[0] == 0)
        return trace, None, False


def _first_difference(trace: list[bytes], other: list[bytes]) -> str | None:
    step = next((step for step, (a, b) in enumerate(zip(trace, other, strict=False)) if a != b), None)
    return {None: None, 0: "`reset`"}.get(step, f"step {step}")


def _choose_algorithms(spaces: EnvSpaces, findings: Findings) -> None:
    names = algorithms_for(spaces.task)
    several = spaces.reward_size > 1
    findings.algorithms = [name for name in names if settings_named(name).keeps_objectives_apart == several]
    if several:
        others = ", ".join(name for name in names if name not in findings.algorithms)
        findings.notes.append(f"With 'reward_weights', which make the rewards one, these fit too: {others}.")
    if spaces.task.unbounded:
        others = ", ".join(
            name for name in algorithms_for(spaces.task._replace(unbounded=False)) if name not in names
        )
        findings.notes.append(
            "Some actions are unbounded, and were tried only near zero or near their one bound. With "
            f"'action_range', these fit too: {others}."
        )
    try:
        Interface(spaces, Playing(reward_weights=(1.0,) * spaces.reward_size if several else None))
    except UsageError as error:
        findings.notes.append(str(error))


def _goal_notes(factory: EnvFactory) -> list[str]:
    agent = factory.spaces.agents.get(ONLY_AGENT)
    if agent is None or factory.spaces.several_agents or len(missing_keys(agent.observation)) == 2:
        return []
    try:
        Hindsight(Goals(agent.observation), factory.goal_rules())
    except UsageError as error:
        return [f"This looks like a goal environment, but {error}"]
    return ["This is a goal environment: train an off-policy algorithm on it with hindsight=True."]


def _describe(interface: Interface) -> list[tuple[str, str]]:
    def of_agent(codec: AgentCodec, indent: str = "") -> list[tuple[str, str]]:
        actions = f"{codec.spaces.action}{', with a mask' if codec.masked else ''}"
        observations = " ".join(str(codec.spaces.observation).split())
        readings = [
            (f"{indent}  read as", f"{name}: {words}") for name, words in codec.visible.readings().items()
        ]
        return [
            (f"{indent}observation", observations),
            *readings,
            (f"{indent}action", " ".join(actions.split())),
        ]

    codec, spaces = interface.codec, interface.spaces
    if isinstance(codec, AgentCodec):
        rows = of_agent(codec)
        if spaces.reward_size > 1:
            rows.append(("reward", f"{spaces.reward_size} objectives"))
        return rows
    rows = []
    for team, agent_codec in codec.teams.items():
        rows += [(f"team {team}", ", ".join(codec.members[team])), *of_agent(agent_codec, "  ")]
    return [*rows, ("global state", "all observations joined" if spaces.state is None else str(spaces.state))]


def _spread(values: Sequence[float]) -> str:
    low, high = min(values), max(values)
    return f"{low:.6g}" if low == high else f"{np.mean(values):.5g} on average, from {low:.5g} to {high:.5g}"
