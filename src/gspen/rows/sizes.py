"""What keeps the memory of label sets linear in the labels, and refuses what cannot be."""

from collections.abc import Iterable

from gspen.errors import InputError
from gspen.limits import MAX_LABEL_CELLS, MAX_LABELS, MAX_PAIRED_LABELS
from gspen.training.recipes import Stage

_CELLS_PER_BATCH = 1 << 18  # rows × labels. Inference takes hundreds of bytes for each.


def check_size(name: str, num_rows: int, num_labels: int) -> None:
    """Refuse labels past the limits. They are held densely, however they were given."""
    if num_labels > MAX_LABELS:
        raise InputError(
            f"{name} has {num_labels:,} labels; the limit is {MAX_LABELS:,}, so leave out the "
            "rarest"
        )
    if num_rows * num_labels > MAX_LABEL_CELLS:
        raise InputError(
            f"{name} has {num_rows:,} rows, for {num_labels:,} labels; the limit on rows × labels "
            f"is {MAX_LABEL_CELLS:,}, so give at most {MAX_LABEL_CELLS // num_labels:,} rows"
        )


def check_pairs(stages: Iterable[Stage], is_complete: bool, num_labels: int) -> None:
    """Refuse, for many labels, a part that has parameters for every pair of them."""
    if num_labels <= MAX_PAIRED_LABELS:
        return
    for stage in stages:
        if stage.part == "edges" and is_complete:
            part = "complete graph"
        elif stage.network == "quadratic":
            part = "quadratic energy"
        else:
            continue
        raise InputError(
            f"the recipe's {part} joins every pair of labels, so its limit is "
            f"{MAX_PAIRED_LABELS:,} labels, and there are {num_labels:,}; use the default recipe"
        )


def batch_size(wanted: int, num_labels: int) -> int:
    """Return how many rows to run inference on at once: `wanted`, or fewer if labels are many."""
    return max(1, min(wanted, _CELLS_PER_BATCH // num_labels))
