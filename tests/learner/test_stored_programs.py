"""A stored program stands in for compiling, gives the same numbers, and is never used for other code."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import tandem
from tandem.learn import cycle
from tandem.learn.compilation import Compiled
from tandem.storage.programs import stored
from tandem.types import on_cpu

pytestmark = pytest.mark.skipif(not on_cpu(), reason="programs are stored only for a CPU")


@pytest.fixture
def folder(tmp_path):
    """An empty cache, JAX's too."""
    options = {"jax_compilation_cache_dir": str(tmp_path), "jax_persistent_cache_min_compile_time_secs": 0}
    before = {name: jax.config.values[name] for name in options}

    def use(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    use(options)
    yield tmp_path
    use(before)


def call(identity="one", values=(1.0,), facts=None):
    """The results, and how often the function was traced."""
    compiled = Compiled(lambda x: {"y": jax.numpy.sin(x) * cycle._NEAR_BOUND}, tandem.MPO())
    program = stored(compiled, "sine", identity, facts)
    results = [program(np.float32(value))["y"] for value in values]
    for result, value in zip(results, values, strict=True):
        np.testing.assert_allclose(result, np.sin(value) * cycle._NEAR_BOUND, 1e-6)
    return len(compiled.traces)


def test_other_facts_types_flags_and_code_are_compiled_anew(folder, monkeypatch):
    assert [call(facts=2), call(), call(), call("another")] == [1, 1, 0, 1]
    assert call(values=[1.0, [1.0, 2.0]]) == 1
    assert [call(values=[[1.0, 2.0, 3.0]]), call(values=[[3.0, 2.0, 1.0]])] == [1, 0]
    with monkeypatch.context() as patch:
        patch.setenv("XLA_FLAGS", os.getenv("XLA_FLAGS", "") + " ")
        assert call(values=[[1.0, 2.0, 3.0]]) == 1
    monkeypatch.setattr(cycle, "_NEAR_BOUND", 0.5)
    assert call(values=[[1.0, 2.0, 3.0]]) == 1


def test_other_settings_that_give_the_same_program_share_its_file(folder):
    assert [call(), call("another"), call("another"), call()] == [1, 1, 0, 0]
    assert len(list(folder.glob("*.program"))) == 1


def test_programs_that_differ_only_in_the_argument_that_they_read_share_no_file(folder):
    def doubled(index):
        compiled = Compiled(lambda pair: 2 * pair[index], tandem.MPO())
        return stored(compiled, "double", f"index {index}")((np.float32(1), np.float32(5)))

    assert [doubled(index) for index in (0, 1, 0, 1)] == [2, 10, 2, 10]


def test_programs_that_differ_only_within_a_large_constant_share_no_file(folder):
    def entry(value):
        table = np.arange(100_000, dtype=np.float32)
        table[50_000] = value
        compiled = Compiled(lambda index: jax.numpy.asarray(table)[index], tandem.MPO())
        return stored(compiled, "look up", f"value {value}")(np.int32(50_000))

    assert [entry(value) for value in (1, 2, 1, 2)] == [1, 2, 1, 2]


def test_a_loaded_program_is_not_called_on_another_structure(folder):
    def start():
        return stored(Compiled(lambda parts: parts, tandem.MPO()), "same", "one")

    start()({"a": np.float32(1)})
    program = start()
    assert [program({name: np.float32(2)}) for name in "ab"] == [{"a": 2}, {"b": 2}]


def test_a_program_from_the_cache_of_jax_is_not_stored_without_its_machine_code(folder):
    call()
    (path,) = folder.glob("*.program")
    path.write_bytes(path.read_bytes()[:-9])
    assert [call(), call()] == [1, 1]


def test_options_are_those_of_the_first_call(folder):
    call()
    compiled = Compiled(lambda x: {"y": x}, tandem.MPO())
    program = stored(compiled, "sine", "one")
    with jax.default_matmul_precision("highest"):
        assert program(np.float32(2))["y"] == 2


RUN = """
import sys, threading, tandem
from tandem.storage import programs
load, loads = programs._load, []
def noted(path):
    found = load(path)
    loads.append(f"{threading.current_thread().name.partition('_')[0]} {bool(found)}")
    return found
programs._load = noted
start = programs._start_loading
def early(path):
    assert not {"equinox", "optax"} & sys.modules.keys()
    return start(path)
programs._start_loading = early
run = tandem.train("td3", "Pendulum-v1", steps=400, learning_starts=100, hidden=(8,), eval_every=0,
                   progress=False, out=sys.argv[1])
print(*loads, run.metrics[-1]["loss/critic"], sep="\\n")
"""


def test_a_second_process_loads_its_programs_during_its_imports_and_learns_the_same(tmp_path):
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", RUN, name], env=variables, text=True).splitlines()
        for name in ("cold", "warm")
    )
    assert (cold[:-1], warm[:-1]) == (["tandem-loader False"] * 3, ["tandem-loader True"] * 3)
    assert cold[-1] == warm[-1] and float(cold[-1]) > 0
