"""Tables: buffers whose elements hold pointers that a kernel follows.

The caller gives a table's elements, with a Tensor for each pointer. Those become ordinary scalars and pointers in a
block of their own, which the host packs as it does a constant buffer, and which is that buffer's memory.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError, type_name
from hostrt.integers import round_up
from hostrt.registry.kernel import POINTER, Block, Buffer, Kernel, Scalar
from hostrt.registry.layout import MATRIX, STRUCT, Layout
from hostrt.runtime.binding.names import MAX_NESTING, flattened
from hostrt.runtime.plan import Builder, Role


def with_tables(kernel: Kernel, arguments: Mapping[str, Any]) -> tuple[Kernel, Mapping[str, Any]]:
    """For flattened arguments. Also gives those, with each table taken apart."""
    tables = _Tables(kernel, arguments)
    buffers, scalars, blocks = tuple(tables.buffers), tuple(tables.scalars), tuple(tables.blocks)
    return replace(kernel, buffers=buffers, scalars=scalars, blocks=blocks, targets=()), tables.arguments


def table_roles(plan: Builder, kernel: Kernel) -> dict[Buffer, Role]:
    """Scratch for each table, with a struct for each element."""
    blocks = {each.name: each for each in kernel.blocks if each.items}
    return {
        buffer: plan.empty(block.items, np.dtype([("bytes", np.uint8, (block.size // block.items,))]))
        for buffer in kernel.buffers
        if (block := blocks.get(buffer.name))
    }


class _Tables:
    def __init__(self, kernel: Kernel, arguments: Mapping[str, Any]) -> None:
        self._kernel, self.arguments, self._given = kernel, dict[str, Any](), set[str]()
        self.buffers, self.scalars, self.blocks = list(kernel.buffers), list(kernel.scalars), list(kernel.blocks)
        self._note(arguments)
        for at, buffer in enumerate(self.buffers):  # which grow
            if buffer.required and buffer.elements and buffer.elements.holds_pointers:
                self.buffers[at] = self._table(buffer, buffer.elements)

    def _note(self, arguments: Mapping[str, Any]) -> None:
        """`_given` has every name of which any part is an argument."""
        self.arguments |= arguments
        for name in arguments.keys() - self._kernel.arguments:
            self._given.update(f"{name}_"[:at] for at, letter in enumerate(f"{name}_") if letter == "_")

    def _table(self, buffer: Buffer, elements: Layout) -> Buffer:
        names, element = (buffer.name, *buffer.aliases), elements.item()
        name = next((each for each in names if each in self._given or each in self.arguments), None)
        if name is None or (buffer.kind == POINTER and self.arguments.get(name, name) is None):
            return buffer  # it is missing, or null
        items = [f"{name}_{at}" for at in range(self._length(name))] or [name] * (element.type == STRUCT)
        if isinstance(whole := self.arguments.get(name), Mapping) and whole:
            raise ArgumentError(f"{self._kernel.name}: its tables are nested over {MAX_NESTING} deep; link by indices")
        if name in self.arguments or not items:
            raise ArgumentError(
                f"{self._kernel.name}: {name} holds pointers, so it must be a list of one or more elements, with a "
                f"dict for each struct and a Tensor or None for each pointer, got {type_name(whole)}"
            )
        for path, _ in (each for each in element.leaves((items[0],)) if not each[1].extent):
            element = element.sized(self._length("_".join(path), is_plain=True))
        stride = round_up(max(elements.strides[0], element.extent), 4)
        for at, item in enumerate(items):
            for path, leaf in replace(element, offset=at * stride).leaves((item,)):
                self._add("_".join(path), leaf)
        self.blocks.append(Block(buffer.name, None, len(items) * stride, len(items)))
        return replace(buffer, elements=None, types=())

    def _length(self, name: str, *, is_plain: bool = False) -> int:
        """Takes a list apart, unless it may be one of numbers."""
        if isinstance(whole := self.arguments.get(name), list | tuple | np.ndarray) and is_plain:
            return len(whole)
        if isinstance(whole, list | tuple) and whole:
            self._note(flattened({f"{name}_{at}": each for at, each in enumerate(self.arguments.pop(name))}))
        return next(at for at in count() if f"{name}_{at}" not in self._given)

    def _add(self, name: str, leaf: Layout) -> None:
        kernel, block = self._kernel, len(self.blocks)
        if name in kernel.arguments:
            raise ArgumentError(f"{kernel.name}: {name} is both an argument and a member of a table; pass a list")
        if leaf.target is not None and leaf.extent:
            self.buffers.append(replace(kernel.targets[leaf.target], name=name, block=block, offset=leaf.offset))
        elif leaf.extent:
            columns = leaf.shape[-1] if leaf.rank == MATRIX else None
            self.scalars.append(Scalar(name, leaf.type, tuple(leaf.offsets()), None, block, (), columns, leaf.bits))
