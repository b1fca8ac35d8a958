"""Recipes, the model that grows by their stages, and the training loop. It knows no task."""
