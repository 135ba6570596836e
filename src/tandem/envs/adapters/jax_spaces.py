"""The space classes of gymnax and JaxMARL, which are alike, as Gymnasium's."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tandem.spaces.kinds import unsupported


def gymnasium_space(space: Any) -> Space[object]:
    if isinstance(space, Space):
        return space
    kinds = [kind.__name__ for kind in type(space).__mro__]
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    if "Box" in kinds:
        shape = tuple(int(size) for size in np.atleast_1d(space.shape))
        dtype = np.uint8 if space.dtype == np.uint8 else np.float32
        low, high = (np.broadcast_to(np.asarray(bound, dtype), shape) for bound in (space.low, space.high))
        return spaces.Box(low, high, shape, dtype)
    if "Dict" in kinds:
        return spaces.Dict({key: gymnasium_space(part) for key, part in space.spaces.items()})
    if "Tuple" in kinds:
        return spaces.Tuple([gymnasium_space(part) for part in space.spaces])
    raise unsupported(space, "observations or actions")
