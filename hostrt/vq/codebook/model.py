"""A codebook that learns from a stream of batches."""

import threading
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array, Operand, device_of, flag, integer, operand, real
from hostrt.operators.batches import batch_rows
from hostrt.operators.kinds import is_dask_array
from hostrt.operators.transfers import resident
from hostrt.runtime import Device, Tensor, default_device
from hostrt.runtime.cuda import deliver, receive
from hostrt.runtime.device import device_beside
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.vq.arguments import MAX_CODE_DIM, MAX_CODES, as_matrix, checked_metric, code_numbers, reals, reshaped
from hostrt.vq.codebook import step
from hostrt.vq.codebook.start import first_state, first_summary
from hostrt.vq.codebook.state import UNBORN, CodebookState, KeptState, overflow_error
from hostrt.vq.codebook.step import Rule
from hostrt.vq.codebook.summary import BatchSummary, batch_on, check_resolved, checked_summary, merged, summarize
from hostrt.vq.frames import is_wide
from hostrt.vq.model import Model, NotFittedError, parameters_of
from hostrt.vq.nearest.lookup import lookup
from hostrt.vq.rows import decode_with, encode_with


def _giving_cuda(method: Callable[..., Any]) -> Callable[..., Any]:
    """An operator gives all its results in one kind, but here only the method's goes to CUDA, and the state stays."""

    @wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        values = *arguments, *named.values()
        if not (sources := [each for each in values if is_cuda_tensor(each)]):
            return method(*arguments, **named)
        own = next((each.device for each in values if isinstance(each, Tensor)), None)
        tensors = iter(receive(own or device_beside(sources[0].device), sources))
        given = [next(tensors) if is_cuda_tensor(each) else each for each in values]
        result = method(*given[: len(arguments)], **dict(zip(named, given[len(arguments) :], strict=True)))
        return deliver([result], sources[0].device)[0] if own is None and isinstance(result, Tensor) else result

    return call


class Codebook(Model):
    """Codes that follow the exponential moving average of their rows.

    The first batch initializes the codes by k-means. If it has too few distinct rows, later batches initialize the
    rest. Before that, `encode` and `decode` raise `vq.NotFittedError`. A code that gets no rows stays where it is.

    - `decay` is the weight of the past in each step, and is below 1.
    - A code is dead once it is `grace_steps` old and its running count is under `dead_threshold` times the mean count.
      It then restarts from a row that the codebook serves badly. Such rows are distinct, unmasked and finite, and are
      normalized if the codes are.
    - With `normalize`, every code has a root mean square of 1.
    - With `metric="cosine"` only the rows' directions count, and every code has length 1. It excludes `normalize`.
    - `seed` draws the rows that codes start from. The same batches and seed give the same bits on the same device.

    A first batch of float64 or integers fixes an offset and a scale if it needs them. The codes are then float64. The
    state stays on the device that last updated it, and is read back only when it is asked for.
    """

    _KIND = "Codebook"

    def __init__(
        self,
        num_codes: int,
        code_dim: int,
        *,
        seed: int = 0,
        decay: float = 0.97,
        dead_threshold: float = 0.02,
        grace_steps: int = 50,
        normalize: bool = False,
        metric: str = "l2",
    ) -> None:
        self.num_codes = integer("Codebook", "num_codes", num_codes, 1, MAX_CODES)
        self.code_dim = integer("Codebook", "code_dim", code_dim, 1, MAX_CODE_DIM)
        self.seed = integer("Codebook", "seed", seed, 0)
        self.decay = real("Codebook", "decay", decay, 0, 1)
        if np.float32(self.decay) == 1:
            raise ArgumentError(f"Codebook: decay must be below 1, or no batch would count, got {decay!r}")
        self.dead_threshold = real("Codebook", "dead_threshold", dead_threshold, 0, 1)
        self.grace_steps = integer("Codebook", "grace_steps", grace_steps, 0)
        self.normalize = flag("Codebook", "normalize", normalize)
        self.metric = checked_metric("Codebook", metric)
        if self.normalize and self.metric == "cosine":
            raise ArgumentError("Codebook: normalize must be False with metric 'cosine', whose codes have length 1")
        self._state, self._lock = KeptState.blank(self.num_codes, self.code_dim), threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["attributes"]["_lock"], state["attributes"]["_state"]
        return state | {"arrays": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        arrays = state["arrays" if "version" in state else "_state"]
        self._state = KeptState.restored({name: np.array(each) for name, each in arrays.items()})
        self._lock = threading.RLock()

    @property
    def codes(self) -> Array:
        """The codes, read-only. Later updates make a new array. They are zeros until the first."""
        return self._read().codes()

    @property
    def steps(self) -> int:
        """Updates so far, not counting those that had no usable row."""
        return int(self._read().array("steps"))

    @property
    def revivals(self) -> int:
        """How many times a dead code has been restarted."""
        return int(self._read().array("revivals"))

    @property
    def usage(self) -> float:
        """The share of the codes that are in use: started, and not under the dead threshold."""
        state = self._read()
        sizes = state.array("cluster_size")
        is_fed = (sizes > 0) & (sizes >= self.dead_threshold * sizes.mean(dtype=np.float64))
        return float(np.mean((state.array("ages") != UNBORN) & is_fed))

    @property
    def perplexity(self) -> float:
        """The exponential of the entropy of the running counts: `num_codes` if all are used alike."""
        sizes = self._read().array("cluster_size").astype(np.float64)
        shares = sizes[sizes > 0] / sizes.sum()
        return float(np.exp(-np.sum(shares * np.log(shares)))) if len(shares) else 0.0

    @_giving_cuda
    def update(self, batch: Any, mask: Any = None) -> Any:
        """Learn from rows (..., code_dim), and give the indices (...) that they were assigned.

        A row is left out, with index -1, where `mask` (...) is false or it holds NaN or inf. Once the
        codes have started, the update of a Tensor is only queued. If its sums overflow, it changes
        nothing, and the error comes when the state is next read.
        """
        batch, mask = self._checked("batch", batch, mask)
        device = batch.device if isinstance(batch, Tensor) else default_device()
        device.queue.announce("Codebook.update")
        with self._lock:
            is_first, frame = not self._state.is_started, self._state.frame
            if isinstance(batch, Tensor) and frame.is_plain and not is_first:
                indices, *parts = self._run_update(device, batch, mask)
                self._state = self._state.followed_by(*parts)
                return indices
            self._read()
            if is_first or batch.size // self.code_dim > batch_rows(device.info, self.code_dim):
                indices, summary = self.gather(batch, mask)
                with device.as_default():
                    self.apply(summary)
                if not (is_first and self._state.is_started):
                    return indices
                self._state.tensors(device)  # so that the next update has nothing to upload
                return self.encode(batch, mask)
            rows, kept = _flattened(batch, mask)
            rows = rows[:]
            found, *parts = self._run_update(device, rows, kept)
            indices = found.numpy()
            if is_wide(rows) or not frame.is_plain:
                check_resolved(frame, self._rule(), self._state.array("codes"), rows, indices)
            self._adopt(*parts)
            return reshaped(found if isinstance(batch, Tensor) else indices, batch.shape[:-1])

    @_giving_cuda
    def encode(self, x: Any, mask: Any = None) -> Any:
        """The nearest code of each row of `x` (..., code_dim), or -1 where `update` would leave it out."""
        state = self._started()
        if isinstance(x, Tensor) and state.frame.is_plain:
            operands = batch_on(x.device, state.frame, self.metric, *self._checked("x", x, mask))
            return step.encode(state.codes_on(x.device), self.metric, *operands)
        is_resident = state.frame.is_plain and not is_dask_array(x)
        codes = state.codes_on(default_device()) if is_resident else state.codes()
        indices = encode_with("Codebook", codes, self.metric, x)
        if mask is None:
            return indices
        masked = np.where(_checked_mask(mask, indices.shape), np.asarray(indices), np.int32(-1))
        return resident(x.device, masked) if isinstance(x, Tensor) else masked

    @_giving_cuda
    def decode(self, indices: Any) -> Any:
        """The codes that `indices` name, and zeros for -1."""
        state = self._started()
        if isinstance(indices, Tensor) and state.frame.is_plain:
            return lookup(state.codes_on(indices.device), code_numbers("Codebook", "indices", indices))
        return decode_with("Codebook", state.codes(), indices)

    def gather(self, batch: Any, mask: Any = None) -> tuple[Any, BatchSummary]:
        """The first half of `update`, which changes nothing: a batch's indices, and its summary.

        Before the first `apply` there are no codes, so every index is -1.
        """
        batch, mask = self._checked("batch", batch, mask)
        device, state = device_of("Codebook", batch=batch), self._state
        if not state.is_started:
            summary = first_summary(self._rule(), self.num_codes, as_matrix(batch), mask)
            none = np.full(batch.shape[:-1], -1, np.int32)
            return device.tensor(none) if isinstance(batch, Tensor) else none, summary
        operands = (batch, mask) if isinstance(batch, Tensor) and state.frame.is_plain else _flattened(batch, mask)
        indices, summary = summarize(device, state, self._rule(), *operands)
        return reshaped(resident(device, indices) if isinstance(batch, Tensor) else indices, batch.shape[:-1]), summary

    def apply(self, *summaries: BatchSummary) -> None:
        """The second half of `update`: take one step with the batches that `gather` summarized.

        Replicas that apply the same summaries in the same order stay bit-identical.
        """
        checked = [checked_summary(each, self.num_codes, self.code_dim) for each in summaries]
        with self._lock:
            state = self._read()
            if not state.is_started:
                if any(len(each.candidates) for each in checked):
                    sample = np.concatenate([each.candidates for each in checked])
                    self._state = first_state(self._rule(), self.num_codes, sample, self.revivals)
            elif checked:
                tensors = state.tensors(default_device())
                self._adopt(*step.apply(*tensors, self._rule(), *merged(state.frame, checked)))

    def state_dict(self) -> dict[str, Array]:
        """A copy of everything that updates change, as arrays."""
        return self._read().arrays()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the `state_dict` of a codebook of this size."""
        loaded = KeptState.checked(state, self.num_codes, self.code_dim)
        with self._lock:
            self._state = loaded

    def _rule(self) -> Rule:
        return Rule(self.seed, self.decay, self.dead_threshold, self.grace_steps, self.normalize, self.metric)

    def _checked(self, name: str, x: Any, mask: Any) -> tuple[Any, Any]:
        x = reals("Codebook", name, x, self.code_dim)
        device = x.device if isinstance(x, Tensor) else None
        return x, None if mask is None else _checked_mask(mask, x.shape[:-1], device)

    def _run_update(self, device: Device, batch: Operand, mask: Operand | None) -> Any:
        operands = batch_on(device, self._state.frame, self.metric, batch, mask)
        return step.update(*self._state.tensors(device), self._rule(), *operands)

    def _adopt(self, new: CodebookState, dropped: Tensor) -> None:
        """Wait for a step, and take its state unless it overflowed."""
        state = self._state.followed_by(new, dropped)
        if state.take_dropped():
            raise overflow_error()
        self._state = state

    def _read(self) -> KeptState:
        """The state, once its steps are done. An overflow among them is raised, once."""
        with self._lock:
            if dropped := self._state.take_dropped():
                raise overflow_error(dropped)
            return self._state

    def _started(self) -> KeptState:
        if not (state := self._state).is_started:
            raise NotFittedError("Codebook: it has no codes yet, as it starts from the data; call update first")
        return state

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return parameters_of(self), self.state_dict()

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.load_state_dict(arrays)


def _checked_mask(mask: Any, shape: tuple[int, ...], device: Device | None = None) -> Operand:
    """A Tensor that is on `device` as it is, and any other mask as an array of booleans."""
    flags = operand("Codebook", "mask", mask)
    if flags.shape != shape or flags.dtype.kind not in "biuf":
        raise ArgumentError(f"Codebook: mask must be booleans of shape {shape}, got {flags.dtype} of {flags.shape}")
    return flags if isinstance(flags, Tensor) and flags.device is device else np.asarray(flags, bool)


def _flattened(batch: Any, mask: Any) -> tuple[Any, Array | None]:
    """As arrays."""
    rows = as_matrix(batch.numpy() if isinstance(batch, Tensor) else batch)
    return rows, None if mask is None else np.asarray(mask, bool).ravel()
