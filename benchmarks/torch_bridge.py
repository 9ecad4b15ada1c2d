"""What crossing host memory costs: hostrt.torch beside PyTorch's CPU kernels and hostrt on resident tensors."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

import hostrt
import hostrt.torch
from hostrt import nn, vq
from hostrt.cli.options import add_device_options
from hostrt.runtime.debug.bandwidth import warm_up

# Each call is repeated within these bounds, to fill about this long.
MIN_REPEATS, MAX_REPEATS, BUDGET_S = 3, 25, 0.25
# The operator, its arguments and its input. A software device gets a batch this many times smaller.
POOLING = [
    ("max_pool2d", (3, 2, 1), (1, 64, 112, 112)),
    ("max_pool2d", (3, 2, 1), (16, 64, 112, 112)),
    ("avg_pool2d", (2, 2, 0), (16, 256, 56, 56)),
    ("adaptive_avg_pool2d", (1,), (64, 2048, 7, 7)),
    ("max_pool2d", (13, 1, 6), (4, 512, 40, 40)),
]
# Rows, their size, and codes. A software device gets only the first.
QUANTIZING = [(1024, 64, 512), (16384, 64, 1024), (16384, 128, 8192)]
SOFTWARE_DIVISOR = 16

Call = Callable[[], Any]


class Row(NamedTuple):
    work: str
    cpu: Call
    bridged: Call
    resident: Call
    verify: Callable[[Any, Any], None]


def pooling_rows(device: hostrt.Device, divisor: int) -> Iterator[Row]:
    for name, arguments, (batch, *others) in POOLING[divisor > 1 :]:
        x = torch.randn(max(batch // divisor, 1), *others)
        yield Row(
            f"{name} {'/'.join(map(str, arguments))}, {'x'.join(map(str, x.shape))}",
            partial(getattr(torch.nn.functional, name), x, *arguments),
            partial(getattr(hostrt.torch, name), x, *arguments),
            partial(getattr(nn, name), device.tensor(x), *arguments),
            torch.testing.assert_close,
        )


def quantizing_rows(device: hostrt.Device, divisor: int) -> Iterator[Row]:
    for rows, code_dim, num_codes in QUANTIZING[: 1 if divisor > 1 else None]:
        x, layer = torch.randn(rows // divisor, code_dim), hostrt.torch.VectorQuantize(num_codes, code_dim).eval()
        layer.codes.normal_()
        yield Row(
            f"VectorQuantize in eval mode, {len(x):,} x {code_dim}, {num_codes:,} codes",
            partial(quantize_on_cpu, x, layer.codes),
            partial(layer, x),
            partial(quantize_resident, device.tensor(x), device.tensor(layer.codes)),
            verify_indices,
        )


def quantize_on_cpu(x: torch.Tensor, codes: torch.Tensor) -> tuple[torch.Tensor, ...]:
    indices = torch.addmm(codes.square().sum(1), x, codes.T, alpha=-2).argmin(1)
    quantized = codes[indices]
    return quantized, indices, torch.nn.functional.mse_loss(quantized, x)


def quantize_resident(x: hostrt.Tensor, codes: hostrt.Tensor) -> Any:
    return vq.lookup(codes, vq.assign(x, codes))


def verify_indices(got: Any, expected: Any) -> None:
    """The CPU's matrix product may misjudge a near tie."""
    if (got[1] != expected[1]).sum() > 1 + len(got[1]) // 1000:
        raise AssertionError("hostrt and PyTorch chose different codes")


def seconds(call: Call, wait: Call) -> float:
    call()
    wait()
    times: list[float] = []
    while len(times) < MIN_REPEATS or (len(times) < MAX_REPEATS and sum(times) < BUDGET_S):
        started = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_device_options(parser)
    options = parser.parse_args()
    torch.manual_seed(0)
    with hostrt.Device(options.backend, options.device, checked=False) as device, device.as_default():
        divisor = SOFTWARE_DIVISOR if device.info.kind == "software" else 1
        rows = [*pooling_rows(device, divisor), *quantizing_rows(device, divisor)]
        warm_up(rows[1].resident, device.wait)
        print(
            f"{device.name} on {device.backend}; PyTorch {torch.__version__} on {torch.get_num_threads()} CPU threads."
        )
        print("Median wall time of a forward call in float32, in milliseconds.\n")
        print("| Work | PyTorch CPU | hostrt.torch | hostrt, resident | Crossing's share | Speed-up over CPU |")
        print("|---|--:|--:|--:|--:|--:|")
        for row in rows:
            row.verify(row.bridged(), row.cpu())
            cpu, bridged, resident = (seconds(call, device.wait) for call in (row.cpu, row.bridged, row.resident))
            times = " | ".join(f"{each * 1e3:,.2f}" for each in (cpu, bridged, resident))
            print(f"| {row.work} | {times} | {1 - resident / bridged:.0%} | {cpu / bridged:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
