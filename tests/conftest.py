import importlib.metadata
import os
import signal

# Set before these libraries are imported: on their defaults they reach beyond the machine.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# Most of the tests' time goes on compiling, which these flags cut to a quarter. XLA aborts on a flag
# that it does not know, so other versions go without.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    )

import pytest
from hypothesis import settings

settings.register_profile("fixed", derandomize=True, deadline=None, database=None)
settings.load_profile("fixed")

# Two processes with a core each get through far more than two whose threads contend for both.
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
if CORES and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
    share = CORES[int(worker.removeprefix("gw")) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])]
    os.sched_setaffinity(0, share or CORES)


@pytest.fixture
def two_cores():
    if len(CORES) < 2:
        pytest.skip("needs two cores and affinity")
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)
    yield
    os.sched_setaffinity(0, own)


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    """Runs without `out` write under the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def with_an_explorer_only_if_slow(request, monkeypatch):
    monkeypatch.setattr("harness.Bench.explores_by_default", "slow" in request.keywords)


@pytest.fixture
def in_float32():
    """For a test that calls networks itself, outside Tandem's compiled functions."""
    from tandem.ops.xla import float32_products

    with float32_products():
        yield


@pytest.fixture(autouse=True)
def with_ctrl_c_working():
    """A shell starts background jobs with SIGINT ignored, and their children inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
