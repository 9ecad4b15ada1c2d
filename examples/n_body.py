"""Two galaxies collide: an array of structs, a constant buffer and a matrix, in one operator. Needs Pillow."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import hostrt

KERNELS = hostrt.compile(Path(__file__).with_suffix(".slang"))
STEP, DRAW = KERNELS.find("step"), KERNELS.find("draw")
PHYSICS = {"seconds": 0.02, "softening": 0.1}
VIEW = np.array([[1, 0, 0], [0, 0.8, 0.6]]) / 7
SIZE, STEPS_PER_FRAME = 256, 5


def galaxies(count: int) -> NDArray[np.void]:
    """Two turning discs, each around a heavy core."""
    rng, bodies = np.random.default_rng(0), np.zeros(count, STEP.dtype_of("bodies"))
    radius, angle = rng.uniform(0.25, 0.9, (count, 1)), rng.uniform(0, 2 * np.pi, count)
    outward = np.stack([np.cos(angle), np.sin(angle), np.zeros(count)], axis=1)
    outward[:2] = 0
    side = np.resize([1, -1], (count, 1))
    bodies["position"] = side * [1.6, 0.7, 0.2] + radius * outward
    bodies["velocity"] = side * [-0.35, 0.15, 0] + np.cross([0, 0, 1], outward) / np.sqrt(radius)
    bodies["mass"] = np.where(np.arange(count) < 2, 1, 0.2 / count)
    return bodies


@hostrt.operator
def next_frame(bodies: hostrt.Tensor) -> tuple[hostrt.Tensor, hostrt.Tensor]:
    """The bodies a few steps later, and a picture of their density."""
    for _ in range(STEPS_PER_FRAME):
        bodies = STEP(bodies=bodies, physics=PHYSICS)
    return bodies, DRAW(bodies=bodies, size=SIZE, view=VIEW)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="n_body.gif")
    parser.add_argument("--bodies", type=int, default=2048)
    parser.add_argument("--frames", type=int, default=100)
    options = parser.parse_args()

    bodies, frames = hostrt.Device().tensor(galaxies(options.bodies)), []
    for _ in range(options.frames):
        bodies, density = next_frame(bodies)
        frames.append(Image.fromarray((255 * (1 - 0.3 ** density.numpy())).astype(np.uint8)))
    frames[0].save(options.output, save_all=True, append_images=frames[1:], duration=40, loop=0)
    print(f"wrote {len(frames)} frames to {options.output}")


if __name__ == "__main__":
    main()
