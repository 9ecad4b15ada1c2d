"""shaders/core/products.slang."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.snippets import snippet

FACTORS = """import products; StructuredBuffer<int> x, y; RWStructuredBuffer<int> result;
struct Rows : IFactor<int> {
    int at(uint line, uint step) { return line < 70 && step < 11 ? x[line * 11 + step] : 0; }
};
struct Columns : IFactor<int> {
    override bool runs_along_steps() { return false; }
    int at(uint line, uint step) { return line < 70 && step < 11 ? y[step * 70 + line] : 0; }
};"""


@pytest.mark.parametrize(
    ("side", "threads"),
    [(64, 256), *(pytest.param(*each, marks=pytest.mark.exhaustive) for each in ((64, 128), (128, 128), (128, 256)))],
)
def test_one_workgroup_takes_several_tiles(dev, side, threads):
    kernel = snippet(
        FACTORS,
        f"""for (uint top = 0; top < 70; top += {side}) for (uint start = 0; start < 70; start += {side}) {{
            let tile = Tile<int, {side}, {threads}>.product(Rows(), Columns(), uint2(top, start), 11, lane);
            for (uint i = 0; i < tile.ROWS; i++) for (uint j = 0; j < tile.COLUMNS; j++)
                if (max(tile.row(i), tile.column(j)) < 70) result[tile.row(i) * 70 + tile.column(j)] = tile.sums[i][j];
        }}""",
        threads=threads,
    )
    x, y = (np.random.default_rng(0).integers(-99, 99, shape, np.int32) for shape in ((70, 11), (11, 70)))
    dev.dispatch(kernel, threads, x=dev.tensor(x), y=dev.tensor(y), result=(result := dev.empty((70, 70), "i32")))
    assert_array_equal(result.numpy(), x @ y)
