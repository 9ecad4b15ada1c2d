"""The memory that the load or store of a cooperative matrix covers."""

from typing import NamedTuple

from hostrt.spirv.accesses import Access
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Op
from hostrt.spirv.guards.rewriter import Rewriter


class Footprint(NamedTuple):
    """Values: how many rows or columns it has in memory, the bytes of each, and the bytes between their starts."""

    lines: int
    line_bytes: int
    pitch: int

    def reach(self, code: Function) -> int:
        """The bytes from its first element to the end of its last."""
        last_line = code.saturating_multiply(self.pitch, code.compute(Op.I_SUB, self.lines, code.number(1)))
        return code.saturating_add(last_line, self.line_bytes)


def footprint(rewriter: Rewriter, code: Function, access: Access, operands: list[int], item_bytes: int) -> Footprint:
    """Its stride counts the items that its pointer points to."""
    definitions, types = rewriter.module.definitions, rewriter.types
    layout, *stride = operands if access.result_type else operands[1:]
    _, component, _, rows, columns, _ = definitions[access.result_type or types[operands[0]]].words
    by_rows = code.test(Op.I_EQUAL, layout, code.number(0))
    rows, columns = (code.as_word(each, types[each]) for each in (rows, columns))
    line_bytes = code.scaled(code.select(by_rows, columns, rows), definitions[component].words[1] // 8)
    pitch = line_bytes
    if stride:
        pitch = code.saturating_multiply(code.as_word(stride[0], types[stride[0]]), code.number(item_bytes))
    return Footprint(code.select(by_rows, rows, columns), line_bytes, pitch)
