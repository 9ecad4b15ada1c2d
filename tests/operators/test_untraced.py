"""Rows of every kind for a function that is run, not traced; and the size of an operator's parts."""

import dask.array as da
import numpy as np
import pytest

import hostrt
from hostrt.operators.untraced import map_parts

ROWS = np.arange(60, dtype=np.float32).reshape(4, 5, 3)
OUTPUTS = [((), np.float32), ((2,), np.int32)]


@pytest.mark.parametrize("kind", [np.ndarray, hostrt.Tensor, da.Array])
def test_results_are_of_the_rows_kind(dev, kind):
    def function(matrix):
        heights.append(len(matrix))
        return matrix.sum(axis=1), matrix[:, :2].astype(np.int32)

    heights = []
    rows = {np.ndarray: ROWS, hostrt.Tensor: dev.tensor(ROWS), da.Array: da.from_array(ROWS, (2, 5, 2))}[kind]
    results = map_parts("rows", function, rows, OUTPUTS, most=7, on_host=True)
    assert [type(each) for each in results] == [kind, kind]
    sums, firsts = (each.compute(scheduler="synchronous") if kind is da.Array else np.asarray(each) for each in results)
    assert (sums.tolist(), firsts.tolist(), max(heights)) == (ROWS.sum(axis=2).tolist(), ROWS[..., :2].tolist(), 7)


def test_part_bytes_limits_an_upload(dev):
    @hostrt.operator(rows="x", part_bytes=2 * ROWS[0].nbytes)
    def copied(x):
        heights.add(len(x))
        (result := x.device.empty(x.shape)).copy_from(x)
        return result

    heights = set()
    assert (copied(ROWS).tolist(), heights) == (ROWS.tolist(), {2})
    with pytest.raises(hostrt.ArgumentError, match="part_bytes must be a positive integer"):
        hostrt.operator(rows="x", part_bytes=0)(lambda x: x)
