"""What checked mode and strict mode cost, as a kernel's tensors grow. Run `python benchmarks/strict_mode.py`.

On a software driver it gives CPU time, which is that of all the driver's threads.
"""

import time

import numpy as np

import hostrt
from hostrt.runtime.debug.checked import STRICT, Mode
from hostrt.tables import table

SIZES = (2**16, 2**20, 2**22, 2**24)
MODES: dict[str, Mode] = {"unchecked": False, "checked": True, "strict": STRICT}
SOURCE = """
import attributes;
import storage;

[shape("count")] StructuredBuffer<float> x;
[shape("count")] RWStructuredBuffer<float> y;

[grid("fold(count)")] [shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uniform uint count) {
    uint at = folded_index(id);
    if (at < count) y[at] += 2 * x[at];
}
"""


def milliseconds(device: hostrt.Device, kernel: hostrt.Kernel, size: int) -> str:
    """The best of three calls, of which the first compiles."""
    clock = time.process_time if device.info.kind == "software" else time.perf_counter
    x, y, seconds = device.tensor(np.ones(size, np.float32)), device.tensor(np.zeros(size, np.float32)), []
    for _ in range(3):
        started = clock()
        device.dispatch(kernel, x=x, y=y)
        device.wait()
        seconds.append(clock() - started)
    np.testing.assert_array_equal(y, np.full(size, 6))
    return f"{min(seconds) * 1e3:,.2f}"


def main() -> None:
    kernel, rows = hostrt.kernel(SOURCE), []
    for name, mode in MODES.items():
        with hostrt.Device("vulkan", checked=mode) as device:
            rows.append((name, *(milliseconds(device, kernel, size) for size in SIZES)))
    print(device.name, table(("ms for so many elements", *(f"{size:,}" for size in SIZES)), rows), sep="\n")


if __name__ == "__main__":
    main()
