"""Starting a `Codebook` from its first batch, by k-means."""

from typing import Any

import numpy as np

from hostrt.operators.arguments import Array, Operand, device_of
from hostrt.vq.codebook.state import UNBORN, CodebookState, KeptState, overflow_error
from hostrt.vq.codebook.step import Rule
from hostrt.vq.codebook.summary import BatchSummary, check_resolved
from hostrt.vq.frames import PLAIN, Frame, exponent_of, is_wide
from hostrt.vq.kmeans.lloyd import fit_centers
from hostrt.vq.kmeans.shards import LocalShards
from hostrt.vq.matrices import distinct, mapped, rows_at, unit_rows
from hostrt.vq.nearest.assign import assign
from hostrt.vq.rows import encode_with

# The first batch is clustered from a sample of this many rows for each code, in this many iterations.
START_ROWS_PER_CODE, START_ITERATIONS = 16, 10


def first_summary(rule: Rule, num_codes: int, rows: Operand, mask: Operand | None) -> BatchSummary:
    """A summary with no counts, whose candidates are a sample of the matrix's usable rows."""
    device, code_dim = device_of("Codebook", batch=rows), rows.shape[1]
    origin = device.zeros((1, code_dim))  # from which a row with NaN or inf gets -1
    if is_wide(rows):
        usable = np.asarray(mapped(rows, lambda part: np.isfinite(part).all(axis=1, keepdims=True), 1, bool))[:, 0]
    else:
        usable = np.asarray(encode_with("Codebook", origin, "l2", rows)) >= 0
    if mask is not None:
        usable &= np.asarray(mask, bool).ravel()
    drawn = np.random.default_rng([rule.seed, 0]).permutation(np.flatnonzero(usable))
    sample = rows_at(rows, np.sort(drawn[: START_ROWS_PER_CODE * num_codes]))
    if rule.code_length(code_dim):
        with device.as_default():
            sample = _scaled(rule, Frame(each_row=True).rounded(sample[sample.any(axis=1)]))
    elif not is_wide(rows):
        sample = sample.astype(np.float32)
    counts, sums = np.zeros(num_codes, np.float32), np.zeros((num_codes, code_dim), np.float32)
    return BatchSummary(counts, sums, sample, np.ones(len(sample), np.float32))


def first_state(rule: Rule, num_codes: int, sample: Array, revivals: int) -> KeptState:
    """The state after one step. If the sample has too few distinct rows, the other codes are copies of code 0."""
    original, frame = sample, Frame.of(sample) if is_wide(sample) else PLAIN
    sample = frame.rounded(original)
    codes = sample[distinct(sample)]
    if len(codes) > num_codes:
        options: dict[str, Any] = {"max_iter": START_ITERATIONS, "tol": 0, "spherical": rule.metric == "cosine"}
        scaling = Frame(None, exponent_of(sample))
        shards, shape = LocalShards([sample], frame=scaling), (num_codes, sample.shape[1])
        centers = fit_centers("Codebook", shards, shape, [rule.seed], **options).centers
        codes = scaling.restored(centers).astype(np.float32)
        if rule.code_length(sample.shape[1]):
            codes = _scaled(rule, codes)
    born = np.arange(num_codes) < len(codes)
    codes = codes[np.where(born, np.arange(num_codes), 0)]
    labels = assign(sample, codes)
    if is_wide(original):
        check_resolved(frame, rule, codes, original, labels)
    counts = np.bincount(labels, minlength=num_codes)
    sizes = ((1 - rule.decay) * counts).astype(np.float32)
    with np.errstate(over="ignore"):
        embed_sum = codes * sizes[:, None]
    if not np.isfinite(embed_sum).all():
        raise overflow_error()
    return KeptState.of(CodebookState(codes, embed_sum, sizes, np.where(born, 0, UNBORN), 1, revivals), frame)


def _scaled(rule: Rule, rows: Array) -> Array:
    return np.asarray(unit_rows(rows) * np.float32(rule.code_length(rows.shape[1])))
