"""The migration from format 1, the format of release 0.1. No other code knows that format.

`files` turns a model file into a tree of format 2. `pickles` first describes a pickled estimator as
its model file would have, and `old_modules` lets pickle find the classes that it names.

`import gspen` runs this file, so it imports nothing.
"""
