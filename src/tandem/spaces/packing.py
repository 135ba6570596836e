"""From an environment's raw results to packed steps. Every adapter, `Agent` and `Policy` goes through here.

`xp` is NumPy, or `jax.numpy` inside a compiled environment. `leading` is () for one copy's results, and
(rows,) for a whole batch of them.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np

from tandem.errors import UsageError
from tandem.spaces.agent import AgentCodec, Observed
from tandem.spaces.goals import pack_success
from tandem.spaces.mask_packing import pack_mask
from tandem.spaces.observations import Packed
from tandem.spaces.rewards import clipped
from tandem.spaces.teams import TeamsCodec
from tandem.types import Array, Info, Joint, RawStep, RawValue, Shape, T, TimeStep, select, stack


class Presence(NamedTuple):
    """Each is [agents], in the order of `TeamsCodec.agents`."""

    acted: Array  # was alive in the step before
    alive: Array  # is to act next
    unterminated: Array  # is alive, or was stopped only by a time limit


def pack_observation(
    codec: AgentCodec,
    observation: RawValue,
    info: Info | None,
    acts: Array | bool = True,
    xp: ModuleType = np,
    leading: Shape = (),
) -> Observed:
    """`acts` is false for a final observation, which needs no mask and no legal action."""
    state = codec.hidden.pack(observation, xp, leading) if codec.hidden else None
    if codec.goals:
        state = (state or {}) | pack_success(info, xp, leading)
    visible = codec.visible.pack(observation, xp, leading)
    mask = pack_mask(codec, observation, info, acts, xp, leading) if codec.masked else None
    return Observed(visible, state, mask)


def stand_in_for_none(codec: AgentCodec, before: RawValue, terminated: bool) -> RawValue:
    """Nothing is learnt from what follows a termination, so the observation `before` will do there."""
    if not terminated or codec.goals:
        reason = (
            "'hindsight' needs the last one"
            if terminated
            else "its value is needed unless `terminated` is true"
        )
        raise UsageError(f"The observation is None, but {reason}. Give the one that followed the action.")
    return before


def pack_step(
    observed: Observed,
    reward: Array,
    discount: Array | float,
    first: Array | bool,
    alive: Array | bool,
    xp: ModuleType = np,
) -> RawStep:
    """`action` is left None, for whoever chose it to fill."""
    return RawStep(TimeStep(*observed, None, reward, xp.float32(discount), xp.bool_(first), xp.bool_(alive)))


def pack_joint_step(
    codec: TeamsCodec,
    observed: Mapping[str, Observed],
    state: RawValue,
    rewards: Array,
    presence: Presence,
    discount: Array | float,
    first: bool,
    alive: Array | bool,
    xp: ModuleType = np,
) -> tuple[RawStep, dict[str, Array]]:
    """The step of several agents, and what it adds to each logged return.

    `observed` is by agent, and may leave out the absent. `rewards` is [agents]. The last three values are
    those of the whole episode. An agent's life starts whenever it is alive and has not just acted.
    """
    present = presence.acted | presence.alive
    discounts = (present & presence.unterminated) * discount
    born = presence.alive & ~presence.acted
    if xp is np:  # leaving the absent out is far quicker than blanking them afterwards
        places = zip(codec.agents, present.tolist(), strict=True)
        observed = {agent: observed[agent] for agent, is_present in places if is_present}
    learnt = clipped(rewards, codec.reward_clip)
    teams = {}
    for name, place in codec.places.items():
        blank = codec.teams[name].blank_observed
        stacked = stack_agents(codec.members[name], observed, blank, xp=xp)
        shown = stacked if xp is np else select(present[place], stacked, blank, xp)
        teams[name] = pack_step(
            shown, learnt[place], discounts[place], born[place], presence.alive[place], xp
        )
    joint = Joint(teams, {name: present[place] for name, place in codec.places.items()})
    returns = _team_rewards(codec, rewards, presence.acted, xp)
    packed_state = codec.state.pack(state, xp) if codec.state else None
    total = returns if codec.reward_clip is None else _team_rewards(codec, learnt, presence.acted, xp)
    reward = xp.asarray(total["return"], np.float32)
    step = pack_step(Observed({}, packed_state, None), reward, discount, first, alive, xp)
    return step._replace(observation=joint), returns


def stack_agents(
    members: Sequence[str], by_agent: Mapping[str, T], blank: T, axis: int = 0, xp: ModuleType = np
) -> T:
    """A team's pytrees as one with an agent axis. A member that is left out gets `blank`."""
    trees = [by_agent.get(agent, blank) for agent in members]
    stacked = stack(trees, xp)
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, axis), stacked) if axis else stacked


def _team_rewards(codec: TeamsCodec, rewards: Array, acted: Array, xp: ModuleType) -> dict[str, Array]:
    """By metric name, as `team_reward` says. A mean is over those that acted or were given a reward."""
    sums = {f"return/{name}": xp.asarray(rewards[place].sum(), float) for name, place in codec.places.items()}
    sums = {"return": functools.reduce(operator.add, sums.values())} | sums
    if codec.team_reward == "sum":
        return sums
    counted = acted | (rewards != 0)
    counts = [counted.sum(), *(counted[place].sum() for place in codec.places.values())]
    return {name: sums[name] / xp.maximum(count, 1) for name, count in zip(sums, counts, strict=True)}


def one_flag(value: object, name: str) -> bool:
    """Python counts any list or dict that is not empty as true, whatever it holds."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    flags = np.asarray(value, object)
    if isinstance(value, Mapping) or flags.size != 1:
        raise UsageError(
            f"{name} must be one flag, but it is {value!r:.80}. Combine its values with any() or all()."
        )
    return bool(flags.item())


def require_numbers(packed: Packed) -> None:
    for name, value in packed.items():
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise UsageError(f"'{name}' holds {value[~np.isfinite(value)][0]}: give finite numbers.")
