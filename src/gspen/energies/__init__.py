"""Built-in energies. Each makes its parameters when constructed, and starts as a no-op."""

from gspen.energies.dense import MLP, Quadratic
from gspen.energies.sequences import Convolutional, Pooled

__all__ = ["MLP", "Convolutional", "Pooled", "Quadratic"]
