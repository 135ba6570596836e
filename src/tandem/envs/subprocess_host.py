"""What runs in each of the processes of `subprocesses.py`."""

from __future__ import annotations

from collections.abc import Mapping

from tandem.envs.factory import EnvFactory
from tandem.envs.protocol import Simulator
from tandem.envs.shipping import Shipment
from tandem.envs.simulators import LocalSimulators, Moved
from tandem.spaces.description import EnvSpaces
from tandem.types import Tree


class Host:
    def __init__(self) -> None:
        self._members: list[Simulator] = []

    def open(self, env: Shipment, indices: list[int]) -> EnvSpaces | None:
        """Make copies with these values of `env_index`. None if the environment is batched or compiled."""
        factory = EnvFactory(*env.open())
        for index in indices:
            opened = factory.open(index)
            if not isinstance(opened, Simulator):
                opened.close()
                return None
            self._members.append(opened)
        return self._members[0].spaces

    def start(self, env: Shipment, indices: list[int], interface: Shipment, calls: list[Shipment]) -> None:
        self.open(env, indices)
        self._simulators = LocalSimulators(self._members, interface.open()())
        for call in calls:
            self._simulators.call(call.open())

    def move(
        self, actions: Mapping[int, Tree], seeds: Mapping[int, int], forgiving: bool
    ) -> dict[int, Moved]:
        return self._simulators.move(actions, seeds, forgiving)

    def call(self, call: Shipment) -> Shipment:
        return Shipment.of(self._simulators.call(call.open()), registry=False)

    def close(self) -> None:
        for simulator in self._members:
            simulator.close()
