"""Vector-quantization layers, whose codes are searched and trained on a Vulkan device."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from hostrt import vq
from hostrt.errors import ArgumentError
from hostrt.operators.arguments import integer
from hostrt.runtime.device import device_beside
from hostrt.runtime.host_arrays import as_array
from hostrt.torch.crossing import to_tensor
from hostrt.torch.library import is_tracing, ops
from hostrt.torch.quantize import learning, operators, replicas  # noqa: F401 - which registers them
from hostrt.torch.quantize.plain import PlainQuantizer
from hostrt.torch.quantize.state import STATE
from hostrt.vq.arguments import reals


class _Quantizer(PlainQuantizer):
    _NAME: ClassVar[str]

    def __init__(
        self,
        num_codes: int,
        code_dim: int,
        *,
        dim: int | None = None,
        metric: str = "l2",
        heads: int = 1,
        rotation_trick: bool = False,
        learnable: bool = False,
        freeze: bool = False,
        layout: str = "sequence",
        commitment_weight: float = 0.25,
        synchronize: bool = True,
        process_group: Any = None,
        **options: Any,
    ) -> None:
        options |= {"num_codes": num_codes, "code_dim": code_dim, "dim": dim, "metric": metric, "heads": heads}
        options |= {"rotation_trick": rotation_trick, "learnable": learnable, "freeze": freeze, "layout": layout}
        options |= {"commitment_weight": commitment_weight, "synchronize": synchronize, "process_group": process_group}
        super().__init__(self._NAME, options)

    @classmethod
    def from_codes(cls, codes: Any, *, freeze: bool = False, **options: Any) -> Self:
        """A layer that starts from a copy of these (K, D) or (stages, K, D) codes. With `freeze` they never change.

        The layer keeps a copy on the CPU, which `reset_parameters` goes back to. Codes that differ only beyond the
        precision of float32 are refused.
        """
        codes = _checked_codes(cls._NAME, codes, ("stages", "K", "D") if cls._NAME == "ResidualVQ" else ("K", "D"))
        layer = cls(*codes.shape, freeze=freeze, **options)
        if not codes.is_meta:
            if layer.num_stages and layer.shared and not (codes == codes[0]).all():
                raise ArgumentError("ResidualVQ: with shared=True, every stage must have the same codes")
            layer.first_codes = codes[: len(layer.codes)].to("cpu", copy=True)
        # On the meta device, the layer gets them from `reset_parameters`.
        (layer if layer.codes.is_meta else layer.to(codes.device)).reset_codes()
        return layer

    def _codebook(self, number: int) -> vq.Codebook:
        state = [self.codebooks().view(self.codes.shape), *(getattr(self, name) for name in STATE[1:])]
        with device_beside(self.codes.device).as_default():
            return learning.codebook_of(state, self.rule(), number)

    def search_rows(self, rows: Tensor, depths: Tensor | None, stages: int) -> tuple[Tensor, Tensor]:
        if self.is_frozen or not self.training:
            codebooks = self.codebooks()
            return ops.vq_search(rows, depths, codebooks.detach(), stages, self.metric), codebooks.to(rows.device)
        codes, counts = self.codebooks().detach().view(self.codes.shape), [getattr(self, name) for name in STATE[1:]]
        group = replicas.name_of(self.process_group) if self.synchronize else None
        indices, used, codes, *new = ops.vq_step(rows, depths, codes, *counts, stages, self.rule(), group)
        with torch.no_grad():
            self._move_codes(codes, new[STATE.index("ages") - 1])
            for old, each in zip(counts, new, strict=True):
                old.copy_(each)
        if self.learnable:
            current = self.codebooks()
            used = used + (current - current.detach())
        return indices, used.to(rows.device)

    def _move_codes(self, new: Tensor, ages: Tensor) -> None:
        is_changed, is_eager = None, not (torch.compiler.is_compiling() or is_tracing() or new.is_meta)
        if self.learnable:  # the step only starts and revives codes
            new = torch.where(ages.unsqueeze(-1) <= 0, new, old := self.whole_codes())
            if is_eager and new.equal(old):  # writing a parameter spoils any graph that has used it already
                return
            is_changed = (new != old).any(-1, keepdim=True)
        if is_eager:
            self.check_codes_are_kept()
        self.write_codes(new, is_changed)

    def checked_indices(self, indices: Tensor) -> Tensor:
        checked: Tensor = ops.vq_checked_indices(indices, self.num_codes, self.layer_name())
        return checked


class VectorQuantize(_Quantizer):
    """Replaces each vector by its nearest code, and in training mode updates the codes.

    `layer(x, mask=None)` returns (quantized, indices, loss). `mask` has a flag for each vector. Where it is false, the
    vector gives zeros and index -1, and affects neither the loss nor the codes. An unmasked vector with NaN or inf gets
    index -1 and makes the loss non-finite, but never reaches the codes.

    - `layout` is "sequence" for inputs (..., dim), or "image" for (N, dim, ...).
    - `dim` is the input's width, by default `heads * code_dim`. If it differs from that, the layer has the learned
      linear maps `project_in` and `project_out`.
    - `heads` cuts each vector into that many, which share the codebook. Above 1, the indices gain an axis for them.
    - With `metric="cosine"`, vectors and codes have length 1 for the search, the loss and the result.
    - With `rotation_trick`, the gradient is rotated and scaled as each vector must be to become its code. Otherwise it
      passes straight through.
    - The loss is `commitment_weight` times the mean squared distance from `x` to its codes.
    - With `learnable`, the codes are a parameter, and the loss gains their mean squared distance to `x`. The layer
      still initializes them, and revives dead ones. With `freeze`, they never change.
    - Under `torch.distributed`, every process of `process_group` must make the same training calls, unless
      `synchronize` is off.
    - `seed`, `decay`, `dead_threshold`, `grace_steps` and `normalize` are those of `vq.Codebook`.

    Each option is also an attribute. An assignment such as `layer.decay = 0.9` is checked, and holds from the next
    call. The sizes, `heads`, `learnable` and `shared` cannot change, since they decide which tensors the layer has.

    `layer.codes` is the codes. If you load or assign some, the next training batch gives each the weight of an even
    share of its rows. `reset_parameters()` makes the layer as it was constructed, with new projections. Call it after
    `to_empty` for a layer that was built on the meta device.

    The state stays float32 under `.half()`, `.double()` and FSDP's `buffer_dtype`, and becomes float32 again if a
    checkpoint was cast. A float64 input is searched as float32, and `decode(indices)` has the model's dtype.
    `torch.save(layer)` and pickle store only public names, so what one release stored opens in every later one.
    """

    _NAME = "VectorQuantize"

    def codebook(self) -> vq.Codebook:
        """A copy of the layer's state, for `usage`, `perplexity` and `save`."""
        return self._codebook(0)


class ResidualVQ(_Quantizer):
    """Stages that each quantize what the ones before left over. The indices are (..., num_stages).

    In training, `dropout` is the chance that an example takes a random number of stages, from 1 to all. Its other
    stages get index -1. With `shared`, all stages have one codebook, which takes one step on the rows of them all.

    The other options are those of `VectorQuantize`. `metric="cosine"` and `normalize` apply to the first stage, whose
    code the later ones refine, so they cannot be combined with `shared`.

    `layer(x, stages=2)` uses only the first two stages, and `decode` takes the indices of any such prefix. Each stage
    is exact for its residual, which is kept in float32. The gradient passes straight through once, and the loss is a
    mean over the stages. The state has a first axis for the codebooks.
    """

    _NAME = "ResidualVQ"

    def __init__(
        self,
        num_stages: int,
        num_codes: int,
        code_dim: int,
        *,
        dropout: float = 0.0,
        shared: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(num_codes, code_dim, num_stages=num_stages, dropout=dropout, shared=shared, **options)

    def codebook(self, stage: int = 0) -> vq.Codebook:
        """A copy of one stage's state, for `usage`, `perplexity` and `save`."""
        stage = integer("ResidualVQ", "stage", stage, 0, (self.num_stages or 1) - 1)
        return self._codebook(stage % len(self.codes))


def _checked_codes(layer: str, codes: Any, axes: tuple[str, ...]) -> Tensor:
    if isinstance(codes, list | tuple) and codes and all(isinstance(each, Tensor) for each in codes):
        if len({each.shape for each in codes}) > 1:
            raise ArgumentError(f"{layer}: codes must all have one shape, got {[tuple(each.shape) for each in codes]}")
        codes = torch.stack(list(codes))
    if not isinstance(codes, Tensor):
        array = reals(layer, "codes", as_array(codes, f"{layer}: codes"))
        place = torch.get_default_device()
        codes = to_tensor(array.astype("float64"), "cpu" if place.type == "meta" else place)
    if codes.dim() != len(axes) or codes.is_complex():
        raise ArgumentError(f"{layer}: codes must be real, of shape ({', '.join(axes)}), got {tuple(codes.shape)}")
    checked: Tensor = codes.detach().float()
    if checked.is_meta:
        return checked
    if not checked.isfinite().all():
        raise ArgumentError(f"{layer}: codes must be finite in float32, got NaN or inf")
    if checked.numel() and not checked.to(codes.dtype).equal(codes):
        for exact, rounded in zip(*(each.reshape(-1, *codes.shape[-2:]) for each in (codes, checked)), strict=True):
            if len(rounded.unique(dim=0)) < len(exact.unique(dim=0)):
                raise ArgumentError(
                    f"{layer}: some codes that differ are equal in float32, which the layer computes in; subtract "
                    "their mean from them and from the input, or scale both"
                )
    return checked
