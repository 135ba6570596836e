"""Where the copies of a Python environment live: the protocol, and those that are in this process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from tandem.envs.calls import Call
from tandem.envs.protocol import Simulator
from tandem.errors import UsageError, naming
from tandem.process.watchdog import GRACE_SECONDS, Watch, unwatched
from tandem.spaces.spec import Interface
from tandem.types import Episode, RawStep, Tree


class Moved(NamedTuple):
    """What one copy's reset or decision gave."""

    step: RawStep
    steps: int  # environment steps taken
    episode: Episode | None  # if it has just ended


class Simulators(Protocol):
    count: int
    restarts: int

    def move(
        self, actions: Mapping[int, Tree], seeds: Mapping[int, int], forgiving: bool = False
    ) -> dict[int, Moved]:
        """Step the copies that have an action, and reset those that have a seed.

        A copy is left out of the result if its episode was lost in a restart or, when `forgiving`, if its
        step raised. Only a reset brings it back.
        """

    def call(self, call: Call) -> list[object]:
        """Call a method of every copy, and return the results."""

    def close(self) -> None: ...


class LocalSimulators:
    """Stepped one after another. `watch` puts a time limit on each call to one."""

    restarts = 0

    def __init__(self, members: Sequence[Simulator], interface: Interface, watch: Watch = unwatched) -> None:
        self.members, self.count, self._watch = members, len(members), watch
        self._step = [watch(simulator.step, 0) for simulator in members]
        self._reset = [watch(simulator.reset, 0) for simulator in members]
        for simulator in members:
            simulator.connect(interface)

    def move(
        self, actions: Mapping[int, Tree], seeds: Mapping[int, int], forgiving: bool = False
    ) -> dict[int, Moved]:
        moved = {}
        for index, simulator in enumerate(self.members):
            if index in actions:
                before = simulator.length
                try:
                    step = self._step[index](actions[index])
                except Exception as error:
                    if forgiving:
                        continue
                    if isinstance(error, UsageError):
                        error.args = (f"At step {simulator.length} of an episode: {error}",)
                    raise
                episode = None if step.alive else simulator.episode()
                moved[index] = Moved(step, simulator.length - before, episode)
            elif index in seeds:
                with naming("At an episode's start"):
                    step = self._reset[index](seeds[index])
                # Opponents may have moved first, and may even have ended the game.
                moved[index] = Moved(step, simulator.length, None if step.alive else simulator.episode())
        return moved

    def call(self, call: Call) -> list[object]:
        return [self._watch(simulator.call, GRACE_SECONDS)(call) for simulator in self.members]

    def close(self) -> None:
        for simulator in self.members:
            self._watch(simulator.close, 0)()
