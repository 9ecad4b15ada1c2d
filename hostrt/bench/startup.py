"""The time to a first result in a new process, first with no pipelines in any cache, and then with that run's."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hostrt.bench.timing import Bench, Record
from hostrt.bench.vq_data import Shape, shrunk
from hostrt.compare import assert_matches
from hostrt.errors import Error
from hostrt.runtime import Device

SHAPE = Shape(100_000, 64, 256)
# The folders of hostrt's cache and of the drivers' own.
CACHE_VARIABLES = "HOSTRT_CACHE", "MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH"
_PROGRAM = """
import json, sys, time

def step(name, statement):
    started = time.perf_counter()
    exec(statement, globals())
    times[name] = time.perf_counter() - started

times, (backend, index, rows, code_dim, num_codes) = {}, json.loads(sys.argv[1])
step("import NumPy", "import numpy as np")
step("import hostrt", "import hostrt; from hostrt.vq import KMeans")
step("open the device", "device = hostrt.Device(backend, index, checked=False)")
x = np.random.default_rng(0).standard_normal((rows, code_dim), np.float32)
with device, device.as_default():
    for name in ("first fit", "second fit"):
        step(name, "model = KMeans(num_codes, max_iter=20, random_state=0).fit(x)")
    inertia = np.square(x - model.cluster_centers_[model.labels_]).sum(dtype=np.float64)
    print(json.dumps([times, device.statistics()["pipelines_created"], model.inertia_ / inertia]))
"""


def measure(bench: Bench) -> Iterator[Record]:
    """A record for each step and state of the caches. The first fit includes compiling its pipelines."""
    (shape,) = shrunk((SHAPE,), bench.shrink)
    with tempfile.TemporaryDirectory() as folder:
        for caches in ("cold", "warm"):
            runs = {device.backend: _run(device, shape, Path(folder, device.backend)) for device in bench.devices}
            for step in runs[bench.devices[0].backend][0]:
                record: Record = {"row": step, "data": f"{caches} caches"}
                record["times"] = {backend: {"wall": times[step]} for backend, (times, _) in runs.items()}
                yield record | (
                    {"pipelines": {name: run[1] for name, run in runs.items()}} if step == "first fit" else {}
                )


def _run(device: Device, shape: Shape, caches: Path) -> tuple[dict[str, float], int]:
    """The seconds of each step, and the number of pipelines."""
    caches.mkdir(exist_ok=True)
    command = [sys.executable, "-c", _PROGRAM, json.dumps([device.backend, device.info.index, *shape])]
    environment = os.environ | dict.fromkeys(CACHE_VARIABLES, str(caches))
    # The folder that holds this very hostrt comes first in the new process's path.
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise Error(f"bench: the new process failed: {done.stderr.strip()}")
    times, pipelines, ratio = json.loads(done.stdout.splitlines()[-1])
    assert_matches(ratio, 1.0, name="inertia, as a share of the right one", rtol=1e-5)
    return times, pipelines
