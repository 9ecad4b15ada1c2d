"""The distance from every row to every center."""

import numpy as np

from hostrt.backends.protocol import submission_work
from hostrt.ops.arguments import Array, Operand
from hostrt.ops.batches import spans
from hostrt.ops.calls import run
from hostrt.ops.copy import as_float32, host_array
from hostrt.ops.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.frames import Frame, for_tensors, is_wide, sample_positions
from hostrt.vq.matrices import unit_rows
from hostrt.vq.nearest.float64 import LIMIT, REPORTING, ROUNDING, UNDERFLOW, euclidean, pair_spans


def all_distances(device: Device, rows: Operand, centers: Array, cosine: bool = False) -> Operand:
    """Euclidean, or 1 - cos, in the centers' dtype. A row with NaN or inf gets distances that are not finite."""
    if isinstance(rows, Tensor) and is_wide(centers) and (frame := for_tensors(centers, may_centre=not cosine)):
        rows, centers = frame.on_device(device, rows), frame.rounded(centers)
    if not (is_wide(rows) or is_wide(centers)):
        return _of_float32(device, rows, centers, cosine)
    rows, exact_centers = np.asarray(host_array(rows), np.float64), centers.astype(np.float64)
    frame = Frame(each_row=True) if cosine else Frame.of(exact_centers[sample_positions(len(centers))])
    rounded = frame.rounded(rows, LIMIT)
    rough = _of_float32(device, rounded, frame.rounded(centers, LIMIT), cosine).numpy()
    distances = Frame(None, frame.exponent).restored(rough)
    if not cosine:  # those that rounding may have spoilt are measured again
        lengths = np.linalg.norm(rounded.astype(np.float64), axis=1, keepdims=True)
        is_doubtful = (ROUNDING * lengths + UNDERFLOW > REPORTING * rough) | (lengths + rough >= LIMIT / 2)
        askers, codes = np.nonzero(is_doubtful & np.isfinite(rough))
        for span in pair_spans(device, len(askers), rows.shape[1]):
            distances[askers[span], codes[span]] = euclidean(device, rows[askers[span]], exact_centers[codes[span]])
    with np.errstate(over="ignore"):
        return distances.astype(centers.dtype, copy=False)


def _of_float32(device: Device, rows: Operand, centers: Array, cosine: bool) -> Tensor:
    tensors = as_float32(device, rows), as_float32(device, centers)
    distances: Tensor = run(_plan, [*map(unit_rows, tensors)] if cosine else tensors, (cosine,))
    return distances


def _plan(plan: Builder, x: Slot, codebook: Slot, cosine: bool) -> Slot:
    (num_codes, code_dim), result = codebook.shape, plan.empty((x.shape[0], codebook.shape[0]))
    shared = {"x": x, "codebook": codebook, "result": result, "code_dim": code_dim, "num_codes": num_codes}
    for span in spans(x.shape[0], max(1, submission_work(plan.info) // codebook.size)):
        rows = span.stop - span.start
        part = {"first_row": span.start, "rows": rows, "aligned": code_dim % 4 == 0, "cosine": cosine}
        plan.dispatch(builtin("vq_distances"), rows * codebook.size, **shared, **part)
    return result
