"""Convolutional encoders, for pictures and for small grids."""

from __future__ import annotations

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp

from tandem.errors import UsageError
from tandem.nets.layers import LayerNorm, Linear, split, uniform_weights
from tandem.ops.xla import product
from tandem.settings.common import Settings
from tandem.spaces.images import SMALLEST_PICTURE
from tandem.types import Array, Key, on_cpu


class ImageEncoder(eqx.Module):
    """Strided convolutions down to at most 6 × 6, then a bounded projection.

    The projection is that of Yarats et al. 2021, Improving Sample Efficiency in Model-Free RL from Images.
    """

    patches: Linear
    kernels: list[jax.Array]
    biases: list[Array]
    projection: Linear
    norm: LayerNorm

    def __init__(self, shape: tuple[int, ...], size: int, key: Key) -> None:
        height, width = math.ceil(shape[0] / 4), math.ceil(shape[1] / 4)
        channels = 16
        patch_key, projection_key, key = split(key, 3)
        self.patches = Linear(16 * shape[2], channels, patch_key, gain=math.sqrt(6))
        self.kernels, self.biases = [], []
        while max(height, width) > 6:
            kernel_key, key = split(key)
            kernel = uniform_weights(kernel_key, (3, 3, channels, 32), 9 * channels, gain=math.sqrt(6))
            self.kernels.append(jax.device_put(kernel))
            self.biases.append(jnp.zeros(32))
            height, width = math.ceil(height / 2), math.ceil(width / 2)
            channels = 32
        self.projection = Linear(height * width * channels, size, projection_key)
        self.norm = LayerNorm(size)

    def __call__(self, image: Array) -> Array:
        x = jnp.reshape(image, (-1, *image.shape[-3:]))
        rows, columns = (math.ceil(size / 4) for size in x.shape[1:3])
        x = jax.nn.relu(self.patches(_cells(x, 4, rows, columns)))  # a 4 × 4 convolution with stride 4
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            margins = [(size % 2, 1) for size in x.shape[1:3]]  # so that each side halves, rounded up
            x = jax.nn.relu(_convolve(jnp.pad(x, ((0, 0), *margins, (0, 0))), kernel, 2) + bias)
        features = jnp.tanh(self.norm(self.projection(x.reshape(-1, math.prod(x.shape[1:])))))
        return features.reshape(*image.shape[:-3], features.shape[-1])


class GridEncoder(eqx.Module):
    """One 3 × 3 convolution with no stride (Young and Tian 2019, MinAtar), then a bounded projection."""

    patches: Linear
    projection: Linear
    norm: LayerNorm

    def __init__(self, shape: tuple[int, ...], size: int, key: Key) -> None:
        height, width, channels = shape
        patch_key, projection_key = split(key)
        self.patches = Linear(9 * channels, 16, patch_key, gain=math.sqrt(6))
        self.projection = Linear((height - 2) * (width - 2) * 16, size, projection_key)
        self.norm = LayerNorm(size)

    def __call__(self, grid: Array) -> Array:
        height, width = grid.shape[-3] - 2, grid.shape[-2] - 2
        shifted = [grid[..., i : i + height, j : j + width, :] for i in range(3) for j in range(3)]
        x = jax.nn.relu(self.patches(*shifted))
        return jnp.tanh(self.norm(self.projection(x.reshape(*grid.shape[:-3], height * width * 16))))


class LayeredEncoder(eqx.Module):
    """Convolutions of given sizes with no padding, then a dense layer, all with ReLU (Mnih et al. 2015)."""

    kernels: list[jax.Array]
    biases: list[Array]
    projection: Linear
    strides: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, shape: tuple[int, ...], layers: Sequence[tuple[int, int, int]], size: int, key: Key
    ) -> None:
        height, width, inputs = shape
        projection_key, *keys = split(key, 1 + len(layers))
        self.kernels, self.biases = [], []
        for (channels, side, stride), kernel_key in zip(layers, keys, strict=True):
            if side > min(height, width):
                raise UsageError(
                    f"'convolutions' has a kernel of {side}, but an image of {shape[0]} x {shape[1]} is only "
                    f"{height} x {width} by that layer. Use smaller kernels or strides."
                )
            kernel = uniform_weights(
                kernel_key, (side, side, inputs, channels), side**2 * inputs, math.sqrt(6)
            )
            self.kernels.append(jax.device_put(kernel))
            self.biases.append(jnp.zeros(channels))
            height, width = (height - side) // stride + 1, (width - side) // stride + 1
            inputs = channels
        self.strides = tuple(stride for _, _, stride in layers)
        self.projection = Linear(height * width * inputs, size, projection_key, gain=math.sqrt(6))

    def __call__(self, image: Array) -> Array:
        x = jnp.reshape(image, (-1, *image.shape[-3:]))
        for kernel, bias, stride in zip(self.kernels, self.biases, self.strides, strict=True):
            x = jax.nn.relu(_convolve(x, kernel, stride) + bias)
        features = jax.nn.relu(self.projection(x.reshape(-1, math.prod(x.shape[1:]))))
        return features.reshape(*image.shape[:-3], features.shape[-1])


def _convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """With no padding. Within a loop, XLA's own convolution has a much slower gradient on a CPU."""
    if on_cpu():
        return _convolve_by_product(x, kernel, stride)
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout)


def _convolve_by_product(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Each square of `stride` pixels becomes one cell, which leaves a small kernel with a stride of 1."""
    side = len(kernel)
    reach = math.ceil(side / stride)
    rows, columns = ((size - side) // stride + 1 for size in x.shape[1:3])
    grid = _cells(x, stride, rows + reach - 1, columns + reach - 1)
    shifted = [grid[:, i : i + rows, j : j + columns] for i in range(reach) for j in range(reach)]
    weights = _cells(kernel.transpose(3, 0, 1, 2), stride, reach, reach).reshape(kernel.shape[3], -1).T
    return jnp.asarray(product(jnp.concatenate(shifted, -1), weights))


def _cells(images: jax.Array, side: int, rows: int, columns: int) -> jax.Array:
    """From [N, height, width, C], cropped or padded to fit, to [N, rows, columns, side² × C]."""
    images = images[:, : rows * side, : columns * side]
    lacking = rows * side - images.shape[1], columns * side - images.shape[2]
    if any(lacking):
        images = jnp.pad(images, ((0, 0), (0, lacking[0]), (0, lacking[1]), (0, 0)))
    depth = side * images.shape[3]
    split_up = images.reshape(-1, rows, side, columns, depth)
    return split_up.swapaxes(2, 3).reshape(-1, rows, columns, side * depth)


ConvolutionalEncoder = ImageEncoder | GridEncoder | LayeredEncoder


def encoder_for(shape: tuple[int, ...], settings: Settings, key: Key) -> ConvolutionalEncoder:
    """For images of [height, width, channels]."""
    if settings.convolutions:
        return LayeredEncoder(shape, settings.convolutions, settings.image_features, key)
    is_grid = settings.images == "auto" and 3 <= min(shape[:2]) < SMALLEST_PICTURE
    return (GridEncoder if is_grid else ImageEncoder)(shape, settings.image_features, key)
