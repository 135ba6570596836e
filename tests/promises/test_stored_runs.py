import json
import shutil

import numpy as np
import pytest
from promises.stored_runs import KINDS, STORED, behaviour

import tandem
from tandem.api.recipe import Recipe
from tandem.cli import main
from tandem.run.storage.files import FORMAT_VERSION
from tandem.settings.storage import to_json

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


def test_a_run_opens_though_the_default_of_a_setting_that_it_never_used_has_changed():
    stored = to_json(tandem.MPO()) | {"memory_size": 3, "atoms": 7}
    with pytest.raises(tandem.UsageError, match="no effect"):
        tandem.MPO(**stored)
    assert Recipe.stored({"algorithm": "mpo", "family": "MPO"}, stored).settings == tandem.MPO()
