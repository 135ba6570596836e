import json
import os
import re
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from tiny_envs import QUICK

import tandem
from tandem.cli import main
from tandem.envs.rendering import has_egl

MAKERS = """
import numpy as np
from tiny_envs import Counter

class Fading(Counter):
    metadata = {"render_fps": 10}
    render_mode = None

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((33, 47, 3), 40 * self.time, np.uint8)

class Fast(Fading):
    metadata = {"render_fps": 100}

    def __init__(self, render_mode=None):
        super().__init__()
        self.draws = render_mode == "rgb_array"

    def render(self):
        return super().render() if self.draws else None

class Growing(Fading):
    def render(self):
        return np.zeros((8 + self.time, 8, 3), np.uint8)

class Blind(Counter):
    pass
"""
UNTRAINED = QUICK | {"steps": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video")
    (folder / "plant.py").write_text(MAKERS)
    return tandem.train("mpo", f"{folder}/plant.py:Fading", out=folder / "run", **UNTRAINED).dir


@pytest.fixture(autouse=True)
def with_its_own_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


def read(path):
    """The frames [time, height, width, 3], and how many seconds they last."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    result = subprocess.run(command, capture_output=True, check=True)
    width, height = map(int, re.search(rb", (\d+)x(\d+)", result.stderr).groups())
    seconds = float(re.search(rb"Duration: 00:00:([\d.]+)", result.stderr)[1])
    return np.frombuffer(result.stdout, np.uint8).reshape(-1, height, width, 3).astype(int), seconds


@pytest.mark.parametrize("name", ["film.mp4", "new/film.gif"])
def test_a_video_shows_the_episodes_that_were_scored_in_real_time(run, name, capsys):
    main(["eval", str(run), "--video", name, "--episodes", "2", "--json"])
    assert json.loads(capsys.readouterr().out)["returns"] == [5, 5]
    frames, seconds = read(name)
    assert frames[:, 10, 10, 0] == pytest.approx([0, 40, 80, 120, 160, 200] * 2, abs=5)
    assert seconds == pytest.approx(1.2)


def test_a_fast_environment_is_filmed_at_fewer_frames(run):
    main(["eval", str(run), "--video", "film.mp4", "--env", f"{run.parent}/plant.py:Fast"])
    assert read("film.mp4")[0][:, 10, 10, 0] == pytest.approx([0, 80, 160], abs=5)


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        ("Blind", "film.mp4", "draws no pictures"),
        ("Growing", "film.mp4", "one size"),
        ("Fading", "a.avi", ".mp4, .gif"),
    ],
)
def test_a_refused_video_leaves_the_old_one(run, env, name, message, capsys):
    Path(name).write_text("old")
    with pytest.raises(SystemExit) as exit:
        main(["eval", str(run), "--video", name, "--env", f"{run.parent}/plant.py:{env}"])
    assert exit.value.code == 2
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "old"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("CartPole-v1", None),
        ("InvertedPendulum-v5", None),
        ("dm_control/cartpole-swingup", {"time_limit": 0.2}),
    ],
)
def test_real_environments_are_filmed_with_no_screen(env, kwargs):
    if env != "CartPole-v1" and not has_egl():
        pytest.skip("MuJoCo needs libEGL to draw with no screen")
    tandem.train("mpo", env, env_kwargs=kwargs, out="run", **UNTRAINED)
    variables = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "MUJOCO_GL")}
    command = [sys.executable, "-m", "tandem", "eval", "run", "--video", "film.mp4"]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    frames, _ = read("film.mp4")
    assert frames[0].std() > 5
    assert (frames[0] != frames[-1]).any()
