"""Kernels of a few lines, compiled once for all backends."""

from functools import cache

import hostrt


@cache
def snippet(declarations, body, parameters="", attributes="", threads=1):
    """`id` is the thread, and `lane` its place in the workgroup. The body starts on line 4."""
    parameters = ", ".join(filter(None, ["uint3 id : SV_DispatchThreadID, uint lane : SV_GroupIndex", parameters]))
    return hostrt.kernel(
        f"import attributes; {' '.join(declarations.splitlines())}\n"
        f'{attributes} [shader("compute")] [numthreads({threads}, 1, 1)]\n'
        f"void main({parameters}) {{\n{body}\n}}"
    )


def outputs(device, kernel, count, dtype="f32", threads=1, /, **arguments):
    """What the kernel writes to its buffer `result`, as a list."""
    result = device.zeros(count, dtype)
    device.dispatch(kernel, threads, result=result, **arguments)
    return result.numpy().tolist()
