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

from tandem.errors import UsageError, naming
from tandem.settings.common import Settings
from tandem.settings.mixins import cost_limits_of
from tandem.settings.objectives import QValueObjective, RewardObjective, in_order
from tandem.spaces.agent import AgentCodec, Observed
from tandem.spaces.batches import is_listed
from tandem.spaces.description import MASK_KEY, ONLY_AGENT, describe_agent
from tandem.spaces.goals import pack_success
from tandem.spaces.notices import warn_once
from tandem.spaces.observations import Packed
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
    everyone = xp is np and present.all()
    learnt = _clipped(rewards, codec.reward_clip)
    teams = {}
    for name, place in codec.places.items():
        blank = codec.teams[name].blank_observed
        stacked = stack_agents(codec.members[name], observed, blank, xp=xp)
        shown = stacked if everyone else select(present[place], stacked, blank, xp)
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


def _clipped(reward: Array, limit: float | None) -> Array:
    """An infinity becomes NaN, so that it still stops the run."""
    return reward if limit is None else reward.clip(-limit, limit) + 0 * reward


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


def pack_mask(
    codec: AgentCodec,
    observation: RawValue,
    info: Info | None,
    acts: Array | bool = True,
    xp: ModuleType = np,
    leading: Shape = (),
) -> Array | None:
    """The legal actions, [*leading, flags], from the observation or else from `info`."""
    if not codec.masked:
        return None
    masks = codec.actions.masks
    if isinstance(observation, Mapping) and MASK_KEY in observation:
        raw = observation[MASK_KEY]
        mask = masks.pack(raw, xp, leading)
    else:
        info = info if isinstance(info, Mapping) else {}
        raw, mask = info.get(MASK_KEY), _mask_in_info(codec, info, acts, xp, leading)
    if xp is not np:  # compiled code cannot raise, so its caller checks
        return mask
    empty = masks.empty(mask)
    if np.any(stuck := acts & empty.any(-1)):
        if not leading:
            raise no_legal_action(part=masks.first_empty(raw))
        row = int(np.argmax(stuck))
        with naming(f"In row {row}"):
            raise no_legal_action(part=masks.names[int(np.argmax(empty[row]))])
    return mask


def _mask_in_info(codec: AgentCodec, info: Info, acts: Array | bool, xp: ModuleType, leading: Shape) -> Array:
    masks = codec.actions.masks
    raw: RawValue = info.get(MASK_KEY)
    if leading and is_listed(raw):
        rows = zip(raw, np.broadcast_to(acts, leading), strict=True)
        return np.stack([_mask_in_info(codec, {MASK_KEY: row}, needed, xp, ()) for row, needed in rows])
    # A vector environment flags the copies that gave each key.
    given = np.asarray(raw is not None and (info.get(f"_{MASK_KEY}", True) if leading else True))
    if np.any(acts & ~given):
        _complain_of_missing_mask(codec)
    if raw is None:
        return xp.ones((*leading, masks.size), bool)
    if codec.spaces.mask_from_method:
        raw = masks.from_method(raw, xp, leading)
    return masks.pack(raw, xp, leading) | ~given[..., None]


def _complain_of_missing_mask(codec: AgentCodec) -> None:
    """A policy whose masks came from a method can act without one."""
    if not codec.spaces.mask_from_method:
        raise UsageError(
            "This policy obeys a legal-action mask, and got none: "
            f"put '{MASK_KEY}' in the observation or in `info`."
        )
    warn_once(
        codec,
        "This policy's environment has a method for legal-action masks, but no mask was given, so every "
        f"action counts as legal. Pass it in `info`, as in {{'{MASK_KEY}': env.action_masks()}}.",
    )


def no_legal_action(agent: str = ONLY_AGENT, part: str | None = None) -> UsageError:
    missing = "action" if part in (None, "action") else f"value for '{part}'"
    return UsageError(
        f"{describe_agent(agent)} must act, but its '{MASK_KEY}' allows no {missing}. Keep one legal "
        "(a no-op, say), or end its episode."
    )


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


class Rewards:
    """The reward's named parts: the environment's own, then each `RewardObjective`.

    Limited `costs` are stored after what is learnt of those, and get critics and scales as objectives do.
    """

    def __init__(self, size: int, settings: Settings) -> None:
        self.size, self.clip = size, settings.reward_clip
        self.costs = tuple(cost_limits_of(settings))
        given = [name for name in settings.objectives if isinstance(name, str)]
        if given and len(given) != size:
            raise UsageError(
                f"'objectives' names {len(given)} rewards, but the environment gives {size}: name each one."
            )
        self.added = [
            objective for objective in settings.objectives if isinstance(objective, RewardObjective)
        ]
        given = given or (["reward"] if size == 1 else [f"reward_{i}" for i in range(size)])
        self.names = (*given, *(objective.name for objective in self.added))
        for objective in settings.objectives:
            if not isinstance(objective, str) and objective.name in given:
                raise UsageError(
                    f"'{objective.name}' already names a reward of the environment: rename that objective."
                )
        self.apart = settings.keeps_objectives_apart
        self.weights: np.ndarray | None = None
        if settings.reward_weights is not None:
            self.weights = np.array(in_order(settings.reward_weights, self.names, "reward_weights"))
        elif not self.apart and len(self.names) > 1:
            raise UsageError(
                f"The reward has {len(self.names)} parts ({', '.join(self.names)}), and this algorithm "
                "learns from one. Give 'reward_weights', one for each, or use mo-mpo."
            )
        if not self.apart and any(isinstance(o, QValueObjective) for o in settings.objectives):
            raise UsageError("A QValueObjective needs the algorithm mo-mpo.")

    def blank(self) -> np.ndarray:
        return np.asarray(self.learnt(np.zeros(len(self.names)), np.zeros(len(self.costs))))

    def given_parts(self, reward: object, xp: ModuleType = np, leading: Shape = ()) -> Array:
        """The environment's own parts of a raw reward: [*leading, size]."""
        try:
            return xp.asarray(reward, float).reshape(*leading, self.size)
        except (TypeError, ValueError):
            found = (
                f"has the shape {shape}" if (shape := getattr(reward, "shape", ())) else f"is {reward!r:.80}"
            )
            each = f" for each of the {leading[0]} copies" if leading else ""
            raise UsageError(
                f"The reward {found}, but {self.size} number(s) were expected{each}. An environment "
                "with a reward vector declares its shape in `reward_space`."
            ) from None

    def parts(
        self,
        observation: RawValue,
        action: RawValue,
        reward: object,
        next_observation: RawValue,
        xp: ModuleType = np,
    ) -> Array:
        """One raw step's reward for each name: [parts]."""
        given = self.given_parts(reward, xp)
        if not self.added:
            return given
        added = [objective.fn(observation, action, reward, next_observation) for objective in self.added]
        for objective, value in zip(self.added, added, strict=True):
            if value is None or np.size(value) != 1:
                raise UsageError(
                    f"The objective '{objective.name}' must return one number for a step, not {value!r:.80}."
                )
        return xp.concatenate([given, *(xp.asarray(value, float).reshape(1) for value in added)])

    def learnt(self, parts: Array, costs: Array | None = None, xp: ModuleType = np) -> Array:
        """[..., parts] to the reward that is stored: [...], or all the parts if they are kept apart.

        With limits it is [..., 1 or parts, and then `costs`].
        """
        if not self.apart:
            parts = parts[..., 0] if self.weights is None else parts @ self.weights
        reward = _clipped(parts.astype(np.float32), self.clip)
        if not self.costs:
            return reward
        return xp.concatenate([reward if self.apart else reward[..., None], costs], -1).astype(np.float32)

    def logged(self, parts: np.ndarray) -> dict[str, float]:
        """An episode's summed parts by metric name. Objectives that are kept apart have no total."""
        if len(self.names) == 1 and self.weights is None:
            return {"return": float(parts[0])}
        named = {f"return/{name}": float(value) for name, value in zip(self.names, parts, strict=True)}
        return named if self.weights is None else {"return": float(parts @ self.weights)} | named
