"""Pure array maths that knows no network. The names here are the public ones."""

from tandem.ops.distributions import ByTeam, Categorical, Distribution, EpsilonGreedy, Gaussian, TanhGaussian
from tandem.ops.product import Product

__all__ = ["ByTeam", "Categorical", "Distribution", "EpsilonGreedy", "Gaussian", "Product", "TanhGaussian"]
