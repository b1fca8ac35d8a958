"""One model, one training loop, and recipes as data."""
