"""Plain-text tables, which read the same on a terminal, in a log and in Markdown."""

import io
import sys
from collections.abc import Sequence


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, left: int = 1) -> str:
    """Return a Markdown table. The first `left` columns are aligned left, and the rest right."""
    # Slow to import, and prediction needs none.
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # A `Text` is printed as it is, where a string would be read as rich's markup.
    layout = Table(box=box.MARKDOWN)
    for column, heading in enumerate(headings):
        layout.add_column(Text(heading), justify="left" if column < left else "right")
    for row in rows:
        layout.add_row(*map(Text, row))

    output = io.StringIO()
    console = Console(
        file=output,
        width=sys.maxsize,  # No cell is wrapped or cut.
        force_terminal=False,
        force_jupyter=False,
        legacy_windows=False,
        color_system=None,
    )
    console.print(layout)
    return output.getvalue().strip()
