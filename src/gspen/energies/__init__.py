"""Built-in energies. Each makes its parameters when constructed, and starts as a no-op."""

from gspen.energies.dense import MLP, Quadratic

__all__ = ["MLP", "Quadratic"]
