"""Networks from an example's input to its scores."""
