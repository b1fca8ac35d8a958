"""Limits far above real use. Past them, input is refused before memory is taken for it."""

MAX_NODES = 50_000_000
MAX_EDGES = 50_000_000  # A complete graph of 10,000 nodes has just fewer.
MAX_TABLE_ENTRIES = 1 << 32  # examples × edges × states², which is 16 GiB of float32
MAX_ELIMINATION_TABLE = 1 << 24  # states^(width + 1), in the exact oracle's largest table
MAX_ELIMINATION_ENTRIES = 1 << 28  # In all its tables for one example; at most 1 GiB is kept.
MAX_PAIR_COUNTS = 1 << 28  # labels × states², when one label is compared with all
MAX_COMPARED_LABELS = 1 << 32  # examples × labels, which are then held densely

MAX_LABELS = 100_000
MAX_LABEL_CELLS = 1_000_000_000  # rows × labels, of y and of one call's predictions
MAX_PAIRED_LABELS = 1000  # Of a recipe that has parameters of its own for every pair of labels.
MAX_CLASSES = 2048  # Of one categorical target.
MAX_CLASS_PAIRS = 1 << 26  # targets or edges × classes², in the padded tables of their model

MAX_SAVED_STAGES = 1000
MAX_SAVED_STEPS = 1_000_000  # Of a model file's solver, if it cannot stop early.
MAX_SAVED_NEIGHBOURS = 1 << 20  # A model of release 0.1 remembers at most 10,000 rows.
