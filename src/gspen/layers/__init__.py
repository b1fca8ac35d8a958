"""Torch modules that put structure on top of a network's scores."""
