"""Between PyTorch's tensors and the arrays that hostrt's operators stream.

`Tensor.numpy` and `torch.from_numpy` both leave a tensor that can never be resized, so no tensor that a user sees
goes through them.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hostrt.runtime.host_arrays import as_array


def to_array(tensor: torch.Tensor, what: str = "a tensor") -> NDArray[Any]:
    """A view, if the tensor is on the CPU. It must not be kept, since resizing the tensor frees its memory."""
    return as_array(tensor.detach().cpu(), what)


def to_operand(tensor: torch.Tensor) -> Any:
    """As an operator takes it: a CUDA tensor as it is, and any other as an array."""
    return tensor if tensor.is_cuda else to_array(tensor)


def to_tensor(array: NDArray[Any], device: torch.device | str = "cpu") -> torch.Tensor:
    """A copy."""
    if array.dtype.name == "bfloat16":  # which PyTorch does not take from NumPy
        return torch.tensor(array.view(np.int16), device=device).view(torch.bfloat16)
    return torch.tensor(array, device=device)


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """As `Tensor.to`, which takes microseconds even when it has nothing to do."""
    return tensor if tensor.device == device else tensor.to(device)
