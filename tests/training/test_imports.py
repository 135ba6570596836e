"""A run's imports leave the garbage collector as the user had it."""

import contextlib
import gc
import sys
import types
import weakref

import pytest

from tandem.process.imports import without_garbage_collection


class Ring:
    def __init__(self):
        self.next = self


def test_garbage_from_before_the_imports_is_collected_after_the_run_even_if_they_fail(monkeypatch):
    with pytest.raises(ImportError), contextlib.ExitStack() as run, without_garbage_collection(run):
        ring = weakref.ref(Ring())
        monkeypatch.setitem(sys.modules, "just_loaded", types.ModuleType("just_loaded"))
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled() and ring() is not None
    gc.collect()
    assert ring() is None


def test_each_block_of_a_run_is_spared(monkeypatch):
    counts = []
    with contextlib.ExitStack() as run:
        for name in ("first_loaded", "next_loaded"):
            with without_garbage_collection(run):
                monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
                sys.modules[name].rings = [Ring() for _ in range(1000)]
            counts.append(gc.get_freeze_count())
    assert counts[1] > counts[0] + 900 and not gc.get_freeze_count()


def test_a_collector_that_is_off_and_objects_that_are_frozen_stay_so(monkeypatch):
    gc.disable()
    gc.freeze()
    try:
        with contextlib.ExitStack() as run, without_garbage_collection(run):
            monkeypatch.setitem(sys.modules, "just_loaded", types.ModuleType("just_loaded"))
        assert not gc.isenabled() and gc.get_freeze_count()
    finally:
        gc.unfreeze()
        gc.enable()
