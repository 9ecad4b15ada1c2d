"""Aligned text tables for the terminal."""

from collections.abc import Sequence


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Columns padded to one width. Those that hold only figures are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    columns = []
    for column in zip(*cells, strict=True):
        figures = rows and all(cell[:1].isdigit() or cell in ("", "-") for cell in column[1:])
        width = max(map(len, column))
        columns.append([cell.rjust(width) if figures else cell.ljust(width) for cell in column])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
