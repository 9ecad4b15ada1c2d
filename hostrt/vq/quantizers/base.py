"""What all quantizers share: encoding, decoding and searching every kind of array."""

from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from numpy.typing import DTypeLike

from hostrt.data.rows import Rows
from hostrt.operators.arguments import Operand, flag
from hostrt.operators.untraced import map_parts
from hostrt.runtime import Tensor
from hostrt.vq.arguments import integers
from hostrt.vq.estimator import Estimator, check_columns
from hostrt.vq.nearest.compact import check_model
from hostrt.vq.nearest.search import checked_request, search_by
from hostrt.vq.quantizers.codec import Codec
from hostrt.vq.rows import apply_to_rows

# Beside the quantizers and not in them, so that no pickle, copy or clone takes a device's memory along.
_KEPT: WeakKeyDictionary[Estimator, Codec] = WeakKeyDictionary()


class Quantizer(Estimator):
    _KIND: ClassVar[str]

    @abstractmethod
    def _codec(self, kept: Any) -> Codec:
        """That of the fitted attributes as they are now, which is `kept` if they have not changed."""

    @property
    def n_features_in_(self) -> int:
        return codec_of(self).row_width

    def encode(self, x: Any, dtype: DTypeLike | None = None, *, check_finite: bool = True) -> Any:
        """The codes of rows (..., D). Those of a ScalarQuantizer are bytes, and mark a row that holds NaN or inf.

        The others give an index into each codebook, or -1 where the columns that it covers hold NaN or inf. Their
        `dtype` is int32, or any integer type that holds the indices, such as "uint8" for 256 codes. "uint4" packs two
        indices of a ProductQuantizer into each byte. An unsigned type has no -1, so such rows are refused. In a Tensor
        they get the type's largest value instead, if that is not a code. If it is, the call waits for the device to
        tell. `check_finite=False` never refuses or waits, and gives that value.
        """
        codec = codec_of(self)
        form, check_finite = codec.format_of(self._KIND, dtype), flag(self._KIND, "check_finite", check_finite)
        check_columns(self, x)
        function = partial(codec.encode, self._KIND, form, check_finite)
        return apply_to_rows(self._KIND, function, x, codec.row_width, (form.columns,), form.dtype)

    def decode(self, indices: Any) -> Any:
        """The rows (..., D) that codes stand for. A -1 contributes zeros.

        A ResidualQuantizer also takes the first columns alone, and adds up those stages.
        """
        codec, indices = self._reader("indices", indices)
        codec = codec.for_tensors(may_centre=False, is_result=True) if isinstance(indices, Tensor) else codec
        function, width = partial(_decode, self._KIND, codec), codec.row_width
        words = max(codec.columns, width * codec.dtype.itemsize // 4)
        return map_parts(f"{self._KIND}: indices", function, indices, [((width,), codec.dtype)], width=words)

    def search(self, queries: Any, codes: Any, k: int, *, metric: str = "l2") -> Any:
        """`vq.search` over the rows that a matrix of `codes` decodes to, which are never all decoded at once.

        `codes` may be of any kind that the base of `vq.search` may, and `queries` of any real dtype. A row with a -1 in
        any column is never found, and takes no place among the k.
        """
        request, (codec, codes) = checked_request(self._KIND, k, metric), self._reader("codes", codes)
        check_columns(self, queries)
        return search_by(request, queries, codes, codec)

    def _reader(self, name: str, codes: Any) -> tuple[Codec, Any]:
        codec = codec_of(self)
        if isinstance(codes, Rows):
            check_model(self._KIND, codes, codec.identity)
        codes = integers(self._KIND, name, codes)
        return codec.reader(self._KIND, name, codes), codes


def codec_of(quantizer: Quantizer) -> Codec:
    """It stays as it is when the quantizer changes."""
    codec = _KEPT[quantizer] = quantizer._codec(_KEPT.get(quantizer))
    return codec


def _decode(name: str, codec: Codec, codes: Operand) -> Operand:
    codec.check(name, "indices", codes)
    if not isinstance(codes, Tensor):
        return codec.rows(codes)
    return codec.rows(codes.numpy()) if codec.is_wide else codec.decode(codes.device, codes)
