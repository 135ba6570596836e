"""The header of a policy in C: its function, its arrays' sizes, and the place of each input and output."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from tandem.inference.deployed import DeployedTeam
from tandem.spaces.action_layout import ContinuousLeaf
from tandem.spaces.action_masks import CombinationMasks
from tandem.spaces.observations import rounded
from tandem.types import Array

ORIGIN = "Written by Tandem."

_Place = tuple[str, int, str]  # a name, how many entries it has, and a remark


def function_name(stem: str) -> str:
    return f"{re.sub('[.-]', '_', stem)}_act"


def signature(stem: str) -> str:
    parameters = "const float *observation, const unsigned char *mask, float *state, float *action"
    return f"void {function_name(stem)}({parameters})"


def observation_parts(team: DeployedTeam) -> dict[str, Array]:
    """Zeros for each input of one agent that lies in `observation`, in their order there."""
    reward = {"reward": np.zeros(team.reward_parts, np.float32)} if team.reads_reward else {}
    preference = {"preference": np.zeros(len(team.traded_off), np.float32)} if team.traded_off else {}
    observed = sorted(rounded(team.codec.visible.blank()).items(), key=lambda item: _in_order(item[0]))
    return dict(observed) | reward | preference


def _in_order(name: str) -> list[tuple[int, str]]:
    """A Tuple's tenth entry follows its ninth."""
    return [(len(part) if part.isdigit() else 0, part) for part in name.split(".")]


def sizes_of(team: DeployedTeam) -> dict[str, int]:
    """Of each argument, for one agent."""
    actions = team.codec.actions
    return {
        "observation": sum(part.size for part in observation_parts(team).values()),
        "mask": actions.masks.size if team.codec.masked else 0,
        "state": team.state_size,
        "action": sum(part.size for part in actions.layout.parts),
    }


def header(team: DeployedTeam, stem: str, action_repeat: int, stack: int) -> str:
    """`stack` is the bytes that the function's arrays take."""
    prefix = function_name(stem).removesuffix("act").upper()
    sizes, agents = sizes_of(team), len(team.agents) or 1
    lines = [f"/* {ORIGIN} */", f"#ifndef {prefix}H", f"#define {prefix}H", "", "/* The arrays' lengths. */"]
    lines += [f"#define {prefix}{name.upper()}_SIZE {agents * size}" for name, size in sizes.items()]
    lines += [
        "",
        "/* Hold each action for this many steps. */",
        f"#define {prefix}ACTION_REPEAT {action_repeat}",
    ]
    sections = {
        "IN": ("Places in `observation`.", _inputs(team)),
        "LEGAL": ("Places in `mask`, where an entry that is not 0 allows a value.", _flags(team)),
        "OUT": ("Places in `action`.", _outputs(team)),
    }
    if team.agents:
        lines += ["", f"#define {prefix}AGENTS {agents}"]
        title = (
            "Each array has an equal part for each agent, in this order. Places count from a part's start."
        )
        sections = {"AGENT": (title, [(agent, 1, "") for agent in team.agents])} | sections
    for word, (title, places) in sections.items():
        if places:
            lines += ["", f"/* {title} */", *_macros(f"{prefix}{word}", places)]
    lines += [
        *("", "#ifdef __cplusplus", 'extern "C" {', "#endif", ""),
        "/* One decision, in the environment's own units.",
        " * `state` is zeros as an episode starts, and is updated. An array of length 0 may be NULL.",
        " * If an input is not finite, or `mask` allows nothing, `action` is NaN and `state` is unchanged.",
        f" * Its arrays take {stack} bytes of stack. Compile it without -ffast-math. */",
        f"{signature(stem)};",
        *("", "#ifdef __cplusplus", "}", "#endif", "", "#endif", ""),
    ]
    return "\n".join(lines)


def _inputs(team: DeployedTeam) -> list[_Place]:
    logs = team.codec.spaces.logs
    places: list[_Place] = []
    for name, blank in observation_parts(team).items():
        if name == "observation" and logs and logs.observations:
            places += [(column, 1, "") for column in logs.observations]
        elif name == "preference":
            places += [
                (f"preference.{objective}", 1, "0 or more; not all 0") for objective in team.traded_off
            ]
        else:
            remark = "the previous one, or 0" if name == "reward" else _shape(blank.shape)
            places.append((name, blank.size, remark))
    return places


def _flags(team: DeployedTeam) -> list[_Place]:
    masks = team.codec.actions.masks
    joint = isinstance(masks, CombinationMasks) and len(masks.layout.counts) > 1
    remark = "combinations, the last entry changing fastest" if joint else "values, from the lowest"
    places = [
        (name, count, f"{count} {remark}") for name, count in zip(masks.names, masks.counts, strict=True)
    ]
    return places if team.codec.masked else []


def _outputs(team: DeployedTeam) -> list[_Place]:
    logs, layout = team.codec.spaces.logs, team.codec.actions.layout
    names, ranges = [], []
    for part in layout.parts:
        names += [f"{part.leaf.name}{list(index) or ''}" for index in np.ndindex(*part.space.shape)]
        if isinstance(part, ContinuousLeaf):
            ranges += [
                f"from {low:g} to {high:g}" for low, high in zip(part.low.flat, part.high.flat, strict=True)
            ]
        else:
            bounds = zip(part.start, part.start + part.counts - 1, strict=True)
            ranges += [f"a whole number from {low} to {high}" for low, high in bounds]
    if logs and logs.actions and not isinstance(next(iter(layout.leaves[0].path), 0), str):
        names = list(logs.actions)
    return [(name, 1, remark) for name, remark in zip(names, ranges, strict=True)]


def _shape(shape: tuple[int, ...]) -> str:
    return f"{' x '.join(map(str, shape))} number(s)" if shape else ""


def _macros(prefix: str, places: Sequence[_Place]) -> Iterator[str]:
    start, taken = 0, set()
    for name, size, remark in places:
        letters = unicodedata.normalize("NFKD", re.sub(r"^(observation|action)[.\[]", "", name))
        words = re.findall("[A-Z0-9]+", letters.upper().encode("ascii", "ignore").decode())
        macro = "_".join([prefix, *(words or [str(start)])])
        while macro in taken:
            macro += f"_{start}"
        taken.add(macro)
        yield f"#define {macro} {start} /* {_quoted(name)}{remark and ', '}{remark} */"
        start += size


def _quoted(name: str) -> str:
    """As a JSON string in which nothing ends a comment, starts one or is a trigraph."""
    text = "".join(json.dumps(letter, ensure_ascii=not letter.isprintable())[1:-1] for letter in name)
    return '"' + re.sub(r"(?<=/)\*|\*(?=/)|(?<=\?)\?", lambda found: f"\\u{ord(found[0]):04x}", text) + '"'
