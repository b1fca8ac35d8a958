"""Several categorical targets: a row has one class of each."""
