"""Vector-quantization layers, whose codes are searched and trained on a Vulkan device."""

import json
from typing import Any, Self

import torch
from torch import Tensor, nn

from hostrt import vq
from hostrt.errors import ArgumentError
from hostrt.ops.arguments import flag, integer, real
from hostrt.runtime.spec import as_array
from hostrt.torch import learning, replicas, vq_operators  # noqa: F401 - which registers them
from hostrt.torch.crossing import to_tensor
from hostrt.torch.library import is_tracing, ops
from hostrt.torch.plain import LAYOUTS, STATE, PlainQuantizer, Quantized
from hostrt.torch.stages import unit
from hostrt.vq.data.arguments import reals
from hostrt.vq.models.model import parameters_of
from hostrt.vq.models.quantizers import MAX_STAGES

__all__ = ["Quantized", "ResidualVQ", "VectorQuantize"]


class _Quantizer(PlainQuantizer):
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
        super().__init__()
        name = self.layer_name()
        if not isinstance(layout, str) or layout not in LAYOUTS:
            raise ArgumentError(f"{name}: layout must be 'sequence' or 'image', got {layout!r}")
        blank = vq.Codebook(num_codes, code_dim, metric=metric, **options)
        self.num_codes, self.code_dim, self.metric = blank.num_codes, blank.code_dim, blank.metric
        self.layout, self.options = layout, options
        self._read_options()
        self.heads, self.rotation_trick = integer(name, "heads", heads, 1), flag(name, "rotation_trick", rotation_trick)
        self.learnable, self.is_frozen = flag(name, "learnable", learnable), flag(name, "freeze", freeze)
        self.commitment_weight = real(name, "commitment_weight", commitment_weight, 0)
        self.synchronize, self.process_group, self.model_dtype = synchronize, process_group, torch.get_default_dtype()
        for key, array in blank.state_dict().items():
            tensor = torch.tensor(array).expand(self._stack_shape() + array.shape).clone()
            if key == "codes" and self.learnable:
                self.codes = nn.Parameter(tensor, requires_grad=not self.is_frozen)
            else:
                self.register_buffer(key, tensor)
        width = self.heads * self.code_dim
        self.dim = width if dim is None else integer(name, "dim", dim, 1)
        self.is_projected = self.dim != width
        if self.is_projected:
            self.project_in, self.project_out = nn.Linear(self.dim, width), nn.Linear(width, self.dim)

    def __setstate__(self, members: dict[str, Any]) -> None:
        super().__setstate__(members)  # type: ignore[no-untyped-call]
        if "_rule" not in members:  # pickled by the first release
            self.dim = self.code_dim
            self._read_options()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _read_options(self) -> None:
        """As text, which an operator can take and a compiler leaves alone."""
        known = parameters_of(vq.Codebook(self.num_codes, self.code_dim, metric=self.metric, **self.options))
        self._rule = json.dumps({name: value for name, value in known.items() if name not in ("num_codes", "code_dim")})
        self._options_read = dict(self.options)

    def _current_rule(self) -> str:
        """`options` may be changed between calls, as by a schedule of the decay."""
        if list(self.options.items()) != list(self._options_read.items()):
            self._read_options()
        return self._rule

    def _stack_shape(self) -> tuple[int, ...]:
        return ()

    def _codebook(self, number: int) -> vq.Codebook:
        state = [self.codebooks().view_as(self.codes), *(getattr(self, name) for name in STATE[1:])]
        options = json.loads(self._current_rule())
        return learning.codebook_of(learning.followed(state, options), options, number)

    def _take(self, codes: Tensor) -> Self:
        """The first training batch then gives them averages to match."""
        with torch.no_grad():
            self.to(codes.device).codes.copy_(codes)
            if length := self.code_length():
                first = self.codes if self.num_stages is None else self.codes[0]
                first.copy_(length * unit(first))
        return self

    def search_rows(self, rows: Tensor, depths: Tensor | None, stages: int) -> tuple[Tensor, Tensor]:
        if self.is_frozen or not self.training:
            codebooks = self.codebooks()
            return ops.vq_search(rows, depths, codebooks.detach(), stages, self.metric), codebooks.to(rows.device)
        state = [getattr(self, name) for name in STATE]
        codes = self.codebooks().detach().view_as(self.codes)
        group = replicas.name_of(self.process_group) if self.synchronize else None
        indices, used, codes, *others = ops.vq_step(
            rows, depths, codes, *state[1:], stages, self._current_rule(), group
        )
        with torch.no_grad():
            if self.learnable:  # the step only starts and revives codes
                codes = torch.where(others[STATE.index("ages") - 1][..., None] <= 0, codes, self.codes)
            # Writing a parameter spoils any graph that has used it already.
            if not self.learnable or torch.compiler.is_compiling() or is_tracing() or not codes.equal(self.codes):
                self.codes.copy_(codes)
            for old, each in zip(state[1:], others, strict=True):
                old.copy_(each)
        if self.learnable:
            current = self.codebooks()
            used = used + (current - current.detach())
        return indices, used.to(rows.device)

    def checked_indices(self, indices: Tensor) -> Tensor:
        checked: Tensor = ops.vq_checked_indices(indices, self.num_codes, self.layer_name())
        return checked


class VectorQuantize(_Quantizer):
    """Replaces each vector by its nearest code, and in training mode updates the codes.

    `layout` is "sequence" for (..., dim) or "image" for (N, dim, ...). A vector is cut into `heads` rows of
    `code_dim`, behind learned projections if `dim` is not their total. Other options, such
    as `decay` and `seed`, are those of `vq.Codebook`. Under `torch.distributed`, every process of
    `process_group` must make the same training calls, unless `synchronize` is off.
    """

    @classmethod
    def from_codes(cls, codes: Any, *, freeze: bool = False, **options: Any) -> Self:
        """A layer that starts from a copy of these (K, D) codes. With `freeze` they never change."""
        codes = _checked_codes("VectorQuantize", codes, ("K", "D"))
        return cls(*codes.shape, freeze=freeze, **options)._take(codes)

    def codebook(self) -> vq.Codebook:
        """A copy of the layer's state, for `usage`, `perplexity` and `save`."""
        return self._codebook(0)


class ResidualVQ(_Quantizer):
    """Stages that each quantize what the ones before left over. The indices are (..., num_stages).

    In training, `dropout` is the chance that an example takes only its first few stages. With `shared` all stages
    have one codebook. The other options are those of `VectorQuantize`.
    """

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
        self.num_stages = integer("ResidualVQ", "num_stages", num_stages, 1, MAX_STAGES)
        self.stage_dropout = real("ResidualVQ", "dropout", dropout, 0, 1)
        self.shared = flag("ResidualVQ", "shared", shared)
        super().__init__(num_codes, code_dim, **options)
        if self.shared and self.num_stages > 1 and self.code_length():
            raise ArgumentError(
                "ResidualVQ: shared codes cannot have metric 'cosine' or normalize, as later stages need short ones"
            )

    @classmethod
    def from_codes(cls, codes: Any, *, freeze: bool = False, **options: Any) -> Self:
        """A layer that starts from a copy of these (stages, K, D) codes. With `freeze` they never change."""
        codes = _checked_codes("ResidualVQ", codes, ("stages", "K", "D"))
        layer = cls(*codes.shape, freeze=freeze, **options)
        if layer.shared and not (codes == codes[0]).all():
            raise ArgumentError("ResidualVQ: with shared=True, every stage must have the same codes")
        return layer._take(codes[: len(layer.codes)])

    def codebook(self, stage: int = 0) -> vq.Codebook:
        """A copy of one stage's state, for `usage`, `perplexity` and `save`."""
        stage = integer("ResidualVQ", "stage", stage, 0, (self.num_stages or 1) - 1)
        return self._codebook(stage % len(self.codes))

    def _stack_shape(self) -> tuple[int, ...]:
        return (1 if self.shared else self.num_stages or 1,)


def _checked_codes(layer: str, codes: Any, axes: tuple[str, ...]) -> Tensor:
    if isinstance(codes, list | tuple) and codes and all(isinstance(each, Tensor) for each in codes):
        if len({each.shape for each in codes}) > 1:
            raise ArgumentError(f"{layer}: codes must all have one shape, got {[tuple(each.shape) for each in codes]}")
        codes = torch.stack(list(codes))
    if not isinstance(codes, Tensor):
        array = reals(layer, "codes", as_array(codes, f"{layer}: codes"))
        codes = to_tensor(array.astype("float64"), torch.get_default_device())
    if codes.dim() != len(axes) or codes.is_complex():
        raise ArgumentError(f"{layer}: codes must be real, of shape ({', '.join(axes)}), got {tuple(codes.shape)}")
    checked: Tensor = codes.detach().float()
    if not checked.isfinite().all():
        raise ArgumentError(f"{layer}: codes must be finite in float32, got NaN or inf")
    return checked
