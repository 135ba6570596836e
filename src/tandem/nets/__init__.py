"""Equinox networks. Every one takes any leading axes, so none needs `vmap`."""
