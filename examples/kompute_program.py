"""A plain Kompute program, with its own Manager and Tensors, that runs one of hostrt's kernels by name. Needs kp."""

import kp
import numpy as np

import hostrt


def main() -> None:
    manager = kp.Manager()
    image = manager.tensor(np.arange(16, dtype=np.float32))
    pooled = manager.tensor(np.zeros(4, np.float32))
    indices = manager.tensor_t(np.zeros(4, np.int32))

    algorithm = hostrt.kompute.algorithm(
        manager,
        "max_pool_2d",
        input=image,
        output=pooled,
        indices=indices,
        batch_size=1,
        channels=1,
        input_height=4,
        input_width=4,
        output_height=2,
        output_width=2,
        kernel_size=2,
        stride=2,
        padding=0,
    )

    sequence = manager.sequence()
    sequence.record(kp.OpTensorSyncDevice([image]))
    sequence.record(kp.OpAlgoDispatch(algorithm))
    sequence.record(kp.OpTensorSyncLocal([pooled, indices]))
    sequence.eval()
    print(f"maxima {pooled.data().tolist()} at {indices.data().tolist()}")


if __name__ == "__main__":
    main()
