import json
import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from c_policy import CPolicy
from gymnasium import spaces
from logged import SMALL, Tank, dataset, mediocre, table
from resumable import assert_same_run, stop_at

import tandem
from tandem import UsageError
from tandem.cli import main
from tandem.cli.parsing import TrainingParser

slow = pytest.mark.slow
LEVELS = np.stack([np.linspace(-0.8, 0.8, 9), np.full(9, 0.5)], 1)


def offset(policy):
    """From the logged controller's valve. The best policy's is 15."""
    return np.mean([policy.act(level) - mediocre(level) for level in LEVELS])


@pytest.mark.parametrize(
    "algorithm", ["mpo", *(pytest.param(name, marks=slow) for name in ("sac", "td3", "dmpo"))]
)
def test_noisy_logs_are_improved_on(algorithm):
    run = tandem.train(algorithm, dataset(), steps=1500, **SMALL)
    assert 6 < offset(run.policy) < 17
    assert run.steps == run.metrics[-1]["updates"] == 1500
    assert 0.1 < run.metrics[-1]["logs/distance"] < 0.3


@slow
@pytest.mark.parametrize("algorithm", ["mpo", "sac", "td3"])
def test_narrow_logs_are_copied_and_closeness_says_how_near(algorithm):
    assert abs(offset(tandem.train(algorithm, dataset(table(noise=0.3)), steps=1500, **SMALL).policy)) < 1.5
    assert abs(offset(tandem.train(algorithm, dataset(), steps=1500, closeness=10, **SMALL).policy)) < 4


def choices(seed=0):
    """Choice 1 pays more than the usual 0. Choice 2 was tried only where it pays best."""
    random = np.random.default_rng(seed)
    sides = random.choice([-1.0, 1.0], 2000)
    actions = np.where(sides > 0, random.choice(3, 2000), random.choice(2, 2000, p=[0.7, 0.3]))
    return [
        {"observations": [[side], [side]], "actions": [action], "rewards": [action], "terminated": True}
        for side, action in zip(sides, actions, strict=True)
    ]


@pytest.mark.parametrize(
    "algorithm", ["dqn", pytest.param("mpo", marks=slow), pytest.param("sac", marks=slow)]
)
def test_the_best_choice_that_was_tried_is_taken(algorithm):
    policy = tandem.train(algorithm, tandem.Dataset(choices()), steps=1500, **SMALL).policy
    assert [policy.act([-1.0]), policy.act([1.0])] == [1, 2]
    file = CPolicy(policy.export("policy.c")[0])
    assert [file.act([-1.0]), file.act([1.0])] == [1, 2]


@slow
@pytest.mark.parametrize("algorithm", ["mpo", "sac"])
def test_a_limit_is_kept_from_logs(algorithm):
    run = tandem.train(algorithm, dataset(), steps=3000, cost_limits={"Wear": 4.0}, **SMALL)
    wear = tandem.evaluate(run.policy, Tank, 300)["limits"]["Wear"]["mean"]
    assert 3.6 < wear < 4.1  # the logs have 3.5, and the best policy 5
    assert run.metrics[-1]["limit/cost/Wear"] == pytest.approx(wear, abs=0.25)


@slow
@pytest.mark.parametrize(
    ("algorithm", "more"),
    [("mpo", {}), ("sac", {"recurrent": True}), ("td3", {"frame_stack": 2, "prioritized": True})],
)
def test_it_resumes_exactly_and_goes_on_online_from_the_same_actions(algorithm, more):
    data, settings = dataset(), SMALL | more | {"log_every": 100, "checkpoint_every": 200}
    whole = tandem.train(algorithm, data, steps=600, out="whole", **settings)
    tandem.train(algorithm, data, steps=600, out="parts", callback=stop_at(300), **settings)
    main(["resume", "parts"])
    assert_same_run("whole", "parts")

    played = []

    class Watched(Tank):
        def step(self, action):
            played.append(action[0] - mediocre([self.level])[0])
            return super().step(action)

    online = settings | {"demonstrations": data, "start_from": whole.dir, "eval_every": 0}
    frozen = tandem.train(algorithm, Watched, steps=200, lr=0, **online)
    assert data.action_space.high < 90
    assert offset(frozen.policy) == pytest.approx(offset(whole.policy), abs=0.3)
    assert np.std(played) < 20  # random actions would have 31
    tandem.train(algorithm, Tank, steps=600, out="on", **online)
    tandem.train(algorithm, Tank, steps=600, out="on-in-parts", callback=stop_at(300), **online)
    main(["resume", "on-in-parts", "--env", f"{Path(__file__).parents[1] / 'logged.py'}:Tank"])
    assert_same_run("on", "on-in-parts")


@slow
@pytest.mark.parametrize("algorithm", ["mpo", "td3"])
def test_online_it_goes_beyond_the_logged_range(algorithm):
    data = dataset(table(noise=1))
    run = tandem.train(algorithm, data, steps=1000, **SMALL)
    online = tandem.train(algorithm, Tank, steps=8000, demonstrations=data, start_from=run, **SMALL)
    assert data.action_space.high < 60 and online.policy.act([0.9, 0.5]) == pytest.approx(68, abs=5)
    steps, returns = online.series("eval/return")
    held = steps < (np.inf if algorithm == "mpo" else 3000)  # TD3 can dip once `closeness` has faded
    assert returns[held].min() > tandem.evaluate(run, Tank)["mean_return"] - 1


def test_a_glitch_in_a_log_is_named_by_its_column(caplog):
    rows = table()
    rows.loc[30, "Phase"] = -9999
    data = tandem.Dataset(
        rows, observations=["Level", "Phase"], actions=["Valve"], reward="Profit", episode="Batch"
    )
    tandem.train("td3", data, steps=1, hidden=(4,))
    assert "In the logs, 'Phase' held -9999, far outside" in caplog.text


@slow
def test_from_a_csv_to_c_by_commands(capsys):
    table().to_csv("log.csv", index=False)
    table(seed=1, episodes=50).to_csv("later.csv", sep=";", decimal=",", index=False)
    columns = "--observations Level Phase --actions Valve --reward Profit --episode Batch --terminated Done"
    limits = "--costs Wear --cost-limits '{\"Wear\": 6}' --action-space -1e1 100"
    main(shlex.split(f"train mpo log.csv {columns} {limits} --steps 1500 --hidden 32 32 --out run"))
    assert "tandem estimate run" in capsys.readouterr().err
    main(["estimate", "run", "later.csv", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["difference"]["return"]["low"] > 0 and found["difference"]["cost/Wear"]["low"] > 0
    figure = tandem.plot("run")
    assert {"limit/cost/Wear", "logs/distance"} <= {ax.get_ylabel() for ax in figure.axes}
    assert figure.axes[0].get_xlabel() == "updates"
    main(["plot", "run", "--out", "report.html"])
    main(["export", "run", "valve.c"])
    file, policy = CPolicy("valve.c"), tandem.load("run")
    assert (file.places["IN"], file.places["OUT"]) == ({"Level": 0, "Phase": 1}, {"Valve": 0})
    assert "from -10 to 100" in file.header
    np.testing.assert_allclose(file.act([0.5, 0.1]), policy.act({"Phase": 0.1, "Level": 0.5}), atol=1e-3)
    with pytest.raises(SystemExit):
        main(["eval", "run"])
    assert "has no environment" in capsys.readouterr().err
    main(shlex.split(f"sweep td3 log.csv {columns} --steps 100 --seeds 2 --jobs 1 --out sweep"))
    assert tandem.Run("sweep/seed=1").steps == 100


@slow
def test_minari_and_episodes_give_the_same_data(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    import minari

    env, episodes = minari.DataCollector(gymnasium.make("Pendulum-v1", max_episode_steps=5)), []
    for seed in range(3):
        actions = np.random.default_rng(seed).uniform(-2, 2, (5, 1)).astype(np.float32)
        first = env.reset(seed=seed)[0]
        observations, rewards, *_ = zip(*map(env.step, actions), strict=True)
        episodes.append(
            {
                "observations": [first, *observations],
                "actions": actions,
                "rewards": rewards,
                "terminated": False,
            }
        )
    with pytest.warns(UserWarning):
        env.create_dataset("pendulum/tiny-v0")
    data = tandem.Dataset("pendulum/tiny-v0")
    assert data._digest == tandem.Dataset(episodes)._digest and data.action_space == spaces.Box(-2, 2, (1,))
    main(shlex.split("train td3 minari/pendulum/tiny-v0 --steps 50 --out run"))


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("ppo", {}, "'ppo' cannot learn from logs"),
        ("sac", {"workers": 2}, "'workers' has no effect"),
        ("sac", {"learning_starts": 7}, "'learning_starts' has no effect"),
        ("sac", {"eval_episodes": 3}, "'eval_episodes' has no effect without 'eval_env'"),
        ("mpo", {"cost_limits": {"wear": 1}}, "not among the logs' costs. Did you mean 'Wear'"),
        ("dqn", {}, "must be whole numbers"),
    ],
)
def test_what_cannot_apply_is_refused(algorithm, settings, message):
    with pytest.raises(UsageError, match=message):
        tandem.train(algorithm, dataset(table(episodes=3)), **settings)
    assert not list(Path().iterdir())


def test_logs_and_environments_are_not_taken_for_each_other():
    with pytest.raises(UsageError, match="A table is no environment"):
        tandem.train("mpo", "log.csv")
    with pytest.raises(UsageError, match="'closeness' has no effect"):
        tandem.train("mpo", Tank, closeness=2)
    with pytest.raises(UsageError, match="is not an environment"):
        tandem.check(dataset(table(episodes=3)))


def test_a_users_own_names_are_not_taken_for_those_of_tables():
    Path("own.py").write_text(
        "import tandem\n"
        "class Settings(tandem.OffPolicy):\n"
        "    time: int = tandem.setting(1, 'Mine.')\n"
        "@tandem.with_settings(Settings)\n"
        "def build(spec, key): ...\n"
    )
    options, settings = TrainingParser("train", "").parse(["own.py:build", "Pendulum-v1", "--time", "5"])
    assert (options.env, settings) == ("Pendulum-v1", {"time": 5})

    class Board(Tank):
        columns = 7

    with pytest.raises(UsageError, match="needs discrete"):
        tandem.train("dqn", Board())


@slow
def test_an_eval_env_picks_the_best_and_an_agent_goes_on_from_it():
    data = dataset()
    run = tandem.train("td3", data, steps=600, eval_env=Tank, eval_every=200, **SMALL)
    assert run.series("eval/return")[0].tolist() == [200, 400, 600] and run.evaluate()["mean_return"] > -5
    env = Tank()
    agent = tandem.Agent(
        "td3", env.observation_space, env.action_space, demonstrations=data, start_from=run, **SMALL
    )
    assert offset(agent.policy) == pytest.approx(offset(run.policy), abs=1e-3)
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        action = agent.act(observation)
        following, reward, *endings, _ = env.step(action)
        agent.observe(observation, action, reward, following, *endings)
        observation = following
    flags = agent.sample().batch.extras["demonstrated"]
    assert flags.sum() == len(flags) / 2


@slow
def test_q_learning_goes_on_online_with_masks():
    class Choice(gymnasium.Env):
        observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            return np.float32([-1]), {"action_mask": [1, 1, 1]}

        def step(self, action):
            return np.float32([-1]), float(action), True, False, {"action_mask": [1, 1, 1]}

    data = tandem.Dataset([each | {"infos": [{"action_mask": [1, 1, 1]}] * 2} for each in choices()])
    run = tandem.train("dqn", data, steps=1000, **SMALL)
    assert [run.policy.act([1.0], {"action_mask": mask}) for mask in ([1, 1, 1], [1, 1, 0])] == [2, 1]
    online = tandem.train(
        "dqn", Choice, steps=3000, demonstrations=data, start_from=run, eval_every=300, **SMALL
    )
    returns = online.series("eval/return")[1]
    assert returns.min() >= 1 and returns[-1] == 2


@slow
@pytest.mark.parametrize("algorithm", ["mpo", "sac"])
def test_actions_with_several_parts(algorithm):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"Pump": random.choice(2, 2000, p=[0.7, 0.3]), "Dose": random.normal(4, 1, 2000)})
    frame = frame.assign(Level=random.normal(size=2000), Profit=frame.Pump - (frame.Dose - 5) ** 2, Done=True)
    space = spaces.Dict({"Pump": spaces.Discrete(2), "Dose": spaces.Box(0, 10, ())})
    data = tandem.Dataset(
        frame,
        observations="Level",
        actions=["Pump", "Dose"],
        reward="Profit",
        terminated="Done",
        action_space=space,
    )
    action = tandem.train(algorithm, data, steps=1500, **SMALL).policy.act([0.0])
    assert action["Pump"] == 1 and 4.4 < action["Dose"] < 5.3
