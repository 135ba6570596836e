"""Random keys that cost nothing to derive."""

import jax.numpy as jnp

from tandem.types import Array, Key


def offset_key(key: Key, stream: Array | int, count: Array | int) -> Key:
    """The raw key for use number `count` of a `stream`.

    Threefry is a block cipher, so any two keys give independent numbers, even neighbours (Salmon et al.
    2011, Parallel Random Numbers: As Easy as 1, 2, 3). `jax.random.fold_in` would compile a loop each time.
    """
    return key + jnp.stack([jnp.asarray(stream, jnp.uint32), jnp.asarray(count, jnp.uint32)])
