"""Plain aligned tables, which stay readable in a pipe or a CI log."""

from collections.abc import Collection, Sequence

from ops_project.cli.output import say


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], *, right: Collection[int] = ()
) -> None:
    """`right` holds the indexes of the columns to align on the right."""
    lines = [list(headings), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.rjust(widths[index]) if index in right else cell.ljust(widths[index])
            for index, cell in enumerate(line)
        )
        say(f"  {'  '.join(cells)}".rstrip())
