"""What reaches replay and the logs, from environments that are awkward in known ways."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from harness import Bench
from tiny_envs import Constant, Counter, Match

import tandem


def stored_after(bench, ticks=40):
    """Collect, and add to replay, without learning."""
    experience = bench.runtime.source.collect(bench.runtime.weights, ticks)
    bench.runtime.state = jax.jit(bench.cycle.add)(bench.state, experience.rollout)
    return bench.stored(), experience


def transitions(stored):
    values, counted = stored.observation["observation"][..., 0], ~stored.first[1:]
    return set(
        zip(
            values[:-1][counted].tolist(),
            values[1:][counted].tolist(),
            stored.discount[1:][counted].tolist(),
            strict=True,
        )
    )


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_time_limit_keeps_its_final_observation(mode):
    makers = [lambda: Counter(limit=3), lambda: Counter(limit=2)]
    env = SyncVectorEnv(makers, autoreset_mode=mode) if mode else lambda env_index: makers[env_index]()
    stored, experience = stored_after(Bench("mpo", env, num_envs=2))
    for column, limit in enumerate([3, 2]):
        own = jax.tree.map(lambda x, column=column: x[:, column], stored)
        assert transitions(own) == {(time, time + 1, 1.0) for time in range(limit)}
    assert {(episode.length, episode.returns["return"]) for episode in experience.episodes} == {
        (3, 3),
        (2, 2),
    }
    assert experience.rollout.steps == np.sum(
        experience.rollout.written & ~experience.rollout.rows.step.first
    )


def test_action_repeat_sums_rewards_counts_every_step_and_stops_at_the_end():
    stored, experience = stored_after(
        Bench("mpo", lambda: Counter(limit=5), num_envs=2, action_repeat=2), ticks=8
    )
    assert stored.observation["observation"][:, 0, 0].tolist() == [0, 2, 4, 5] * 2
    assert stored.reward[:, 0].tolist() == [0, 2, 2, 1] * 2 and experience.rollout.steps == 20


class Careless(Counter):
    """Reuses one array for every observation, and gives rewards in a different type each step."""

    def __init__(self):
        super().__init__(limit=4)
        self.array = np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.time
        return self.array

    def step(self, action):
        self.reward = [1, 1.0, np.float64(1), np.ones(1)][self.time]
        return super().step(action)


@pytest.mark.parametrize("wide", [False, True])
def test_arrays_changed_in_place_and_rewards_of_any_type(wide):
    bench = Bench("mpo", Careless, num_envs=2, hidden=(129 if wide else 16,))
    stored, _ = stored_after(bench)
    assert transitions(stored) == {(time, time + 1, 1.0) for time in range(4)}
    assert stored.reward.dtype == np.float32 and (stored.reward[~stored.first] == 1).all()
    if wide:  # a narrow policy's program is stored, so it may never be traced
        assert len(bench.runtime.source._explore.traces) == 1


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [2, 2]]),
        spaces.MultiBinary((2, 2)),
        spaces.Box(0, 1, ()),
    ],
    ids=str,
)
def test_odd_spaces_as_observation_and_action(space):
    class Echo(Match):
        def __init__(self):
            self.observation_space = self.action_space = space
            self.length = 3

        def observe(self):
            return space.sample()

        def pay(self, action):
            seen.add(str(action))
            return 0.0

    seen = set()
    stored_after(Bench("mpo", Echo, num_envs=2))  # `Match.step` checks each action against the space
    assert len(seen) >= 3


def test_evaluation_does_not_favour_short_episodes():
    bench = Bench("mpo", lambda env_index: Constant(limit=[1, 100][env_index]), num_envs=2)
    assert bench.score(episodes=10) == 50.5


def test_dm_control_time_limits_are_not_terminations_and_seeds_repeat():
    def episode():
        return stored_after(
            Bench("mpo", "dm_control/cartpole-swingup", num_envs=2, action_repeat=250), ticks=5
        )[0]

    stored = episode()
    assert stored.alive[:, 0].tolist() == [True] * 4 + [False] and (stored.discount == 1).all()
    position = stored.observation["observation.position"]
    assert (position == episode().observation["observation.position"]).all() and (
        position[0, 0] != position[0, 1]
    ).any()


def test_a_live_agent_with_no_legal_action_is_an_error():
    class Stuck(Constant):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": np.zeros(2)}

    with pytest.raises(tandem.UsageError, match="allows no action"):
        stored_after(Bench("mpo", lambda: Stuck(discrete=True)))


def test_a_replay_too_large_for_memory_is_refused_with_its_size():
    def frames():
        env = Constant()
        env.observation_space = spaces.Box(0, 255, (84, 84, 4), np.uint8)
        return gymnasium.wrappers.TransformObservation(
            env, lambda _: np.zeros((84, 84, 4), np.uint8), env.observation_space
        )

    with pytest.raises(tandem.UsageError, match=r"28,?2\d\d\.\d GB .* of 28,2\d\d bytes.*Lower buffer_size"):
        Bench("mpo", frames, buffer_size=1_000_000_000)
