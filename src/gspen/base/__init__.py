"""What every task has: parameters, a fitted pipeline, an estimator around it, and commands."""
