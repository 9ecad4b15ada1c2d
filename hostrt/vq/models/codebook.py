"""A codebook that learns from a stream of batches."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, Operand, device_of, flag, integer, operand, real
from hostrt.ops.batches import in_batches
from hostrt.ops.copy import as_float32, host_array
from hostrt.runtime import Tensor
from hostrt.vq.data.arguments import MAX_CODE_DIM, MAX_CODES, as_rows, reals
from hostrt.vq.data.matrices import unit_rows
from hostrt.vq.data.shards import LocalShards
from hostrt.vq.models.model import Model, NotFittedError, parameters_of, stored_array
from hostrt.vq.models.rows import apply_to_rows, decode_with
from hostrt.vq.nearest.assign import assign
from hostrt.vq.training.candidates import Candidates, distinct, fetch_rows, find_candidates, lottery, merge_candidates
from hostrt.vq.training.ema_update import apply_statistics
from hostrt.vq.training.fitting import checked_metric, fit_centers
from hostrt.vq.training.lloyd import unit_codes
from hostrt.vq.training.statistics import Statistics, gather

# The first batch is clustered from a sample of this many rows for each code, in this many iterations.
START_ROWS_PER_CODE, START_ITERATIONS = 16, 10
# k-means++ takes a step for each code, so a larger codebook starts from random rows.
MAX_GREEDY_CODES = 2048
# The age of a code that has not yet had a row of its own to start from. Such a code is a copy of
# code 0, and so loses every tie.
UNBORN = -1
# Only codes that had rows are moved, so their counts need no floor but against dividing by zero.
EPSILON = 1e-30
# A row within this cosine distance of its code is that code but for rounding.
SAME_DIRECTION = 1e-6


class BatchSummary(NamedTuple):
    """All that `Codebook.apply` needs of a batch, as arrays."""

    counts: Array  # (num_codes,)
    sums: Array  # (num_codes, code_dim)
    candidates: Array  # (n, code_dim): rows to start or revive codes from; usually there are none
    priorities: Array  # (n,)


class Codebook(Model):
    """Codes that follow the exponential moving average of their rows.

    The first batch starts the codes by k-means. A code that gets no rows stays where it is. It is
    dead once it is `grace_steps` old and its running count is under `dead_threshold` times the mean
    count, and then restarts from a row that the codebook serves badly. With `normalize`, every code
    has a root mean square of 1. With `metric="cosine"` only the rows' directions count, and every code
    has length 1. The same batches and `seed` give the same bits on the same device.
    """

    _KIND = "Codebook"
    metric = "l2"  # for a pickle that has none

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
        self._state: dict[str, Array] = {
            "codes": np.zeros((self.num_codes, self.code_dim), np.float32),
            "embed_sum": np.zeros((self.num_codes, self.code_dim), np.float32),
            "cluster_size": np.zeros(self.num_codes, np.float32),
            "ages": np.full(self.num_codes, UNBORN, np.int64),
            "steps": np.zeros((), np.int64),
            "revivals": np.zeros((), np.int64),
        }

    @property
    def codes(self) -> Array:
        """The codes, read-only. Later updates make a new array. They are zeros until the first."""
        view = self._state["codes"].view()
        view.flags.writeable = False
        return view

    @property
    def steps(self) -> int:
        """Updates so far, not counting those that had no usable row."""
        return int(self._state["steps"])

    @property
    def revivals(self) -> int:
        """How many times a dead code has been restarted."""
        return int(self._state["revivals"])

    @property
    def usage(self) -> float:
        """The share of the codes that are in use: started, and not under the dead threshold."""
        return float(np.mean((self._state["ages"] != UNBORN) & (self._state["cluster_size"] > 0) & ~self._starved()))

    @property
    def perplexity(self) -> float:
        """The exponential of the entropy of the running counts: `num_codes` if all are used alike."""
        sizes = self._state["cluster_size"].astype(np.float64)
        shares = sizes[sizes > 0] / sizes.sum()
        return float(np.exp(-np.sum(shares * np.log(shares)))) if len(shares) else 0.0

    def update(self, batch: Any, mask: Any = None) -> Any:
        """Learn from rows (..., code_dim), and give the indices (...) that they were assigned.

        A row is left out, with index -1, where `mask` (...) is false or it holds NaN or inf.
        """
        is_first = not self.steps
        indices, summary = self.gather(batch, mask)
        with device_of("Codebook", indices=indices).as_default():
            self.apply(summary)
        return self.encode(batch, mask) if is_first and self.steps else indices

    def encode(self, x: Any, mask: Any = None) -> Any:
        """The nearest code of each row of `x` (..., code_dim), or -1 where `update` would leave it out."""
        codes = self._started_codes()
        indices = apply_to_rows(
            "Codebook", partial(assign, codebook=codes, metric=self.metric), x, self.code_dim, (), np.int32
        )
        if mask is None:
            return indices
        return _placed_like(indices, np.where(_checked_mask(mask, indices.shape), np.asarray(indices), np.int32(-1)))

    def decode(self, indices: Any) -> Any:
        """The codes that `indices` name, and zeros for -1."""
        return decode_with("Codebook", self._started_codes(), indices)

    def gather(self, batch: Any, mask: Any = None) -> tuple[Any, BatchSummary]:
        """The first half of `update`, which changes nothing: a batch's indices, and its summary.

        Before the first `apply` there are no codes, so every index is -1.
        """
        batch = reals("Codebook", "batch", batch)
        rows = as_rows("Codebook", "batch", batch, self.code_dim)
        kept = np.ones(len(rows), bool) if mask is None else _checked_mask(mask, batch.shape[:-1]).ravel()
        wanted = int(np.count_nonzero(self._dead()))
        indices, distances, statistics = self._assign(rows, kept, with_distances=wanted > 0)
        random = np.random.default_rng([self.seed, self.steps])
        if self.steps:
            found = self._candidates(rows, np.where(indices >= 0, distances, 0), wanted, random)
        else:
            found = self._sample(rows, np.flatnonzero(indices >= 0), random)
            indices, statistics = np.full_like(indices, -1), Statistics(*map(np.zeros_like, statistics))
        return _placed_like(batch, indices.reshape(batch.shape[:-1])), BatchSummary(*statistics, *found)

    def apply(self, *summaries: BatchSummary) -> None:
        """The second half of `update`: take one step with the batches that `gather` summarized.

        Replicas that apply the same summaries in the same order stay bit-identical.
        """
        checked = [self._checked_summary(each) for each in summaries]
        offers = [Candidates(each.candidates, each.priorities) for each in checked]
        if not self.steps:
            if any(len(each.rows) for each in offers):
                self._start(np.concatenate([each.rows for each in offers]))
        elif any(each.counts.any() for each in checked):
            first, *others = (Statistics(each.counts, each.sums) for each in checked)
            self._step(sum(others, first), offers)

    def state_dict(self) -> dict[str, Array]:
        """A copy of everything that updates change, as arrays whose shapes never do."""
        return {name: array.copy() for name, array in self._state.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the `state_dict` of a codebook of this size."""
        try:
            loaded = {name: stored_array(state, name, own.dtype, own.shape) for name, own in self._state.items()}
        except ArgumentError as error:
            raise ArgumentError(f"Codebook: {error}") from None
        for name in ("cluster_size", "steps", "revivals"):
            if loaded[name].min() < 0:
                raise ArgumentError(f"Codebook: {name} must not be negative, got {loaded[name].min()}")
        self._state = loaded

    def _assign(self, rows: Operand, kept: Array, with_distances: bool) -> tuple[Array, Array, Statistics]:
        device = device_of("Codebook", batch=rows)
        codes, masked = as_float32(device, self._state["codes"]), not kept.all()
        indices, distances, total = [], [], None
        for piece, flags in in_batches(device, self.code_dim, rows, kept):
            values = as_float32(device, piece)
            found = assign(values, codes, metric=self.metric, return_distances=with_distances)
            nearest = found[0] if with_distances else found
            values = unit_rows(values) if self.metric == "cosine" else values
            statistics = gather(device, self.num_codes, values, nearest, flags if masked else None)
            total = statistics if total is None else total + statistics
            indices.append(np.where(flags, nearest.numpy(), np.int32(-1)))
            distances.append(found[1].numpy() if with_distances else np.zeros(len(flags), np.float32))
        assert total is not None  # even an empty batch is one piece
        return np.concatenate(indices), np.concatenate(distances), Statistics(*map(host_array, total))

    def _sample(self, rows: Operand, usable: Array, random: np.random.Generator) -> Candidates:
        """Rows to start from."""
        drawn = np.sort(random.permutation(usable)[: START_ROWS_PER_CODE * self.num_codes])
        return self._as_codes(Candidates(fetch_rows(rows, drawn), np.ones(len(drawn))))

    def _candidates(self, rows: Operand, distances: Array, count: int, random: np.random.Generator) -> Candidates:
        """Rows to revive from, drawn as k-means++ would draw them."""
        if self.metric == "cosine":
            distances = np.where(distances > SAME_DIRECTION, distances, 0)
            return self._as_codes(
                find_candidates(rows, lottery(distances, random), count + (count > 0))
            )  # one may be 0
        return self._as_codes(find_candidates(rows, lottery(distances, random), count, distances))

    def _as_codes(self, found: Candidates) -> Candidates:
        if not self.normalize and self.metric == "l2":
            return found
        has_direction = found.rows.any(axis=1)
        return Candidates(self._scaled(found.rows[has_direction]), found.priorities[has_direction])

    def _scaled(self, codes: Array) -> Array:
        return unit_codes(codes) if self.metric == "cosine" else _normalized(codes) if self.normalize else codes

    def _start(self, sample: Array) -> None:
        shards, codes = LocalShards([sample]), sample[distinct(sample)]
        if len(codes) > self.num_codes:
            init = "k-means++" if self.num_codes <= MAX_GREEDY_CODES else "random"
            shape = self.num_codes, self.code_dim
            options: dict[str, Any] = {"max_iter": START_ITERATIONS, "tol": 0, "spherical": self.metric == "cosine"}
            codes = self._scaled(fit_centers("Codebook", shards, shape, [self.seed], init=init, **options).centers)
        born = np.arange(self.num_codes) < len(codes)
        codes = codes[np.where(born, np.arange(self.num_codes), 0)]
        sizes = (
            (1 - self.decay) * np.bincount(shards.labels(partial(assign, codebook=codes)), minlength=self.num_codes)
        ).astype(np.float32)
        self._state = self._state | {
            "codes": codes,
            "embed_sum": codes * sizes[:, None],
            "cluster_size": sizes,
            "ages": np.where(born, np.int64(0), np.int64(UNBORN)),
            "steps": np.ones((), np.int64),
        }

    def _step(self, statistics: Statistics, offers: list[Candidates]) -> None:
        old, idle = self._state, statistics.counts == 0
        codes, embed_sum, sizes = apply_statistics(
            statistics,
            old["embed_sum"],
            old["cluster_size"],
            decay=self.decay,
            epsilon=EPSILON,
            normalize=self.normalize,
        )
        if self.metric == "cosine":
            idle, codes = idle | ~codes.any(axis=1), unit_codes(codes)
        codes[idle] = old["codes"][idle]
        if not (np.isfinite(codes).all() and np.isfinite(embed_sum).all()):
            raise ArgumentError("Codebook: the batch's sums must fit in float32, got an overflow; scale it down")
        unborn = old["ages"] == UNBORN
        ages = np.where(unborn, UNBORN, old["ages"] + 1)
        waiting = np.flatnonzero(self._dead() & idle)
        rows = _fresh_rows(offers, codes, len(waiting))
        restarted = waiting[: len(rows)]
        # A new code has the weight of one row, so that it moves freely to the rows that it wins.
        codes[restarted], embed_sum[restarted] = rows, (1 - self.decay) * rows
        sizes[restarted], ages[restarted] = 1 - self.decay, 0
        codes[ages == UNBORN] = codes[0]
        self._state = {
            "codes": codes,
            "embed_sum": embed_sum,
            "cluster_size": sizes,
            "ages": ages,
            "steps": np.array(self.steps + 1, np.int64),
            "revivals": np.array(self.revivals + np.count_nonzero(~unborn[restarted]), np.int64),
        }

    def _starved(self) -> Array:
        sizes = self._state["cluster_size"]
        starved: Array = sizes < self.dead_threshold * sizes.mean(dtype=np.float64)
        return starved

    def _dead(self) -> Array:
        ages = self._state["ages"]
        dead: Array = (ages == UNBORN) | (self._starved() & (ages >= self.grace_steps))
        return dead

    def _checked_summary(self, summary: Any) -> BatchSummary:
        if not (isinstance(summary, tuple) and len(summary) == len(BatchSummary._fields)):
            raise ArgumentError(f"Codebook: apply takes the summaries that gather gives, got {type(summary).__name__}")
        counts, sums, candidates, priorities = (host_array(reals("Codebook", "a summary", each)) for each in summary)
        expected = (self.num_codes,), (self.num_codes, self.code_dim), (priorities.size, self.code_dim)
        if (got := (counts.shape, sums.shape, candidates.shape)) != expected:
            raise ArgumentError(f"Codebook: a summary's counts, sums and candidates must be {expected}, got {got}")
        counts, sums, candidates = (np.asarray(each, np.float32) for each in (counts, sums, candidates))
        return BatchSummary(counts, sums, candidates, priorities.ravel())

    def _started_codes(self) -> Array:
        if not self.steps:
            raise NotFittedError("Codebook: it has no codes yet, as it starts from the data; call update first")
        return self._state["codes"]

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return parameters_of(self), self._state

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.load_state_dict(arrays)


def _checked_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    flags = host_array(operand("Codebook", "mask", mask))
    if flags.shape != shape or flags.dtype.kind not in "biuf":
        raise ArgumentError(f"Codebook: mask must be booleans of shape {shape}, got {flags.dtype} of {flags.shape}")
    return flags.astype(bool)


def _placed_like(model: Operand, array: Array) -> Operand:
    return model.device.tensor(array) if isinstance(model, Tensor) else array


def _normalized(rows: Array) -> Array:
    root_mean_square = np.sqrt(np.mean(np.square(rows, dtype=np.float64), axis=1, keepdims=True))
    return np.asarray(rows / np.where(root_mean_square > 0, root_mean_square, 1), np.float32)


def _fresh_rows(offers: list[Candidates], codes: Array, count: int) -> Array:
    """The best `count` offered rows that differ from each other and from every code."""
    rows = merge_candidates(offers, sum(len(each.rows) for each in offers)).rows
    if not (count and len(rows)):
        return rows[:0]
    first_seen = distinct(np.concatenate([codes, rows])) - len(codes)
    return np.take(rows, first_seen[first_seen >= 0][:count], axis=0)
