"""Going on online from logs: half of each batch comes from them, and they are never overwritten.

Ball et al. 2023, Efficient Online Reinforcement Learning with Offline Data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from tandem.errors import UsageError
from tandem.ops.xla import offset_key
from tandem.replay.feed import ReplayFeed, Sample, Store
from tandem.replay.ring import Ring
from tandem.settings.common import OffPolicy
from tandem.types import Array, Key, Row

if TYPE_CHECKING:
    from tandem.learn.actor import Actor
    from tandem.learn.learner import NonTrainable

_LOGS = 2**28  # a random stream that no other draw uses


class MixedFeed(ReplayFeed):
    """A batch has the run's own rows first. Only those have places, and priorities."""

    def __init__(self, actor: Actor, settings: OffPolicy, blank: Row, columns: int) -> None:
        super().__init__(actor, settings, blank, columns)
        logs = actor.interface.spec.logs
        assert logs is not None
        self._logged_rows, self._logged_starts = logs.rows, self.starts // 2
        self.starts -= self._logged_starts
        if not self._logged_starts:
            raise UsageError("A batch must have room for both logs and new experience: raise 'batch_size'.")

    def empty(self) -> Store:
        return super().empty()._replace(logs=Ring.empty(self.stored_blank, self._logged_rows, 1))

    def sample(self, store: Store, key: Key, non_trainable: NonTrainable) -> Sample:
        assert store.logs is not None
        own = super().sample(store, key, non_trainable)
        key = offset_key(key, _LOGS, 0)
        logged = self.read(store.logs, *store.logs.draw(key, self._logged_starts), key, non_trainable)
        return own._replace(batch=jax.tree.map(lambda *parts: jnp.concatenate(parts), own.batch, logged))

    def reprioritize(
        self, store: Store, sample: Sample, errors: Array | None, non_trainable: NonTrainable
    ) -> Store:
        own = slice(self.starts * self.view.length)
        sample = sample._replace(batch=sample.batch._replace(weight=sample.batch.weight[own]))
        return super().reprioritize(store, sample, None if errors is None else errors[own], non_trainable)
