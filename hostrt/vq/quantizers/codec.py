"""A fitted quantizer's numbers, and what they do to a matrix of rows or of codes."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from hostrt.operators.arguments import Array, Operand
from hostrt.runtime import Tensor
from hostrt.vq.nearest.decoding import Decoder


class CodeFormat(NamedTuple):
    """How `encode` gives its result. With fewer `bits` than the dtype has, they are packed."""

    dtype: np.dtype[Any]
    bits: int
    columns: int


class Codec(Decoder):
    """`packed` rows have `code_bytes` bytes each, in fields of `bits`, as docs/formats.md lays out."""

    kind: ClassVar[str]
    bits: int
    code_bytes: int

    @property
    @abstractmethod
    def identity(self) -> Array:
        """The numbers by whose `fingerprint` a file of codes names its model."""

    @abstractmethod
    def format_of(self, operator: str, dtype: DTypeLike | None) -> CodeFormat:
        """For the `dtype` that a user asked for, if it can hold the codes."""

    @abstractmethod
    def encode(self, operator: str, form: CodeFormat, check_finite: bool, rows: Operand) -> Operand:
        """The codes of a matrix, whose device is the default one."""

    @abstractmethod
    def reader(self, operator: str, name: str, codes: Any) -> Self:
        """The codec for codes of this width and dtype, if there can be such codes."""

    def packed(self, rows: Tensor) -> Tensor:
        """The smallest codes of a finite float32 matrix, as uint8 (rows, code_bytes). The model must not be wide."""
        with rows.device.as_default():
            codes: Any = self.encode(self.kind, self.format_of(self.kind, self._packed_type()), False, rows)
        return codes.view((rows.shape[0], self.code_bytes), np.uint8)  # type: ignore[no-any-return]

    def unpacked(self, codes: Tensor) -> Tensor:
        """The float32 rows that `packed` codes stand for."""
        form = self.format_of(self.kind, self._packed_type())
        codes = codes.view((codes.shape[0], form.columns), form.dtype)
        return self.reader(self.kind, "codes", codes).decode(codes.device, codes)

    def _packed_type(self) -> str:
        return "uint8" if self.kind == "scalar" else f"uint{self.bits}"


def is_same(value: Any, kept: Array) -> bool:
    """By their bytes, which alone show a change in place."""
    if not isinstance(value, np.ndarray) or (value.shape, value.dtype) != (kept.shape, kept.dtype):
        return False
    words = f"u{kept.itemsize}"
    return np.array_equal(np.ascontiguousarray(value).view(words), kept.view(words))
