"""Graph Structured Prediction Energy Networks."""

__version__ = "0.1.0"
