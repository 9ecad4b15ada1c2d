"""Checks of the variants of `matmul`."""

import numpy as np

from hostrt import ops
from hostrt.operators.kernels import builtin
from hostrt.ops.product_methods import NAME, tilings
from hostrt.ops.products import product
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime import Device
from hostrt.testing.checks.check import blaming, check
from hostrt.testing.references.products import assert_product, random_operand


@check("f32", "f64", "i32", "i64")
def _matmul(device: Device, dtype: str) -> None:
    if unsupported_reason(builtin(NAME, dtype), device.info):
        return
    random = np.random.default_rng(0)
    x, y = random_operand(random, (2, 131, 45), dtype), random_operand(random, (2, 45, 70), dtype)
    for tiling in tilings(device.info, dtype, False):
        with blaming(tiling.kernel.variant):
            assert_product(product(device.tensor(x), device.tensor(y), tiling).numpy(), x, y)
    x, y = random_operand(random, (3, 9001), dtype), random_operand(random, (9001, 5), dtype)
    assert_product(ops.matmul(x, y), x, y)


@check()
def _matmul_of_float16(device: Device) -> None:
    """With the subnormals, infinities and roundings that Vulkan leaves to the device."""
    random = np.random.default_rng(0)
    x, y = random_operand(random, (261, 45), "f16"), random_operand(random, (45, 264), "f16")
    x[0] *= 2.0**-18
    x[1], x[2, 3], x[3, -1] = 2.0**15, np.inf, np.nan
    for tiling in tilings(device.info, "f32", True):
        with blaming(tiling.kernel.variant):
            assert_product(product(device.tensor(x), device.tensor(y), tiling).numpy(), x, y)
    assert_product(ops.matmul(x[:4], y), x[:4], y)
