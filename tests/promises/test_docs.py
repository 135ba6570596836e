"""The manual's code runs, its commands parse, and its links lead somewhere."""

import functools
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

import tandem
from tandem.builder.recipe import Recipe
from tandem.cli.parsing import TrainingParser

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MOST_STEPS = 2000


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def capped(function):
    @functools.wraps(function)
    def call(*args, **settings):
        return function(*args, **settings | {"steps": min(settings.get("steps", MOST_STEPS), MOST_STEPS)})

    return call


def run_code(page, monkeypatch):
    for name in ("train", "sweep"):
        monkeypatch.setitem(vars(tandem), name, capped(getattr(tandem, name)))
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    for code in blocks(page, "python"):
        exec(compile(code, str(page), "exec", dont_inherit=True), vars(script))
    return script


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name == "README.md" else pytest.mark.slow)
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_the_code_runs(page, monkeypatch):
    script = run_code(page, monkeypatch)
    if page.name == "optuna.md":
        # Among runs this short, whether any falls under the median is luck. No return reaches 0.
        script.study.pruner = script.optuna.pruners.ThresholdPruner(lower=0)
        script.study.optimize(script.objective, n_trials=1)
        ends = {
            (each.state.name, tandem.Run(f"runs/search/{each.number}").finished)
            for each in script.study.trials
        }
        assert ends == {("COMPLETE", True), ("PRUNED", False)}


def test_the_training_commands_have_valid_settings():
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", " ").splitlines()
    ]
    commands = [
        shlex.split(line.partition("tandem train ")[2], comments=True)
        for line in lines
        if "tandem train " in line
    ]
    assert len(commands) >= 3
    for words in commands:
        if not (
            {"--config", "--help"} & set(words) or ".py:" in words[0] or any("$" in word for word in words)
        ):
            options, settings = TrainingParser("train", "").parse(words)
            Recipe.of(options.algorithm, settings)


def test_the_site_builds_with_every_page_link_and_public_name(tmp_path):
    """Strict mode fails on a link or an anchor that leads nowhere, and on a page that the menu lacks."""
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    reference = "".join(page.read_text() for page in tmp_path.glob("docs/api*.html"))
    names = [
        f"{module.__name__}.{name}" for module in (tandem, tandem.nets, tandem.ops) for name in module.__all__
    ]
    assert [name for name in names if f'id="{name}"' not in reference] == []
    assert "Continue the run in" in reference
    assert [page.name for page in PAGES[1:] if page.name not in PAGES[0].read_text()] == []
