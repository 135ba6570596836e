"""Shape checks, since [B] against [B, 1] broadcasts silently to [B, B]."""

from tandem.types import Array


def check_shapes(**arrays: tuple[Array, str]) -> None:
    """Check arrays against axis names, e.g. `q=(q, "B N"), reward=(reward, "B")`."""
    sizes: dict[str, int] = {}
    for name, (array, pattern) in arrays.items():
        axes = pattern.split()
        if len(axes) != array.ndim or any(
            sizes.setdefault(a, n) != n for a, n in zip(axes, array.shape, strict=True)
        ):
            raise ValueError(f"'{name}' should be [{', '.join(axes)}] with {sizes}, but is {array.shape}.")
