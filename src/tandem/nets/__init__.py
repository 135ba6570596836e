"""Equinox networks. Every one takes any leading axes, so none needs `vmap`.

The names here are the public ones, for building your own algorithm.
"""

from tandem.nets.heads import CategoricalHead, Critics, GaussianHead, ProductHead
from tandem.nets.layers import MLP, split
from tandem.nets.memory import unroll
from tandem.nets.torso import Torso

__all__ = ["MLP", "CategoricalHead", "Critics", "GaussianHead", "ProductHead", "Torso", "split", "unroll"]
