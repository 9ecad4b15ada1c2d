"""What a quantizing layer holds, and how that survives assignments, casts, sharding and pickling."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from hostrt.errors import ArgumentError, check_version
from hostrt.torch.errors import UnsupportedError
from hostrt.torch.quantize.options import FIXED, OF_CODEBOOK, OF_EVERY_LAYER, OF_STAGES, checked_options
from hostrt.torch.quantize.stages import unit
from hostrt.vq.codebook.state import UNBORN, CodebookState

# The buffers of a `vq.Codebook`. With stages, each has a first axis for the codebooks.
STATE = CodebookState._fields
_FLOATS = STATE[:3]
_DTYPES = {name: torch.float32 if name in _FLOATS else torch.int64 for name in STATE}
_BLANKS = dict.fromkeys(STATE, 0) | {"ages": UNBORN}
# Of a pickle. Version 0 has no number, and has the options as attributes.
VERSION, _VERSION_KEY = 1, "hostrt_version"
# Where the options are kept whose own names a subclass is likely to use for a method or a layer.
_KEPT_AS = {"freeze": "is_frozen", "dropout": "stage_dropout"}
# The attributes that the oldest pickles lack.
_ADDED_LATER: dict[str, Any] = {"dim": None, "metric": "l2", "heads": 1, "rotation_trick": False, "learnable": False}
_ADDED_LATER |= {"is_frozen": False, "model_dtype": torch.float32}
_DERIVED = (*_KEPT_AS.values(), "is_projected", "_rule", "_options_read", "_uncast", "_shard")


class QuantizerState(nn.Module):
    """Each option is an attribute, and an assignment to it is checked as the constructor's argument is."""

    codes: Tensor
    ages: Tensor
    steps: Tensor
    num_codes: int
    code_dim: int
    dim: int
    heads: int
    metric: str
    layout: str
    commitment_weight: float
    rotation_trick: bool
    learnable: bool
    is_frozen: bool
    is_projected: bool
    synchronize: bool
    process_group: Any
    shared: bool
    options: dict[str, Any]  # those of a Codebook
    project_in: nn.Linear
    project_out: nn.Linear
    model_dtype: torch.dtype  # which the state does not follow
    num_stages: int | None = None
    stage_dropout = 0.0
    first_codes: Tensor | None = None  # what `from_codes` was given, on the CPU
    _rule: str
    _options_read: dict[str, Any]
    _uncast: dict[str, Tensor]  # views of the float buffers, which an assignment to their `data` does not reach
    _shard: Any = None  # the DTensor that `fully_shard` made of learnable codes

    def __init__(self, layer: str, given: Mapping[str, Any]) -> None:
        super().__init__()
        self._adopt(checked_options(layer, given))
        self.model_dtype = torch.get_default_dtype()
        stack = () if self.num_stages is None else (1 if self.shared else self.num_stages,)
        matrix = (*stack, self.num_codes, self.code_dim)
        for name, shape in zip(STATE, (matrix, matrix, matrix[:-1], matrix[:-1], stack, stack), strict=True):
            tensor = torch.full(shape, _BLANKS[name], dtype=_DTYPES[name])
            if name == "codes" and self.learnable:
                self.codes = nn.Parameter(tensor, requires_grad=not self.is_frozen)
            else:
                self.register_buffer(name, tensor)
        self._note_tensors()
        if self.is_projected:
            width = self.heads * self.code_dim
            self.project_in, self.project_out = nn.Linear(self.dim, width), nn.Linear(width, self.dim)

    def reset_parameters(self) -> None:
        """Make the layer as it was made: with new projections, and with no codes or those of `from_codes`."""
        self.reset_codes()
        if self.is_projected:
            self.project_in.reset_parameters()
            self.project_out.reset_parameters()

    def reset_codes(self) -> None:
        """The first training batch gives any `first_codes` averages to match."""
        self.undo_casts()
        with torch.no_grad():
            for name in STATE:
                getattr(self, name).fill_(_BLANKS[name])
            if self.first_codes is not None:
                self.write_codes(self._at_length(self.first_codes.to(self.codes.device)))

    def layer_name(self) -> str:
        return "VectorQuantize" if self.num_stages is None else "ResidualVQ"

    def code_length(self) -> float:
        """That of the first stage's codes, or 0 if it is free."""
        return 1.0 if self.metric == "cosine" else math.sqrt(self.code_dim) * bool(self.options.get("normalize"))

    def rule(self) -> str:
        """The options of a Codebook as text, which an operator can take and a compiler leaves alone."""
        if list(self.options.items()) != list(self._options_read.items()):
            self._change({})
        return self._rule

    def whole_codes(self) -> Tensor:
        """In float32, whatever `fully_shard` or a cast has made of them."""
        self.undo_casts()
        codes: Any = self.codes
        whole: Tensor = codes.full_tensor() if _is_sharded(codes) else codes
        return whole.float()

    def write_codes(self, new: Tensor, is_changed: Tensor | None = None) -> None:
        """`is_changed` has a flag for each code that differs from the layer's, if not all do."""
        codes = self.codes
        if not _is_sharded(codes):
            codes.copy_(new)
        if self._shard is not None:
            self._write_shard(new if is_changed is None else torch.where(is_changed, new, math.nan))

    def check_codes_are_kept(self) -> None:
        """Refuse to write codes that are made anew for each call, unless `write_codes` can reach their source."""
        is_own = "codes" in self._parameters or "codes" in self._buffers or getattr(self, "_is_replica", False)
        if not is_own or hasattr(self.codes._base, "_is_flat_param"):
            raise UnsupportedError(
                f"{self.layer_name()}: it must start or move its codes, but they are a temporary copy, as under "
                "FullyShardedDataParallel, a parametrization or pruning; use fully_shard, or leave the codes out of it"
            )

    def undo_casts(self) -> None:
        """FullyShardedDataParallel casts buffers without telling their module, and a user may assign any dtype."""
        for name in _FLOATS:
            if name in self._buffers and self._buffers[name].dtype != torch.float32:  # type: ignore[union-attr]
                self._undo_cast(name)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _undo_cast(self, name: str) -> None:
        """A value that has only been rounded gets its digits back."""
        cast, uncast = getattr(self, name), self._uncast[name]
        with torch.inference_mode(False):
            restored = cast.float()
            if uncast.shape == cast.shape and not uncast.is_meta:
                uncast = uncast.to(cast.device, torch.float32)
                restored = torch.where(uncast.to(cast.dtype) == cast, uncast, restored)
        setattr(self, name, restored)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _write_shard(self, new: Tensor) -> None:
        """A call sees a gathered copy, which is dropped. The optimizer has the shard. NaN leaves a value as it is."""
        shard = self._shard
        part = type(shard).from_local(new, shard.device_mesh).redistribute(placements=shard.placements).to_local()
        own = shard.to_local()
        part = part.to(own.device, own.dtype)
        own.copy_(torch.where(part.isnan(), own, part))

    def _note_tensors(self) -> None:
        views = {name: each.detach() for name in _FLOATS if (each := self._buffers.get(name)) is not None}
        vars(self)["_uncast"] = views
        codes: Any = self._parameters.get("codes")
        # With a number for `reshard_after_forward`, a shard on another mesh stands in until the backward pass.
        if _is_sharded(codes) and (self._shard is None or codes.device_mesh == self._shard.device_mesh):
            vars(self)["_shard"] = codes

    def _at_length(self, codes: Tensor) -> Tensor:
        if not (length := self.code_length()):
            return codes
        return length * unit(codes) if self.num_stages is None else torch.cat([length * unit(codes[:1]), codes[1:]])

    def _option_names(self) -> tuple[str, ...]:
        return OF_EVERY_LAYER if self.num_stages is None else OF_EVERY_LAYER + OF_STAGES

    def _all_options(self) -> dict[str, Any]:
        names = (name for name in self._option_names() if name not in OF_CODEBOOK)
        return {name: getattr(self, _KEPT_AS.get(name, name)) for name in names} | self.options

    def _adopt(self, options: Mapping[str, Any]) -> None:
        members, learning = vars(self), {name: options[name] for name in OF_CODEBOOK}
        for name, value in options.items():
            is_copy = name in _KEPT_AS or name in OF_CODEBOOK
            is_taken = hasattr(type(self), name) or any(
                name in each for each in (self._modules, self._parameters, self._buffers)
            )
            if not (is_copy and is_taken):
                members[name] = value
        members |= {kept: options[name] for name, kept in _KEPT_AS.items() if name in options}
        members.setdefault("options", {}).update(learning)
        members |= {"_options_read": dict(self.options), "_rule": json.dumps(learning | {"metric": self.metric})}
        members["is_projected"] = self.dim != self.heads * self.code_dim

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _change(self, changes: Mapping[str, Any]) -> None:
        old, layer, length = self._all_options(), self.layer_name(), self.code_length()
        new = checked_options(layer, old | dict(changes))
        for name in changes:
            if name in FIXED and new[name] != old[name]:
                raise ArgumentError(
                    f"{layer}: {name} cannot change from {old[name]!r} to {new[name]!r}, as the layer's tensors depend "
                    "on it; make a new layer"
                )
        self._adopt(new)
        if self.learnable and "freeze" in changes:
            for each in (self.codes, self.codes if self._shard is None else self._shard):
                each.requires_grad_(not self.is_frozen)
                each.grad = None if self.is_frozen else each.grad  # an optimizer steps with a gradient of zeros too
        if self.code_length() not in (0, length) and not self.learnable:  # learnable ones are scaled in each call
            with torch.no_grad():
                self.write_codes(self._at_length(self.whole_codes()))

    def __setattr__(self, name: str, value: Any) -> None:
        """`fully_shard` assigns its shard and the gathered copy in turn, and does so through this method."""
        is_plain = "_uncast" not in vars(self) or isinstance(value, nn.Module)
        if is_plain or isinstance(getattr(type(self), name, None), property):
            super().__setattr__(name, value)
        elif name in self._option_names():
            self._change({name: value})
        else:
            super().__setattr__(name, value)
            if name in _FLOATS:
                others = {key: each for key, each in self._uncast.items() if key != name}
                self._note_tensors()
                self._uncast.update(others)

    def __getstate__(self) -> dict[str, Any]:
        options = self._all_options()
        members = super().__getstate__()  # type: ignore[no-untyped-call]
        kept = {name: each for name, each in members.items() if name not in options and name not in _DERIVED}
        return kept | {_VERSION_KEY: VERSION, "options": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        members = dict(state)
        version = members.pop(_VERSION_KEY, 0)
        check_version("this pickle of a quantizer", version, VERSION)
        options = members.pop("options") if version else {}
        super().__setstate__(members if version else _ADDED_LATER | members)  # type: ignore[no-untyped-call]
        if not version:  # whose own attributes stay, though they may have the name of an option
            options = self._all_options() | {"synchronize": bool(self.synchronize)}
        self._adopt(checked_options("ResidualVQ" if "num_stages" in options else "VectorQuantize", options))
        vars(self).update({name: members[name] for name in (*_KEPT_AS, *OF_CODEBOOK) if name in members})
        self._note_tensors()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let the state move between devices but keep its dtypes, since half precision would stall the averages."""
        self.undo_casts()
        own = [getattr(self, name) for name in STATE]

        def move(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            is_state = any(tensor is each for each in own) or (self.learnable and tensor is self.codes.grad)
            return tensor.to(changed.device) if is_state and changed.dtype != tensor.dtype else changed

        self.model_dtype = fn(torch.zeros((), dtype=self.model_dtype, device=self.codes.device)).dtype
        super()._apply(move, recurse)  # type: ignore[no-untyped-call]
        self._note_tensors()
        return self

    def _save_to_state_dict(self, *arguments: Any) -> None:
        self.undo_casts()
        super()._save_to_state_dict(*arguments)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """A checkpoint in half precision gets the state's own dtypes, and counts that overflowed the largest value."""
        self.undo_casts()
        for name in STATE:
            if isinstance(loaded := state_dict.get(prefix + name), Tensor):
                loaded = loaded.nan_to_num(math.nan) if name in STATE[2:] and loaded.is_floating_point() else loaded
                state_dict[prefix + name] = loaded.to(_DTYPES[name])
        super()._load_from_state_dict(state_dict, prefix, *others)


def _is_sharded(tensor: Tensor | None) -> bool:
    """Whether it is a DTensor, whose module is slow to import."""
    return type(tensor).__name__ == "DTensor"
