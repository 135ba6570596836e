"""One episode's observations and actions over time."""

from __future__ import annotations

import collections
import operator
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import jax
import numpy as np
from matplotlib.lines import Line2D

from tandem.envs.protocol import BatchedEnv, BatchStep
from tandem.report import figures
from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import Logs
from tandem.spaces.observations import rejoined
from tandem.spaces.spec import Interface
from tandem.storage.files import write_whole
from tandem.types import Array, RawStep

_MOST_PANELS = 12  # of observations, and of actions
_DASHES: tuple[Literal["-", "--"], ...] = "-", "--"
_LARGEST_ARRAY = 256  # a larger one is an image, whose pixels show nothing one by one

Series = dict[str, list[tuple[int, float]]]  # each value with its step


class Trace:
    """Follows the first copy through its first episode. `logs` may name the entries of a vector."""

    def __init__(self, interface: Interface, logs: Logs | None) -> None:
        self._codec, self._repeat = interface.codec, interface.settings.action_repeat
        self._logs, self._time, self._ended = logs or Logs((), ()), 0, False
        self.observations: Series = collections.defaultdict(list)
        self.actions: Series = collections.defaultdict(list)

    def watch(self, envs: BatchedEnv, result: BatchStep) -> None:
        if self._ended or not result.written[0]:
            return
        step = jax.tree.map(operator.itemgetter(0), result.step)
        for prefix, codec, own in self._agents(step):
            hidden = own.state if codec.hidden else None
            for key, array in rejoined({**own.observation, **(hidden or {})}).items():
                for name, value in _entries(key, array, self._logs.observations):
                    self.observations[prefix + name].append((self._time, value))
            raw = codec.to_env(own.action)
            for leaf in () if own.first else codec.actions.layout.leaves:
                for name, value in _entries(leaf.name, leaf.of(raw), self._logs.actions):
                    self.actions[prefix + name].append((self._time - self._repeat, value))
        self._time, self._ended = self._time + self._repeat, not step.alive

    def _agents(self, step: RawStep) -> Iterator[tuple[str, AgentCodec, RawStep]]:
        if isinstance(self._codec, AgentCodec):
            yield "", self._codec, step
            return
        for team, agents in self._codec.members.items():
            whole = step.observation.teams[team]._replace(action=step.action[team])
            for index in np.flatnonzero(step.observation.present[team]):
                yield (
                    f"{agents[index]}: ",
                    self._codec.teams[team],
                    jax.tree.map(operator.itemgetter(index), whole),
                )


def _entries(name: str, array: Array, columns: Sequence[str]) -> Iterator[tuple[str, float]]:
    key = name.partition(".")[2]
    if array.size > _LARGEST_ARRAY:
        return
    for place, index in enumerate(np.ndindex(*array.shape)):
        plain = (key or name) + (str(list(index)) if array.size > 1 else "")
        yield columns[place] if not key and len(columns) == array.size else plain, float(array[index])


def write_episode(traces: Mapping[str, Trace], title: str, path: Path) -> None:
    """A panel for each entry, with a line for each trace."""
    colours, dashes = figures.colours(traces), dict(zip(traces, _DASHES, strict=False))
    names = {
        kind: list(dict.fromkeys(name for trace in traces.values() for name in getattr(trace, kind)))
        for kind in ("observations", "actions")
    }
    shown = [(kind, name) for kind in names for name in names[kind][:_MOST_PANELS]]
    with figures.style():
        figure, axes = figures.panels(len(shown), 1 + (len(shown) - 1) // 8, (6.5, 1.6))
        for ax, (kind, name) in zip(axes, shown, strict=True):
            for label, trace in traces.items():
                points = np.reshape(getattr(trace, kind).get(name, []), (-1, 2))
                held = "steps-post" if kind == "actions" else "default"
                ax.plot(
                    *points.T, color=colours[label], drawstyle=held, linewidth=1.2, linestyle=dashes[label]
                )
            ax.set_ylabel(textwrap.fill(name, 18), fontweight="bold" if kind == "actions" else "normal")
            if ax is not axes[0]:
                ax.sharex(axes[0])
        axes[-1].set_xlabel("environment steps")
        figure.suptitle(textwrap.fill(title, 70), fontsize=11)
        more = sum(map(len, names.values())) - len(shown)
        entries = {
            label: Line2D([], [], color=colour, linewidth=2, linestyle=dashes[label])
            for label, colour in colours.items()
        }
        figures.add_legend(
            figure, entries, "Actions are in bold" + (f"; {more} more entries are left out" if more else "")
        )
    write_whole(path, figures.rendered(figure, path.suffix[1:].lower()))
