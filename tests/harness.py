"""A run without a folder, whose state the tests can look into."""

import jax
import numpy as np
import pytest
from tiny_envs import QUICK

from tandem.algorithms.critics import value_head
from tandem.algorithms.teams import critic_input
from tandem.builder.recipe import Recipe
from tandem.collection.collector import LocalCollector
from tandem.collection.evaluation import Evaluator, means
from tandem.envs.factory import EnvFactory
from tandem.learn.cycle import Cycle
from tandem.learn.return_scale import return_scale
from tandem.learn.seeds import Stream
from tandem.training.runtime import Runtime

# Each member of the off-policy family, as a name and settings.
OFF_POLICY = {
    "mpo": ("mpo", {}),
    "dmpo": ("dmpo", {}),
    "mog-mpo": ("mog-mpo", {}),
    "exact-dual": ("mpo", {"multipliers": "clipped"}),
    "ddpg": ("ddpg", {}),
    "td3": ("td3", {}),
    "d4pg": ("d4pg", {}),
    "sac": ("sac", {}),
}
DISCRETE = ["mpo", "dmpo", "mog-mpo", "exact-dual", "sac"]


def fast_only(names, *fast):
    """Test parameters, all marked slow but those in `fast`."""
    return [name if name in fast else pytest.param(name, marks=pytest.mark.slow) for name in names]


class Bench:
    """`schedule_steps` is fixed, so that runs of any length share their compiled programs."""

    # The explorer adds two fifths to compiling. So quick tests have none unless they set `novelty`.
    explores_by_default = True

    def __init__(self, member, env, **settings):
        name, own = OFF_POLICY.get(member, (member, {}))
        self.source = EnvFactory(env)
        copies = {"num_envs": self.source.fixed_count} if self.source.fixed_count else {}
        shared = QUICK | {"schedule_steps": 5000, "buffer_size": 20_000}
        recipe = Recipe.of(name, shared | own | copies | settings)
        if getattr(recipe.settings, "novelty", 0) and not (self.explores_by_default or "novelty" in settings):
            recipe = recipe.with_settings(novelty=0)
        self.actor = recipe.assemble(self.source.spaces, goal_rules=self.source.goal_rules)
        self.cycle = Cycle(self.actor, self.actor.settings.num_envs)
        self.runtime = Runtime(self.cycle, LocalCollector(self.actor, self.source))
        self.episodes, self.metrics = [], {}

    @property
    def state(self):
        return self.runtime.state

    def train(self, steps):
        while self.runtime.steps < steps:
            advance = self.runtime.advance(steps)
            self.episodes += advance.episodes
            self.metrics |= {name: total / count for name, (total, count) in advance.totals.items() if count}
        return self

    def score(self, episodes=16):
        played = Evaluator(self.actor, self.source).play(
            self.runtime.weights, episodes, 0, Stream.FRESH_EPISODES
        )
        return means(played)["return"]

    def stored(self):
        """Every stored step, as [time, copies]."""
        ring = self.state.store.ring
        time = int(ring.cursor.min())
        return jax.tree.map(
            lambda x: np.array(x).reshape(-1, ring.columns, *x.shape[1:])[:time], ring.rows.step
        )

    def values(self):
        """The critics' values of replayed actions, in the reward's units."""

        def read(state):
            non_trainable, models = (
                state.learner.non_trainable,
                self.actor.learner.models(state.learner.parameters),
            )
            batch = self.cycle.encode(non_trainable, self.cycle.sample(state).batch)
            raw = models["critic"](critic_input(models["torso"].over(batch)[0], batch.step), batch.action)
            return batch.mean(value_head(self.actor.settings).mean(raw).mean((0, 2))) * return_scale(
                non_trainable.return_peaks["reward"]
            )

        return float(jax.jit(read)(self.state))
