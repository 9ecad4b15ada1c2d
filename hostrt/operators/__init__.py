"""`hostrt.operator`, which makes an operator of a Python function that calls kernels, and calling a Kernel itself."""

from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.decorator import operator
from hostrt.operators.kinds import is_array
from hostrt.operators.tracing import current_device
from hostrt.registry import Kernel
from hostrt.runtime import Tensor, Texture
from hostrt.runtime.binding.names import flattened
from hostrt.runtime.dlpack import is_cuda_tensor

__all__ = ["operator"]


def _call_kernel(kernel: Kernel, threads: Any = None, /, *misplaced: Any, **arguments: Any) -> Any:
    """`Device.call`, on the device of the tensors, or on the default one if there are none."""
    for value in arguments.values():
        if type(value) is Tensor and not misplaced:
            return value.device.call_kernel(kernel, threads, arguments)
    if misplaced or (is_array(threads) and (np.ndim(threads) > 1 or "float" in str(getattr(threads, "dtype", "")))):
        names = ", ".join(f"{each.name}=..." for each in kernel.buffers if each.required)
        raise ArgumentError(f"{kernel.name}: only threads go by position; pass buffers by name: {kernel.name}({names})")
    values = [*flattened(arguments).values(), threads]
    device = next((each.device for each in values if isinstance(each, Tensor | Texture)), None)
    if device is None and any(map(is_cuda_tensor, values)):
        return _on_cuda(kernel, threads, **arguments)
    return (device or current_device()).call_kernel(kernel, threads, arguments)


@operator
def _on_cuda(kernel: Kernel, threads: Any, /, **arguments: Any) -> Any:
    return kernel(threads, **arguments)


Kernel.__call__ = _call_kernel
