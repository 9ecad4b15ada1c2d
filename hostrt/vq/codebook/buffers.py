"""A `Codebook`'s state as a layer keeps it: a Tensor for each count, which may hold those of several codebooks."""

from collections.abc import Sequence

import numpy as np

from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.vq.codebook.state import ledger_words
from hostrt.vq.matrices import threads_per_row

COUNTS = "cluster_size", "ages", "steps", "revivals"


def load_ledger(
    codes: Tensor, embed_sum: Tensor, counts: Sequence[Tensor], book: int, has_fixed_length: bool, weight: float
) -> Tensor:
    """That of one codebook. `embed_sum` is fitted in place to any codes that were set, which get at least `weight`."""
    (num_codes, code_dim), device = codes.shape, codes.device
    ledger: Tensor = device.empty(ledger_words(num_codes), np.uint32)
    tensors = {"codes": codes, "embed_sum": embed_sum, "ledger": ledger, **dict(zip(COUNTS, counts, strict=True))}
    sizes = {"book": book, "num_codes": num_codes, "code_dim": code_dim, "lanes": threads_per_row(code_dim)}
    device.dispatch(builtin("vq_codebook_load"), **tensors, **sizes, has_fixed_length=has_fixed_length, weight=weight)
    return ledger


def store_ledgers(ledgers: Sequence[Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    """New counts like these, and then how many steps each codebook has dropped since it was loaded."""
    device, num_codes = like[0].device, like[0].shape[-1]
    counts = [*(device.empty(each.shape, each.dtype) for each in like), device.empty(len(ledgers), np.int32)]
    tensors = dict(zip((*COUNTS, "dropped"), counts, strict=True))
    for book, ledger in enumerate(ledgers):
        device.dispatch(builtin("vq_codebook_store"), ledger=ledger, book=book, num_codes=num_codes, **tensors)
    return counts
