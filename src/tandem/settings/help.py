"""Settings as people look them up: by topic, each with its type, default and meaning."""

from __future__ import annotations

import dataclasses
import inspect
import textwrap
import types
import typing
from typing import TYPE_CHECKING

from tandem.settings.conversion import choices

if TYPE_CHECKING:
    from tandem.settings.schema import Schema

_PYTHON_ONLY = "Python only"
_ALGORITHM = "this algorithm"  # whatever no other topic lists
_TOPICS = {
    "common": "steps seed preset lr gamma batch_size hidden num_envs recurrent env_kwargs",
    _ALGORITHM: "",
    "environment": "action_repeat max_episode_steps objectives reward_weights cost_limits teams "
    "team_reward rewards",
    "observations and rewards": "frame_stack critic_only max_items images double_precision "
    "normalize_observations normalize_returns",
    "networks": "critic_hidden activation layer_norm input_norm memory_cell memory_size "
    "encoder encoder_trained_by",
    "optimisation": "policy_lr critic_lr lr_schedule lr_final schedule_steps max_grad_norm clip_by "
    "weight_decay groups start_from",
    "replay and updates": "buffer_size n_step td_lambda learning_starts updates_per_decision update_every "
    "overlap tau target_every recency prioritized priority_exponent importance_exponent sequence_length "
    "burn_in hindsight demonstrations closeness",
    "evaluation and logs": "eval_every eval_episodes eval_env best_metric info_keys info_sums log_every "
    "histograms trackers progress",
    "checkpoints": "checkpoint_every keep_checkpoints replay_episodes",
    "hardware and workers": "jit bfloat16 max_retraces devices workers gradient_workers ray_address "
    "worker_resources env_timeout max_restarts",
}


def by_topic(family: type[Schema]) -> dict[str, list[str]]:
    """The names of all a family's settings, common ones first."""
    fields = family.fields()
    topics = {topic: [name for name in names.split() if name in fields] for topic, names in _TOPICS.items()}
    listed = {name for names in topics.values() for name in names}
    topics[_ALGORITHM] = [name for name in fields if name not in listed]
    return {topic: names for topic, names in topics.items() if names}


def meaning(family: type[Schema], name: str) -> str:
    kind = family.types()[name]
    listed = f" One of: {', '.join(choices(kind))}." if typing.get_origin(kind) is typing.Literal else ""
    return family.fields()[name].metadata.get("help", "") + listed


def is_python_only(family: type[Schema], name: str) -> bool:
    return meaning(family, name).startswith(_PYTHON_ONLY)


def signature_of(family: type[Schema]) -> inspect.Signature:
    """Its defaults are those that the default preset gives."""
    kinds, defaults = typing.get_type_hints(family), family.filled({})
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if defaults[name] is dataclasses.MISSING else defaults[name],
            annotation=kinds[name],
        )
        for names in by_topic(family).values()
        for name in names
    ]
    return inspect.Signature(parameters)


def docstring_of(family: type[Schema], written: str | None, width: int = 100) -> str:
    """The class's own docstring, with its settings as `Args:` before any example."""
    opening, example, rest = inspect.cleandoc(written or "").partition("Example:")
    lines = [opening.strip(), "", "Args:"]
    for name, parameter in signature_of(family).parameters.items():
        default = "" if parameter.default is parameter.empty else f", default {parameter.default!r}"
        text = f"{name} ({type_name(parameter.annotation)}{default}): {meaning(family, name)}"
        lines += textwrap.wrap(text, width, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join([*lines, "", example + rest]).strip()


def type_name(kind: object) -> str:
    """A type as it is written, without the names of modules."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(type_name, arguments))
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is not None:
        return f"{type_name(origin)}[{', '.join(map(type_name, arguments))}]"
    if kind is Ellipsis:
        return "..."
    return "None" if kind is type(None) else getattr(kind, "__name__", str(kind))
