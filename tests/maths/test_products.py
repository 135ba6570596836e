"""The forms in which a CPU takes a product's derivatives give those of the plain product."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tandem
from tandem.learn.compilation import Compiled, _widest_layer
from tandem.ops.xla import _for_this_processor, product
from tandem.settings.common import Settings

pytestmark = pytest.mark.usefixtures("in_float32")


# Few outputs; a sum in parts; a prime batch, which has none; and a wide layer.
@pytest.mark.parametrize("sizes", [(96, 40, 3), (256, 64, 64), (131, 48, 64), (128, 70, 96)])
def test_derivatives_of_every_kind(sizes):
    batch, inputs, outputs = sizes
    random = np.random.default_rng(0)
    rows, weights = (
        random.normal(0, 0.2, shape).astype(np.float32) for shape in ((batch, inputs), (2, inputs, outputs))
    )

    def derivatives(multiply, rows, weights):
        slopes = jax.grad(lambda rows, weight: jnp.sin(multiply(rows, weight)).sum(), (0, 1))
        return (
            jax.jvp(multiply, (rows, weights[0]), (rows[::-1], weights[1]))[1],
            jax.vmap(slopes, (None, 0))(rows, weights),
            jax.grad(lambda weight: sum(jnp.sum(slope**2) for slope in slopes(rows, weight)))(weights[0]),
        )

    found, wanted = (jax.jit(derivatives, static_argnums=0)(f, rows, weights) for f in (product, jnp.matmul))
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert a.shape == b.shape and np.linalg.norm(a - b) < 1e-5 * np.linalg.norm(b)


@pytest.mark.parametrize(
    ("wider", "on_eigen"),
    [
        ({}, False),
        ({"hidden": (32, 128)}, True),
        ({"critic_hidden": (256,)}, True),
        ({"hidden": (), "image_features": 512}, True),
    ],
)
def test_only_wide_networks_use_eigen_on_avx2(monkeypatch, wider, on_eigen):
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": ["AVX2"]}})
    monkeypatch.setattr("tandem.learn.compilation.options_for_updates", _for_this_processor)
    compiled = Compiled(lambda: 0, tandem.PPO(**{"hidden": (64, 64)} | wider), updates=True)
    assert compiled.xla_options == ({"xla_cpu_experimental_ynn_fusion_type": ""} if on_eigen else {})


def test_a_user_s_own_critic_hidden_may_be_one_number():
    class Own(Settings):
        critic_hidden: int = 256

    assert _widest_layer(Own()) == 256
