"""One self-contained page on what a model has learned, and how it does on some data."""
