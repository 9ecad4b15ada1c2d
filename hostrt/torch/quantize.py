"""A vector-quantization layer whose codes follow the moving average of their inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from hostrt import vq
from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, real
from hostrt.torch import replicas
from hostrt.torch.crossing import to_array, to_tensor
from hostrt.vq.models.rows import decode_with

_LAYOUTS = {"sequence": "(..., {})", "image": "(N, {}, ...)"}


class Quantized(NamedTuple):
    quantized: Tensor
    indices: Tensor
    loss: Tensor


class VectorQuantize(nn.Module):
    """Replaces each vector by its nearest code, and in training mode updates the codes.

    `layout` is "sequence" for (..., code_dim) or "image" for (N, code_dim, ...). Other options, such
    as `decay` and `seed`, are those of `vq.Codebook`. Under `torch.distributed`, every process of
    `process_group` must make the same training calls, unless `synchronize` is off.
    """

    codes: Tensor

    def __init__(
        self,
        num_codes: int,
        code_dim: int,
        *,
        layout: str = "sequence",
        commitment_weight: float = 0.25,
        synchronize: bool = True,
        process_group: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(layout, str) or layout not in _LAYOUTS:
            raise ArgumentError(f"VectorQuantize: layout must be 'sequence' or 'image', got {layout!r}")
        blank = vq.Codebook(num_codes, code_dim, **options)
        self.num_codes, self.code_dim, self.layout, self.options = blank.num_codes, blank.code_dim, layout, options
        self.commitment_weight = real("VectorQuantize", "commitment_weight", commitment_weight, 0)
        self.synchronize, self.process_group = synchronize, process_group
        state = blank.state_dict()
        for name, array in state.items():
            self.register_buffer(name, torch.tensor(array))
        self._state_names = tuple(state)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Quantized:
        """The codes in the shape of `x`, their int64 indices, and the commitment loss.

        The gradient passes straight through to `x`. Where `mask`, which has the shape of the indices,
        is false, the result is zero, the index is -1, and neither the loss nor the codes are affected.
        """
        rows = self._rows(x)
        if mask is not None:
            if not isinstance(mask, Tensor) or mask.shape != rows.shape[:-1]:
                got = tuple(mask.shape) if isinstance(mask, Tensor) else type(mask).__name__
                raise ArgumentError(
                    f"VectorQuantize: mask must be a tensor of shape {tuple(rows.shape[:-1])}, got {got}"
                )
            mask = mask.to(x.device, torch.bool)
            rows = torch.where(mask[..., None], rows, 0)
        indices, nearest = self._search(rows.detach(), mask)
        count = max(rows.numel(), 1) if mask is None else (mask.sum() * self.code_dim).clamp(min=1)
        loss = self.commitment_weight * (rows.float() - nearest).square().sum() / count
        # Unlike rows + (nearest - rows), this gives the codes without rounding.
        return Quantized(self._laid_out(nearest.to(x.dtype) + (rows - rows.detach())), indices, loss)

    def decode(self, indices: Tensor) -> Tensor:
        """The codes that `indices` name, in the layer's layout, and zeros for -1."""
        if not isinstance(indices, Tensor):
            raise ArgumentError(f"VectorQuantize: indices must be a torch.Tensor, got {type(indices).__name__}")
        if self.layout == "image" and not indices.dim():
            raise ArgumentError("VectorQuantize: with layout 'image', indices must have the shape (N, ...), got ()")
        rows = decode_with("VectorQuantize", to_array(self.codes), to_array(indices))
        return self._laid_out(to_tensor(rows, indices.device))

    def codebook(self) -> vq.Codebook:
        """A copy of the layer's state, for `usage`, `perplexity` and `save`."""
        codebook = vq.Codebook(self.num_codes, self.code_dim, **self.options)
        codebook.load_state_dict({name: to_array(self.get_buffer(name)) for name in self._state_names})
        return codebook

    def extra_repr(self) -> str:
        return f"{self.num_codes}, {self.code_dim}, layout={self.layout!r}"

    def _rows(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or not x.is_floating_point():
            got = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise ArgumentError(f"VectorQuantize: x must be a floating-point tensor, got {got}")
        is_image = self.layout == "image"
        if x.dim() <= is_image or x.shape[1 if is_image else -1] != self.code_dim:
            raise ArgumentError(
                f"VectorQuantize: with layout {self.layout!r}, x must have the shape "
                f"{_LAYOUTS[self.layout].format(self.code_dim)}, got {tuple(x.shape)}"
            )
        return x.movedim(1, -1) if is_image else x

    def _laid_out(self, rows: Tensor) -> Tensor:
        return rows.movedim(-1, 1).contiguous() if self.layout == "image" else rows

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _search(self, rows: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's index and code, from before this batch's update. The first batch has to start the codes."""
        batch, kept = to_array(rows.float()), None if mask is None else to_array(mask)
        codes, indices = self.codes.clone(), None
        if self.training:
            codebook = self.codebook()
            is_started = codebook.steps > 0
            found = self._update(codebook, batch, kept)
            codes, indices = (codes, found) if is_started else (self.codes, None)
        if indices is None:
            metric = self.options.get("metric", "l2")
            indices = vq.assign(batch.reshape(-1, self.code_dim), to_array(codes), metric=metric).reshape(
                batch.shape[:-1]
            )
            indices = indices if kept is None else np.where(kept, indices, -1)
        chosen = to_tensor(np.asarray(indices, np.int64), rows.device)
        return chosen, torch.where(chosen[..., None] >= 0, codes.to(rows.device)[chosen], 0)

    def _update(self, codebook: vq.Codebook, batch: Array, kept: Array | None) -> Any:
        group = self.process_group
        is_shared = self.synchronize and replicas.has_peers(group)
        if is_shared:
            indices, summary = codebook.gather(batch, kept)
            codebook.apply(*replicas.all_summaries(summary, group, self.codes.device))
        else:
            indices = codebook.update(batch, kept)
        for name, array in codebook.state_dict().items():
            self.get_buffer(name).copy_(torch.from_numpy(array))
        if is_shared:
            replicas.adopt_first([self.get_buffer(name) for name in self._state_names], group)
        return indices

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let the state move between devices but keep its dtypes, since half precision would stall the averages."""

        def move(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        super()._apply(move, recurse)  # type: ignore[no-untyped-call]
        return self
