"""Which arrays of an observation are pictures or grids, and where their channels are."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from gymnasium import Space, spaces

from tandem.settings.common import Settings
from tandem.spaces.description import MASK_KEY
from tandem.spaces.nesting import leaves
from tandem.types import Array

SMALLEST_PICTURE = 16  # a smaller image is a grid, in which every cell matters
_SMALLEST_GRID = 5
_LONGEST_GRID = 3  # times its width: a longer array is more likely a table of unlike columns


class ImageAxes(NamedTuple):
    """How an array of [height, width], with channels first or last and perhaps frames before, is laid out."""

    shape: tuple[int, ...]

    @property
    def channels_first(self) -> bool:
        return len(self.shape) >= 3 and self.shape[-3] < min(self.shape[-2:])

    @property
    def sides(self) -> tuple[int, ...]:
        return self.shape[-2:] if self.channels_first or len(self.shape) == 2 else self.shape[-3:-1]

    @property
    def channels_last_shape(self) -> tuple[int, ...]:
        return (*self.sides, math.prod(self.shape) // math.prod(self.sides))

    def to_channels_last(self, image: Array) -> Array:
        """[..., *shape] to [..., height, width, channels], where frames count as more channels."""
        count = image.ndim - len(self.shape)
        first_side = image.ndim - (2 if self.channels_first or len(self.shape) == 2 else 3)
        sides = [first_side, first_side + 1]
        channels = [axis for axis in range(count, image.ndim) if axis not in sides]
        moved = image.transpose(*range(count), *sides, *channels)
        return moved.reshape(*image.shape[:count], *self.channels_last_shape)


def is_image(space: spaces.Box, images: str) -> bool:
    """Whether a Box gets convolutions, under the setting `images`."""
    if images == "none":
        return False
    if _is_large(space):
        return True
    if images == "large" or len(space.shape) not in (3, 4):
        return False
    short, long = sorted(ImageAxes(space.shape).sides)
    return short >= SMALLEST_PICTURE or (short >= _SMALLEST_GRID and long <= _LONGEST_GRID * short)


def image_sides(observation: Space[object], settings: Settings) -> list[tuple[int, ...]]:
    """For each array that the policy sees: its height and width if it is an image, and otherwise ()."""
    hidden = {(key,) for key in (*settings.critic_only, MASK_KEY)}
    arrays = [leaf.space for leaf in leaves(observation, "") if leaf.path[:1] not in hidden]
    return [
        ImageAxes(space.shape).sides
        if isinstance(space, spaces.Box) and is_image(space, settings.images)
        else ()
        for space in arrays
    ]


def _is_large(space: spaces.Box) -> bool:
    pictorial = len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == np.uint8)
    return pictorial and min(sorted(space.shape)[-2:]) >= SMALLEST_PICTURE and space.is_bounded()
