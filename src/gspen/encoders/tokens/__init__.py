"""Encoders from tokens to scores. `contract` says what each provides."""
