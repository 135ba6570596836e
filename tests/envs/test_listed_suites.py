"""Every command on the manual's page of suites trains briefly, and its policy is then evaluated."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tandem

PAGE = Path(__file__).parents[2] / "docs" / "suites.md"
COMMANDS = re.findall(r"^\|.*`tandem train ([^`]+)`", PAGE.read_text(), re.MULTILINE)


def test_the_page_has_its_commands():
    assert len(COMMANDS) >= 10


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_it_trains(command):
    """In a new process, where no suite has been imported yet."""
    feed = (
        ["--rollout-length", "16"]
        if "ppo" in command
        else ["--learning-starts", "32", "--buffer-size", "999"]
    )
    brief = ["--steps", "300", "--num-envs", "2", "--max-episode-steps", "20", "--eval-episodes", "1", *feed]
    train = [sys.executable, "-m", "tandem", "train", *shlex.split(command), *brief, "--eval-every", "0"]
    subprocess.run([*train, "--out", "run"], check=True)
    assert tandem.Run("run").metrics[-1]["updates"] > 0
    subprocess.run([sys.executable, "-m", "tandem", "eval", "run", "--episodes", "1"], check=True)
