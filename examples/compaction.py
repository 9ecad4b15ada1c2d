"""A scan and a compaction in one graph, whose last launch is sized on the device and whose threshold is a variable."""

from pathlib import Path

import numpy as np

import hostrt

COUNT = 100_000


def main() -> None:
    dev = hostrt.Device(registry=hostrt.compile(Path(__file__).with_suffix(".slang")))
    array = np.random.default_rng(0).random(COUNT, np.float32)
    values, kept, threshold = dev.tensor(array), dev.empty(COUNT), hostrt.Variable("threshold", 0.0)

    with dev.capture() as graph:
        starts = dev.call("count_kept", values=values, threshold=threshold)
        total = dev.call("scan", group_starts=starts)
        dev.dispatch("compact", values=values, group_starts=starts, kept=kept, threshold=threshold)
        dev.dispatch("take_roots", total, total=total, kept=kept)

    for level in (0.5, 0.75, 1.0):
        graph.replay(threshold=level)
        roots = kept[: total.item()].numpy()
        np.testing.assert_allclose(roots, np.sqrt(array[array > level]), rtol=1e-6)
        print(f"{len(roots):,} of {COUNT:,} values are above {level}")


if __name__ == "__main__":
    main()
