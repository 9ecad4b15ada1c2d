"""All of a quantizing layer that plain PyTorch can do: its projections, losses and gradients, and a simple search."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor, fx, nn

from hostrt.torch.errors import CallError, CallTypeError, UnsupportedError
from hostrt.torch.library import is_tracing
from hostrt.torch.quantize.options import LAYOUTS
from hostrt.torch.quantize.stages import codes_of, less_codes, look_up, metric_of, unit
from hostrt.torch.quantize.state import QuantizerState
from hostrt.vq.quantizers.stages import by_stage

# How far a value of a unit vector may move when it is scaled to length 1 again.
ROUNDING = 1e-6


class Quantized(NamedTuple):
    quantized: Tensor
    indices: Tensor
    loss: Tensor


class PlainQuantizer(QuantizerState):
    """What `revert` leaves of a `VectorQuantize` or a `ResidualVQ`."""

    def forward(self, x: Tensor, mask: Tensor | None = None, stages: int | None = None) -> Quantized:
        """The codes in the shape of `x`, their int64 indices, and the loss.

        The gradient passes straight through to `x`. Where `mask`, which has a flag for each vector of `x`,
        is false, the result is zero, the index is -1, and neither the loss nor the codes are affected.
        `stages` uses only the first so many.
        """
        if isinstance(x, fx.Proxy):
            path = self._path_in(x)
            if self._forward_hooks or self._forward_pre_hooks:  # which are in the trace already
                called = x.tracer.create_proxy("call_method", "forward", (self, x, mask), {"stages": stages})
            else:
                called = x.tracer.create_proxy("call_module", path, (x, mask), {"stages": stages})
            return Quantized(called[0], called[1], called[2])
        vectors, stages = self._vectors(x), self._checked_stages(self.num_stages if stages is None else stages)
        if mask is not None:
            mask = self._checked_mask(mask, vectors)
            vectors = torch.where(mask.unsqueeze(-1), vectors, 0)
        vectors = self.project_in(vectors) if self.is_projected else vectors
        rows = torch.stack(vectors.chunk(self.heads, -1), -2) if self.heads > 1 else vectors.unsqueeze(-2)
        rows = rows if rows.dtype == torch.float64 else rows.float()
        depths = self._depths(rows, mask, stages)
        indices, codebooks = self.search_rows(rows.detach().float(), depths, stages)
        rows = unit(rows) if self.metric == "cosine" else rows
        nearest, loss = self._codes_and_loss(rows.float(), indices, depths, codebooks)
        change = rows - rows.detach()  # unlike rows + (nearest - rows), this gives the codes without rounding
        change = _rotated(change, rows.detach(), nearest) if self.rotation_trick else change
        quantized = self._output((nearest + change).to(vectors.dtype), mask)
        indices = indices.select(-2, 0) if self.heads == 1 else indices
        return Quantized(quantized, indices.select(-1, 0) if self.num_stages is None else indices, loss)

    def decode(self, indices: Tensor) -> Tensor:
        """What `indices` stand for, in the layer's layout and dtype. A -1 adds nothing, nor do stages left out."""
        if isinstance(indices, fx.Proxy):
            self._path_in(indices)
            return indices.tracer.create_proxy("call_method", "decode", (self, indices), {})
        indices, codebooks = self._with_all_axes(indices), self.codebooks()
        parts = [look_up(codes_of(stage, codebooks), each) for stage, each in enumerate(indices.unbind(-1))]
        rows = sum(parts[1:], parts[0]).to(self.project_out.weight.dtype if self.is_projected else self.model_dtype)
        return self._output(rows, (indices >= 0).flatten(-2).any(-1) if self.is_projected else None)

    def extra_repr(self) -> str:
        sizes = [self.num_stages] * (self.num_stages is not None) + [self.num_codes, self.code_dim]
        defaults = {"metric": "l2", "heads": 1, "stage_dropout": 0}
        defaults |= dict.fromkeys(("rotation_trick", "learnable", "is_frozen"), False)
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        return ", ".join([*map(str, sizes), *(f"{name}={getattr(self, name)!r}" for name in ("layout", *changed))])

    def __prepare_scriptable__(self) -> NoReturn:
        raise UnsupportedError(f"{self.layer_name()}: it cannot be scripted; trace or export the model instead")

    def search_rows(self, rows: Tensor, depths: Tensor | None, stages: int) -> tuple[Tensor, Tensor]:
        """The indices (..., heads, stages) of float32 rows (..., heads, code_dim), and the codebooks they are of."""
        if self.training and not self.is_frozen:
            self._check_can_learn()
        codebooks = self.codebooks()

        def nearest(stage: int, rows: Tensor) -> tuple[Tensor, Tensor]:
            codes = codes_of(stage, codebooks.detach())
            indices = _nearest(rows, codes, metric_of(stage, self.metric))
            return indices if depths is None else torch.where(depths > stage, indices, -1), codes

        target = unit(rows) if stages > 1 and self.metric == "cosine" else None
        return torch.stack(by_stage(rows, stages, nearest, target, less_codes)[0], -1), codebooks

    def checked_indices(self, indices: Tensor) -> Tensor:
        return indices.long()

    def codebooks(self) -> Tensor:
        """(codebooks, K, D). Neither an optimizer nor an assignment keeps codes at their length, so this does."""
        shape = (*self.ages.shape, self.code_dim)
        if _differ(self.codes.shape, shape):
            raise CallError(f"{self.layer_name()}: codes must have the shape {shape}, got {tuple(self.codes.shape)}")
        codes, length = self.whole_codes(), self.code_length()
        codebooks = codes[None] if self.num_stages is None else codes
        if not (self.metric == "cosine" or (self.learnable and length)):
            return codebooks
        first = codebooks[:1].clone()  # which autograd keeps, while the next call may revive codes
        scaled = length * unit(first)
        if not self.learnable:  # those that training left keep their bits
            scaled = torch.where((scaled - first).abs().amax(-1, keepdim=True) > ROUNDING, scaled, first)
        return torch.cat([scaled, codebooks[1:]])

    def _check_can_learn(self) -> None:
        """An optimizer can move learnable codes, but not apart from the zeros that they all are at first."""
        if not self.learnable:
            fault = "learn by moving averages; call eval(), set freeze = True,"
        elif not (torch.compiler.is_compiling() or is_tracing() or self.codes.is_meta or self.codes.any()):
            fault = "start its codes; load some,"
        else:
            return
        raise UnsupportedError(f"a reverted {self.layer_name()} cannot {fault} or call hostrt.torch.convert")

    def _codes_and_loss(
        self, rows: Tensor, indices: Tensor, depths: Tensor | None, codebooks: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The sum of each row's codes. The loss is a mean over all the stages that rows took part in."""
        total, loss = rows, (zero := rows.new_zeros(()))
        for stage, own in enumerate(indices.unbind(-1)):
            codes = look_up(codes_of(stage, codebooks), own)
            left = rows - total if stage else rows
            left = left if depths is None else torch.where(depths.unsqueeze(-1) > stage, left, 0)
            total = total + codes.detach() if stage else codes.detach()
            loss = loss.add(_sum_of_squares(left - codes.detach(), zero), alpha=self.commitment_weight)
            if self.learnable:
                loss = loss + _sum_of_squares(left.detach() - codes, zero)
        if depths is None and not (is_tracing() or torch.compiler.is_compiling()):  # one launch for four
            return total, loss / zero.new_full((), max(indices.numel() * self.code_dim, 1))
        count = ((torch.ones_like(indices) if depths is None else depths).sum() * self.code_dim).clamp(min=1)
        return total, loss / count

    def _depths(self, rows: Tensor, mask: Tensor | None, stages: int) -> Tensor | None:
        """How many stages each row takes, if not all. Dropout is drawn for each example of the batch."""
        depths = None if mask is None else mask.unsqueeze(-1) * stages
        if self.training and self.stage_dropout:
            shape = [rows.shape[0] if rows.dim() > 2 else 1] + [1] * (rows.dim() - 2)
            is_cut = torch.rand(shape, device=rows.device) < self.stage_dropout
            drawn = torch.where(is_cut, torch.randint(1, stages + 1, shape, device=rows.device), stages)
            depths = drawn if depths is None else torch.minimum(depths, drawn)
        return None if depths is None else depths.expand(rows.shape[:-1])

    def _output(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        vectors = rows.flatten(-2)
        if self.is_projected:
            vectors = self.project_out(vectors)
            vectors = vectors if mask is None else torch.where(mask.unsqueeze(-1), vectors, 0)
        return vectors.movedim(vectors.dim() - 1, 1).contiguous() if self.layout == "image" else vectors

    def _vectors(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or not x.is_floating_point():
            got = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise CallTypeError(f"{self.layer_name()}: x must be a floating-point tensor, got {got}")
        if x.layout != torch.strided or x.is_nested:
            raise UnsupportedError(f"{self.layer_name()}: x must be a dense tensor; pad it, and pass a mask")
        is_image = self.layout == "image"
        if x.dim() <= is_image or _differ(x.shape[1 if is_image else -1], self.dim):
            raise CallError(
                f"{self.layer_name()}: with layout {self.layout!r}, x must have the shape "
                f"{LAYOUTS[self.layout].format(self.dim)}, got {tuple(x.shape)}"
            )
        return x.movedim(1, x.dim() - 1) if is_image else x

    def _checked_mask(self, mask: Tensor, vectors: Tensor) -> Tensor:
        if not isinstance(mask, Tensor) or _differ(mask.shape, vectors.shape[:-1]):
            got = tuple(mask.shape) if isinstance(mask, Tensor) else type(mask).__name__
            raise CallError(
                f"{self.layer_name()}: mask must be a tensor of shape {tuple(vectors.shape[:-1])}, got {got}"
            )
        return mask.to(vectors.device, torch.bool)

    def _checked_stages(self, stages: Any) -> int:
        most = self.num_stages or 1
        if stages is not None and not (isinstance(stages, (int, np.integer, torch.SymInt)) and 1 <= stages <= most):
            raise CallError(f"{self.layer_name()}: there must be from 1 to {most} stages, got {stages!r}")
        return 1 if stages is None else int(stages)

    def _with_all_axes(self, indices: Tensor) -> Tensor:
        """As int64 (..., heads, stages)."""
        if not isinstance(indices, Tensor):
            raise CallTypeError(f"{self.layer_name()}: indices must be a torch.Tensor, got {type(indices).__name__}")
        if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
            raise CallError(f"{self.layer_name()}: indices must be integers, got {indices.dtype}")
        has_stages, has_heads, is_image = self.num_stages is not None, self.heads > 1, self.layout == "image"
        least = int(is_image) + (1 if has_heads else 0) + int(has_stages)
        if indices.dim() < least or (has_heads and _differ(indices.shape[-1 - has_stages], self.heads)):
            axes = ["N"] * is_image + ["..."] + [str(self.heads)] * has_heads + ["stages"] * has_stages
            raise CallError(
                f"{self.layer_name()}: with layout {self.layout!r}, indices must have the shape ({', '.join(axes)}), "
                f"got {tuple(indices.shape)}"
            )
        indices = self.checked_indices(indices).to(self.codes.device)
        indices = indices if has_stages else indices.unsqueeze(-1)
        self._checked_stages(len(indices.unbind(-1)))
        return indices if has_heads else indices.unsqueeze(-2)

    def _path_in(self, proxy: fx.Proxy) -> str:
        """`torch.fx` takes the layer whole, as it does PyTorch's own."""
        tracer: Any = proxy.tracer
        if tracer.root is self:
            raise UnsupportedError(f"{self.layer_name()}: torch.fx takes it as a leaf, so trace a module that holds it")
        return str(tracer.path_of_module(self))


def _differ(first: Any, second: Any) -> Any:
    """While tracing, sizes are tensors, and comparing them would only warn."""
    return not is_tracing() and first != second


def _sum_of_squares(values: Tensor, zero: Tensor) -> Tensor:
    """The backward of `mse_loss` is one pass, and that of `square` three. But its check of sizes cannot be traced."""
    if is_tracing():
        return values.square().sum()
    return nn.functional.mse_loss(values, zero.expand_as(values), reduction="sum")


def _nearest(rows: Tensor, codes: Tensor, metric: str) -> Tensor:
    """In float32, about the codes' mean so that an offset costs no precision."""
    is_finite, centre = rows.isfinite().all(-1), codes.mean(0)
    rows, codes = (unit(rows), unit(codes)) if metric == "cosine" else (rows - centre, codes - centre)
    with torch.autocast(rows.device.type, enabled=False):
        products = rows @ codes.T
    costs = -products if metric == "cosine" else codes.square().sum(-1) - 2 * products
    return torch.where(is_finite, costs.argmin(-1), -1)


def _rotated(change: Tensor, rows: Tensor, codes: Tensor) -> Tensor:
    """A change of the rows, turned and scaled as each row must be to become its code: the rotation trick."""

    def dot(first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum(-1, keepdim=True)

    start, end = unit(rows), unit(codes)
    middle, length = unit(start + end), dot(rows, start)
    turned = change - 2 * middle * dot(middle, change) + 2 * end * dot(start, change)
    gain = dot(codes, end) / torch.where(length > 0, length, 1)
    return torch.where(length > 0, gain * turned, change)
