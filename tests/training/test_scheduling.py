"""Neither XLA's threads nor simulators' processes preempt the thread that collects."""

import os
import sys

import jax
import pytest
from resumable import REPLAY, TINY, Drift

import tandem
from tandem.process.scheduling import not_preempting, xla_threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scheduling policies are Linux's")


class Scheduled(Drift):
    def policy(self):
        return os.sched_getscheduler(0)


def during_a_run(look, **settings):
    seen = set()

    def callback(run, row):
        seen.update(look(run))
        run.stop()

    tandem.train("td3", Scheduled, callback=callback, **TINY | REPLAY | {"eval_every": 0} | settings)
    return seen


def policies_of_xla(_=None):
    return set(map(os.sched_getscheduler, xla_threads()))


def test_xla_gives_way_only_while_a_run_collects_beside_it():
    jax.devices("cpu")
    assert during_a_run(policies_of_xla, overlap=True) == {os.SCHED_BATCH}
    assert policies_of_xla() == {os.SCHED_OTHER}
    assert during_a_run(policies_of_xla, overlap=False) == {os.SCHED_OTHER}


@pytest.mark.parametrize(("subprocesses", "policy"), [(0, "SCHED_OTHER"), (1, "SCHED_BATCH")])
def test_a_simulator_gives_way_only_in_another_process(subprocesses, policy):
    assert during_a_run(lambda run: run.call_envs("policy"), subprocesses=subprocesses) == {
        getattr(os, policy)
    }


def test_a_policy_that_was_chosen_is_kept():
    with not_preempting():
        with not_preempting():
            pass
        assert os.sched_getscheduler(0) == os.SCHED_BATCH
    assert os.sched_getscheduler(0) == os.SCHED_OTHER
