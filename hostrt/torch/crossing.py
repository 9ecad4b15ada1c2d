"""Between PyTorch's tensors and the arrays that hostrt's operators stream. On the CPU neither way copies."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hostrt.registry.kernel import DTYPES


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    if tensor.dtype == torch.bfloat16:  # which PyTorch does not give to NumPy
        return tensor.detach().resolve_neg().view(torch.int16).numpy(force=True).view(DTYPES["bf16"])
    return tensor.numpy(force=True)


def to_tensor(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)
