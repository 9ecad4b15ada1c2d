"""The distance from every row to every center."""

import numpy as np

from hostrt.backends.protocol import submission_work
from hostrt.integers import spans
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import as_float32
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.frames import Frame, for_tensors, is_wide, sample_positions
from hostrt.vq.matrices import unit_rows
from hostrt.vq.nearest.float64 import LIMIT, REPORTING, ROUNDING, UNDERFLOW, euclidean, pair_spans


def all_distances(rows: Operand, centers: Array, cosine: bool = False) -> Operand:
    """Euclidean, or 1 - cos, in the centers' dtype. A row with NaN or inf gets distances that are not finite."""
    device = default_device()
    if isinstance(rows, Tensor) and is_wide(centers) and (frame := for_tensors(centers, may_centre=not cosine)):
        rows, centers = frame.on_device(device, rows), frame.rounded(centers)
    if not (is_wide(rows) or is_wide(centers)):
        return _of_float32(device, rows, centers, cosine)
    rows, exact_centers = np.asarray(rows, np.float64), centers.astype(np.float64)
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
    x, codebook = as_float32(device, rows), as_float32(device, centers)
    x, codebook = (unit_rows(x), unit_rows(codebook)) if cosine else (x, codebook)
    result: Tensor = device.empty((len(x), len(codebook)))
    shared = {"x": x, "codebook": codebook, "result": result, "aligned": x.shape[1] % 4 == 0, "cosine": cosine}
    for span in spans(len(x), max(1, submission_work(device.info) // codebook.size)):
        builtin("vq_distances")(first_row=span.start, rows=span.stop - span.start, **shared)
    return result
