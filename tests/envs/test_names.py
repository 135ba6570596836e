"""An environment is found by the name that its package gives it, and a failure passes on its real reason."""

import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium
import pettingzoo
import pytest
from harness import fast_only

import tandem
from tandem.envs.factory import EnvFactory

HAS_IDS = hasattr(pettingzoo, "parallel_registry")
PROJECT = {
    "mypkg/__init__.py": "import gymnasium\ngymnasium.register('Mine-v0', 'mypkg.envs.mine:Mine')",
    "mypkg/sizes.py": "SIZE = 7",
    "mypkg/envs/__init__.py": "",
    "mypkg/envs/base.py": "from tiny_envs import Constant, spaces",
    "mypkg/envs/mine.py": """
        from mypkg.sizes import SIZE
        from .base import Constant, spaces

        class Mine(Constant):
            def __init__(self):
                super().__init__()
                self.action_space = spaces.Discrete(SIZE)
    """,
    "plugin.py": "import a_missing_solver",
}
MINE = ["mypkg/envs/mine.py:Mine", "mypkg.envs.mine:Mine", "mypkg:Mine-v0"]


@pytest.fixture
def project(monkeypatch):
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(textwrap.dedent(text))
    # As for the `tandem` command, the current folder is not searched.
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield
    gymnasium.registry.pop("Mine-v0", None)
    for name in [name for name in sys.modules if name.startswith("mypkg")]:
        del sys.modules[name]


def actions_in(env, kwargs=None):
    return next(iter(EnvFactory(env, kwargs).spaces.agents.values())).action


@pytest.mark.parametrize("name", MINE)
def test_the_user_s_own_package_loads_from_the_project_s_folder(name, project):
    assert actions_in(name).n == 7


def test_a_file_in_a_package_loads_from_anywhere(project, monkeypatch):
    path = Path("mypkg/envs/mine.py").absolute()
    monkeypatch.chdir(path.parents[3])
    assert actions_in(f"{path}:Mine").n == 7


def test_a_package_needs_no_init_file(project):
    for path in Path("mypkg").rglob("__init__.py"):
        path.unlink()
    assert actions_in(MINE[0]).n == 7


@pytest.mark.slow
@pytest.mark.parametrize("name", MINE)
def test_the_command_trains_it_in_subprocesses_and_evaluates_it(name, project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    command = Path(sys.executable).with_name("tandem")
    flags = ["--steps", "200", "--hidden", "4", "--num-envs", "2", "--subprocesses", "1", "--out", "run"]
    subprocess.run([command, "train", "dqn", name, *flags], check=True)
    assert "return" in subprocess.check_output([command, "eval", "run", "--episodes", "1"], text=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("plugin:Foo-v0", "'plugin' could not be imported: No module named 'a_missing_solver'"),
        ("absent:Foo-v0", "no module 'absent': install it"),
        ("mypkg:Mind-v0", "neither defines nor registers 'Mind-v0'. Did you mean 'Mine-v0'"),
        ("mypkg.envs.mine:Mien", "Did you mean 'Mine'"),
        ("Hopper-v3", "could not be made: .*Its newest version is 'Hopper-v5'"),
        ("PandaReach-v3", "pip install panda-gym"),
        (
            "pettingzoo/sisl/pursuit-v66",
            "Did you mean 'sisl/pursuit-v6'" if HAS_IDS else "is too old for ids",
        ),
    ],
)
def test_a_failure_passes_on_its_reason(name, message, project):
    with pytest.raises(tandem.UsageError, match=message):
        actions_in(name)


IDS = {
    "ALE/Pong-v5": "Discrete(6)",
    "MiniGrid-Empty-8x8-v0": "Discrete(7)",
    "parking-v0": "Box(-1.0, 1.0, (2,), float32)",
    "PointMaze_UMaze-v3": "Box(-1.0, 1.0, (2,), float32)",
    "Foraging-5x5-2p-1f-v3": "Discrete(6)",
    "pettingzoo/sisl/pursuit-v6": "Discrete(5)",
}


@pytest.mark.parametrize("name", fast_only(IDS, "MiniGrid-Empty-8x8-v0"))
def test_a_suite_s_id_finds_its_package_in_a_new_process(name):
    code = f"from tandem.envs.factory import EnvFactory; print(EnvFactory({name!r}).spaces.agents)"
    assert f"action={IDS[name]}" in subprocess.check_output([sys.executable, "-c", code], text=True)
