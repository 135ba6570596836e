import dataclasses
import json
import shutil

import gymnasium
import numpy as np
import pytest
from promises.stored_runs import ADDED_IN, KINDS, STORED, behaviour, drive

import tandem
from tandem.algorithms import FAMILIES
from tandem.builder.recipe import Recipe
from tandem.cli import main
from tandem.settings.common import Settings
from tandem.settings.names import ALGORITHMS
from tandem.settings.storage import to_json
from tandem.storage import migrations
from tandem.storage.files import read_arrays
from tandem.storage.folder import RunFolder

RUNS = sorted(path.name for path in STORED.iterdir())
QUICK = {"one-agent", "memory", "team", "objectives", "agent", "grid", "float64"}


def kind_of(name):
    return name.rpartition("-v")[0]


def runs(quick):
    return [pytest.param(name, marks=() if kind_of(name) in quick else pytest.mark.slow) for name in RUNS]


def copied(name, tmp_path):
    return shutil.copytree(STORED / name, tmp_path / name)


def assert_acts_the_same(folder):
    expected = json.loads((folder / "expected.json").read_text())
    several_agents = RunFolder(folder).description()["spaces"]["several_agents"]
    found = behaviour(tandem.load(folder), expected["observations"], several_agents)
    np.testing.assert_allclose(found, expected["behaviour"], atol=1e-4)


def assert_resumes(folder):
    algorithm, env, _ = KINDS[kind_of(folder.name)]
    before, settings = tandem.Run(folder).metrics, RunFolder(folder).settings()
    if kind_of(folder.name) == "agent":
        drive(folder, 320)
    elif isinstance(env, str) or hasattr(env, "logs"):
        main(["resume", str(folder), "--steps", "320"])
    else:
        tandem.train(algorithm, env, out=folder, resume=True, steps=320)
    after = tandem.Run(folder).metrics
    assert after[: len(before)] == before and tandem.Run(folder).steps >= 320
    assert after[len(before)]["updates"] > before[-1]["updates"] > 0
    kept = RunFolder(folder).settings()
    assert {name for name, value in settings.items() if kept[name] != value} <= {"steps"}


def test_each_kind_has_a_stored_run_in_the_format_that_brought_it():
    assert {f"{kind}-v{version}" for version, kinds in ADDED_IN.items() for kind in kinds} <= set(RUNS)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_loads_and_acts_the_same(name):
    assert_acts_the_same(STORED / name)


@pytest.mark.parametrize("name", runs(QUICK))
def test_a_stored_run_resumes_with_the_settings_that_it_had(name, tmp_path):
    assert_resumes(copied(name, tmp_path))


def test_every_setting_that_a_stored_run_lacks_is_in_the_table():
    families = {family.__name__: family for family, _ in ALGORITHMS.values()}
    seen = set()
    for name in RUNS:
        folder = RunFolder(STORED / name)
        family = families[folder.description()["family"]]
        seen.add(family)
        assert family.fields().keys() - folder.settings().keys() <= migrations.ADDED_SETTINGS.keys()
    assert {family.__name__ for family in seen} == set(FAMILIES)


@pytest.fixture
def later_version(monkeypatch):
    """Every family gains a live setting, whose default is not what runs have had, and other defaults."""
    # Subclasses first, so that none reads what its base has been given.
    for family in sorted({family for family, _ in ALGORITHMS.values()}, key=lambda kind: -len(kind.__mro__)):
        added = dataclasses.make_dataclass("Added", [("decay", float, tandem.setting(0.5, "", live=True))])
        fields = family.fields() | {"decay": dataclasses.fields(added)[0]}
        kinds, presets = family.types() | {"decay": float}, family.preset_values
        changed = {"activation": "tanh", "frame_stack": 5, "gamma": 0.5, "max_episode_steps": 3}
        monkeypatch.setattr(family, "__dataclass_fields__", fields)
        monkeypatch.setattr(family, "types", staticmethod(lambda kinds=kinds: kinds))
        monkeypatch.setattr(
            family,
            "preset_values",
            staticmethod(lambda chosen, own=presets: own(chosen) | changed),  # noqa: B023
        )
    monkeypatch.setitem(migrations.ADDED_SETTINGS, "decay", 0.25)
    assert (tandem.MPO().decay, tandem.PPO().activation) == (0.5, "tanh")
    assert "decay" not in Settings.fields()


@pytest.mark.parametrize("name", runs({"one-agent"}))
def test_a_stored_run_outlasts_a_new_live_setting_and_changed_defaults(name, tmp_path, later_version):
    folder = copied(name, tmp_path)
    assert_acts_the_same(folder)
    assert_resumes(folder)
    stored = RunFolder(folder)
    state, _ = read_arrays(stored.state_file(stored.checkpoint_steps()[-1]))
    assert state["own.learner.non_trainable.live.decay"] == stored.settings()["decay"] == 0.25
    assert stored.settings()["max_episode_steps"] is None


def test_an_agent_takes_the_state_that_a_release_gave(tmp_path):
    folder = copied("agent-v1", tmp_path)
    agent = drive(tmp_path / "new", 0, **KINDS["agent"][2])
    agent.set_state(dict(np.load(folder / "get_state.npz")))
    observation = [0.6, 0.8, -1.0]
    assert agent.steps == 160
    np.testing.assert_allclose(agent.policy.act(observation), tandem.load(folder).act(observation), atol=1e-6)


@pytest.mark.parametrize(("name", "preset"), [("mpo", "fast"), ("sac", "sample-efficient")])
def test_a_new_agent_has_the_networks_of_the_first_release_unless_it_asks_for_others(name, preset):
    def networks(**settings):
        box = gymnasium.spaces.Box(-1, 1, (1,))
        weights = tandem.Agent(name, box, box, preset=preset, buffer_size=5000, **settings).get_weights()
        return len({key.split(".")[1] for key in weights["critic"]}), "explorer" in weights

    assert networks() == (2, False)
    assert networks(critics=1, novelty=0.7) == (1, True)


def test_a_key_is_renamed_by_how_it_starts_so_that_a_users_own_names_stay():
    kept = ["parameters.pilot.weight", "extras.conditions", "conditions_met"]
    migrated = migrations.migrate_arrays(dict.fromkeys(["conditions.steps", "own.credit", *kept]))
    assert list(migrated) == ["non_trainable.steps", "own.updates_due", *kept]


def test_a_run_opens_though_the_default_of_a_setting_that_it_never_used_has_changed():
    stored = to_json(tandem.MPO()) | {"memory_size": 3, "atoms": 7}
    with pytest.raises(tandem.UsageError, match="no effect"):
        tandem.MPO(**stored)
    assert Recipe.stored({"algorithm": "mpo", "family": "MPO"}, stored).settings == tandem.MPO()
