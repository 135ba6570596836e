"""The first release's manual and examples run unchanged. They are read from the repository's history."""

import runpy
import subprocess
from pathlib import Path

import pytest
from promises.test_docs import ROOT, blocks, run_code

RELEASE = "d2b2be9"


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout


def released(name):
    path = Path(Path(name).name)
    path.write_text(git("show", f"{RELEASE}:{name}"))
    return path


# In a clone without that commit both lists are empty, and pytest skips their tests.
PAGES = [
    line.partition(":")[2] for line in git("grep", "-l", "^```python", RELEASE, "--", "*.md").splitlines()
]
CHANGED_EXAMPLES = git(
    "diff", "--name-only", "--diff-filter=MD", "--no-renames", RELEASE, "--", "examples"
).split()


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_a_page_runs(name, monkeypatch):
    page = released(name)
    assert blocks(page, "python")
    run_code(page, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGED_EXAMPLES)
def test_an_example_that_has_since_changed_runs(name):
    """test_examples.py runs the others."""
    runpy.run_path(str(released(name)), run_name="__main__")
