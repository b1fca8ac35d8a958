"""Stacked generalisation (Wolpert 1992): base models, trained out of fold, and their blend.

`fit_stack` goes from features and labels to a `Stack`, and to each row's out-of-fold scores. A
structured model is then trained on those scores, which are as wrong as a new row's will be.
"""
