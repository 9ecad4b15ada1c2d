"""A column of grains collapses: a neighbour grid from a sort, and a Slang function for the contacts. Needs Pillow."""

import argparse

import numpy as np
from PIL import Image

import hostrt
from hostrt import Tensor, ops

# Lengths are in diameters of a grain. A cell is that wide, so a grain touches only those in the nine cells around it.
CONTACTS = hostrt.function("""
float2 contacts(float2 position, float2 velocity, int2 cell, int side, float stiffness, float damping,
                StructuredBuffer<float2> positions, StructuredBuffer<float2> velocities, StructuredBuffer<int> starts) {
    float2 force = stiffness * (clamp(position, 1, side - 1) - position);  // from the walls
    int2 low = max(cell - 1, 0), high = min(cell + 1, side - 1);
    for (int row = low.y; row <= high.y; row++)
        for (int other = starts[row * side + low.x]; other < starts[row * side + high.x + 1]; other++) {
            float2 apart = position - positions[other];
            float gap = length(apart);
            if (gap == 0 || gap >= 1) continue;
            float parting = dot(velocity - velocities[other], apart / gap);
            force += (stiffness * (1 - gap) - damping * parting) * apart / gap;
        }
    return force;
}""")
STIFFNESS, DAMPING, GRAVITY, SECONDS = 2000.0, 8.0, 4.0, 0.01
PIXELS = 4  # across a cell


@hostrt.operator
def step(positions: Tensor, velocities: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The grains a moment later, in another order. The box is `side` cells wide and high."""
    cells = ops.clip(positions, 0, side - 1).astype("int32")
    keys = cells[:, 1] * side + cells[:, 0]
    order = ops.argsort(keys)
    positions, velocities = positions[order], velocities[order]
    # The grains of cell k are now those from starts[k] up to starts[k + 1].
    starts = ops.searchsorted(keys[order], positions.device.arange(side * side + 1))
    grid = {"positions": positions, "velocities": velocities, "starts": starts}
    forces = CONTACTS(positions, velocities, cells[order], side, STIFFNESS, DAMPING, **grid)
    forces[:, 1] -= GRAVITY
    velocities = velocities + SECONDS * forces
    return positions + SECONDS * velocities, velocities


def column(side: int) -> np.ndarray:
    """Grains on a loose lattice by the left wall."""
    lattice = np.mgrid[1 : 0.4 * side : 1.1, 1 : 0.9 * side : 1.1].reshape(2, -1).T
    return lattice + np.random.default_rng(0).uniform(0, 0.1, lattice.shape)


def draw(positions: Tensor, velocities: Tensor, side: int) -> Tensor:
    """A square for each grain, from blue at rest to orange."""
    size, dev = side * PIXELS, positions.device
    heat = ops.tanh(ops.hypot(velocities[:, 0], velocities[:, 1]) / 12)[:, None, None, None]
    pixels = ops.clip((positions * PIXELS).astype("int32")[..., None] + dev.arange(-1, 2), 0, size - 1)
    picture = dev.zeros((size, size, 3), "uint8")
    picture[pixels[:, 1, :, None], pixels[:, 0, None, :]] = [40, 110, 255] + heat * [215, 70, -215]
    return picture[::-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="particles.png")
    parser.add_argument("--side", type=int, default=128, help="of the box, in grains (default: 128)")
    parser.add_argument("--steps", type=int, default=800)
    options = parser.parse_args()
    if options.side < 3:
        parser.error(f"--side must be at least 3, got {options.side}")

    dev = hostrt.default_device()
    positions = dev.tensor(column(options.side), "float32")
    velocities = dev.zeros(positions.shape)
    for _ in range(options.steps):
        positions, velocities = step(positions, velocities, options.side)
    Image.fromarray(draw(positions, velocities, options.side).numpy()).save(options.output)
    print(f"wrote {len(positions):,} grains to {options.output}")


if __name__ == "__main__":
    main()
