"""What a run prints, and that printing never ends it."""

import contextlib
import io
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import fast_only
from resumable import REPLAY, TINY, Drift

import tandem
from tandem.cli import COMMANDS, main
from tandem.storage.folder import RunFolder
from tandem.training.logs import progress
from tandem.training.logs.best import describe_scores

slow = pytest.mark.slow
TANDEM = [sys.executable, "-m", "tandem"]
STORED = Path(__file__).parents[1] / "promises/stored/one-agent-v1"
TEXTS = ["reconnecting [/dev/ttyUSB0]", "[bold]x[/bold] :smile: \\[a]"]


@contextlib.contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as stream:
        yield stream


class Talkative(Drift):
    def step(self, action):
        print("ε is", action, flush=True)
        *result, _ = super().step(action)
        return *result, {"wear": 2.0}


def test_training_goes_on_when_nobody_reads_what_it_and_its_environment_print():
    with closed_pipe() as pipe, contextlib.redirect_stdout(pipe), contextlib.redirect_stderr(pipe):
        tandem.train("td3", Talkative, out="run", **TINY | REPLAY | {"progress": True})
    assert RunFolder("run").finished()


@pytest.mark.parametrize(
    "words", fast_only(["--help", "train mpo --help", f"eval {STORED} --json"], "--help")
)
def test_a_command_is_quiet_about_a_closed_pipe(words):
    with closed_pipe() as pipe:
        ended = subprocess.run([*TANDEM, *words.split()], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 0 and "Error" not in ended.stderr


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_help_is_printed_in_any_encoding(encoding):
    for words in [*([command] for command in COMMANDS), ["sweep", "dqn"], ["train", "mo-mpo"]]:
        stream = io.TextIOWrapper(io.BytesIO(), encoding)
        with contextlib.redirect_stdout(stream), pytest.raises(SystemExit) as exit:
            main([*words, "--help"])
        assert not exit.value.code and b"--help" in stream.buffer.getvalue()
    assert b"\\u03" in stream.buffer.getvalue()  # a Greek letter


def test_on_a_terminal_others_text_and_warnings_come_out_whole_above_the_bar():
    script = f"""
import logging
from tandem.training.logs.progress import ProgressDisplay
from tandem.process.streams import forgiving_streams
logger = logging.getLogger("tandem")
for configure in (lambda: None, logging.basicConfig):
    configure()
    with forgiving_streams():
        display = ProgressDisplay("[/title]", 0, 10, True)
        for text in {TEXTS!r}:
            print(text, end="", flush=True)
        logger.warning("look [/here]")
        display.close()
"""
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=theirs, stderr=theirs, env=variables
    ) as child:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    # What is left of each line once the bar has been erased from it.
    lines = [line.rpartition("\x1b[2K")[2] for line in shown.decode().split("\r\n")]
    assert child.returncode == 0 and all(lines.count(text) == 2 for text in TEXTS)
    assert "look [/here]" in lines and "WARNING:tandem:look [/here]" in lines


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def perf_counter(self):
            return self.now

    monkeypatch.setattr(progress, "time", Clock())
    return progress.time


def test_piped_lines_are_seconds_apart_and_the_rate_leaves_out_compiling(clock, capsys):
    display = progress.ProgressDisplay("run", 0, 1200, True)
    for cycle in range(1, 121):
        clock.now += 60 if cycle == 1 else 0.1
        display.advance(10 * cycle, compiled=cycle == 1)
        display.log({"step": 10 * cycle})
    display.close()
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 4 and all("  100 steps/s" in line for line in lines[1:]) and "1,200/" in lines[-1]


def test_a_long_evaluation_shows_how_far_it_has_got(clock, capsys):
    display = progress.ProgressDisplay("run", 50, 100, True)
    for steps in range(12):
        display.evaluating(1, 10, steps)
        clock.now += 1
    assert capsys.readouterr().err == "run  50/100  evaluating: 1/10 episodes, 6 steps\n"


def test_progress_shows_info_and_the_last_lines_give_the_scores(capsys):
    settings = TINY | REPLAY | {"progress": True, "info_keys": ["wear"], "info_sums": ["wear"]}
    run = tandem.train("td3", Talkative, **settings)
    *_, status, final, best = capsys.readouterr().err.splitlines()
    assert len(re.findall(r"\(wear 2, wear_sum \d+", status)) == 2
    scores = [row["eval/return"] for row in run.metrics if "eval/return" in row]
    assert final.startswith(f"Final eval/return: {scores[-1]:.4g},")
    assert best.startswith(f"Best eval/return: {max(scores):.4g},")


def test_scores_are_given_without_evaluation_and_for_several_objectives():
    rows = [{"step": 1, "train/return": 5}, {"step": 2, "train/return": 3}, {"step": 3, "train/return": None}]
    assert describe_scores(rows, None, {}) == [
        "Final train/return: 3, at step 2.",
        "Best train/return: 5, at step 1.",
    ]
    rows = [{"step": 1, "eval/return/cost": -1, "eval/return/comfort": 2}]
    assert describe_scores(rows, None, {}) == ["Final eval/return: comfort 2, cost -1, at step 1."]
    assert describe_scores(rows, "return/cost", {})[1].startswith("Best eval/return/cost: -1")
    assert describe_scores([], None, {}) == []
