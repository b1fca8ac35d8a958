"""Encoders, which turn each kind of X into what a network reads.

`text.TextEncoder` and `tokens.base.TokenEncoder` say what it takes to add one.
"""
