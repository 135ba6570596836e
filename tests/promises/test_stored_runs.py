import json
import shutil

import numpy as np
import pytest
from promises.stored_runs import KINDS, STORED, behaviour

import tandem
from tandem.cli import main
from tandem.run.files import FORMAT_VERSION

RUNS = sorted(path.name for path in STORED.iterdir())


def test_the_present_format_has_a_stored_run_of_each_kind():
    assert {f"{kind}-v{FORMAT_VERSION}" for kind in KINDS} <= set(RUNS)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_loads_acts_the_same_and_resumes(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    expected = json.loads((folder / "expected.json").read_text())
    np.testing.assert_allclose(
        behaviour(tandem.load(folder), expected["observations"]), expected["behaviour"], atol=1e-4
    )

    before = tandem.Run(folder).metrics
    main(["resume", str(folder), "--steps", "320"])
    after = tandem.Run(folder).metrics
    assert after[: len(before)] == before and after[-1]["step"] >= 320
    assert after[len(before)]["updates"] > before[-1]["updates"] > 0
