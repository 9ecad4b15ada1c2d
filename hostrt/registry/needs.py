"""Whether a device can run a kernel, and if so what to ask of it, or if not, why."""

import math
import re
from collections.abc import Iterable
from itertools import groupby

from hostrt.backends.protocol import DeviceInfo, Program
from hostrt.registry.expression import Values, evaluate
from hostrt.registry.kernel import COMBINED, IMAGE, STORAGE, TEXTURE, Buffer, Kernel

SUBGROUP_TERM = re.compile(r"subgroup_size(>=|=)([0-9]{1,4})")  # of a `requires` attribute
# Listed among a kernel's capabilities, though SPIR-V has none for this feature.
SCALAR_LAYOUT = "ScalarBlockLayout"
# A dispatch writes each texture's format into the SPIR-V, which then needs none of these.
FORMAT_CAPABILITIES = ("StorageImageReadWithoutFormat", "StorageImageWriteWithoutFormat", "StorageImageExtendedFormats")
# With the first, a subgroup that enters a branch or loop whole leaves it whole. With the second, so does any part.
_UNIFORM_RECONVERGENCE, MAXIMAL_RECONVERGENCE = "SPV_KHR_subgroup_uniform_control_flow", "SPV_KHR_maximal_reconvergence"


def unsupported_reason(kernel: Kernel, target: DeviceInfo, constants: Values | None = None) -> str | None:
    """Why `target` cannot run `kernel` with these specialization constants, or None if it can."""
    needed = (name for name in kernel.capabilities if name not in FORMAT_CAPABILITIES)
    if missing := [name for name in needed if name not in target.capabilities]:
        return f"it needs {described(missing)}"
    if kernel.spirv_version > target.spirv_version:
        return "it needs SPIR-V {}.{}".format(*kernel.spirv_version)
    if unmet := [term for term in kernel.requires if not _is_met(term, target)]:
        return f"it requires {unmet[0]}"
    values = kernel.defaults if constants is None else constants
    try:
        *workgroup, shared_bytes = (evaluate(size, values) for size in (*kernel.workgroup, kernel.shared_bytes))
    except (ZeroDivisionError, ValueError) as error:
        return f"its workgroup size or shared memory is undefined ({error})"
    if shared_bytes < 0:
        return f"its shared memory would be {shared_bytes} bytes"
    if min(workgroup) < 1:
        return f"its workgroup size {tuple(workgroup)} has an empty axis"
    kinds, (sampled, writable, samplers) = [buffer.kind for buffer in kernel.bound_buffers], target.max_textures
    for what, count, limit in (
        ("buffers", storage_buffers(kernel, target), target.max_bindings),
        ("sampled textures", kinds.count(TEXTURE) + kinds.count(COMBINED), sampled),
        ("writable textures", kinds.count(IMAGE), writable),
        ("samplers", sum(sampler.binding is not None for sampler in kernel.samplers), samplers),
        ("buffers and textures in all", len(kinds) + len(kernel.bound_blocks), target.max_resources),
        ("bytes of shared memory", shared_bytes, target.max_shared_bytes),
        ("threads in a workgroup", math.prod(workgroup), target.max_workgroup_threads),
        *zip(("workgroup threads on " + axis for axis in "xyz"), workgroup, target.max_workgroup, strict=True),
    ):
        if count > limit:
            return f"it needs {count:,} {what}, and the device's limit is {limit:,}"
    required = required_subgroup_size(kernel, target)
    if "CooperativeMatrixKHR" in kernel.capabilities and workgroup[0] % (size := required or target.subgroup_size):
        return f"its cooperative matrices need whole subgroups of {size} on x, which has {workgroup[0]} threads"
    if _counts_on_whole_subgroups(kernel, target, workgroup[0]):
        if "computeFullSubgroups" not in target.capabilities:
            return "it needs whole subgroups, and so the Vulkan feature computeFullSubgroups"
        if not (target.is_in_lockstep or _reconvergence(kernel, target, is_whole=True)):
            return f"it needs subgroups that reconverge, and so {_UNIFORM_RECONVERGENCE} or {MAXIMAL_RECONVERGENCE}"
    if required and len(target.subgroup_sizes) > 1 and math.prod(workgroup) > required * target.max_subgroups:
        return f"a workgroup may have only {target.max_subgroups} subgroups of the size {required} that it requires"
    return None


def described(needs: Iterable[str]) -> str:
    """Some of a kernel's `capabilities`, each as the kind of thing that it is."""

    def kind(name: str) -> str:
        return (
            "SPIR-V extension" if name[:4] == "SPV_" else "Vulkan feature" if name[0].islower() else "SPIR-V capability"
        )

    return " and ".join(f"the {what} {', '.join(names)}" for what, names in groupby(needs, kind))


def storage_buffers(kernel: Kernel, target: DeviceInfo) -> int:
    """How many the kernel binds. Push constants that are too large for the device go in one."""
    blocks = sum(block.binding is not None for block in kernel.blocks) + (kernel.push_size > target.max_push_bytes)
    return blocks + sum(buffer.kind == STORAGE for buffer in kernel.bound_buffers)


def required_subgroup_size(kernel: Kernel, target: DeviceInfo) -> int | None:
    """The subgroup size that the kernel's pipeline must be fixed to, if it states one."""
    for term in kernel.requires:
        if match := SUBGROUP_TERM.fullmatch(term):
            return min(size for size in target.subgroup_sizes if size >= int(match[2]))
    return None


def formatless_needs(image: Buffer) -> list[str]:
    """The capabilities with which a kernel can use a writable texture whose format it does not know."""
    return [name for name, is_used in zip(FORMAT_CAPABILITIES, (image.reads, image.writes), strict=False) if is_used]


def program_of(kernel: Kernel, target: DeviceInfo, values: Values, constants: bytes) -> Program:
    """The kernel with all that its pipeline must ask of the device. `constants` are its `values`, packed."""
    is_whole = _counts_on_whole_subgroups(kernel, target, evaluate(kernel.workgroup[0], values))
    return Program(
        kernel.spirv,
        kernel.bindings,
        kernel.push_size,
        constants,
        required_subgroup_size(kernel, target),
        has_full_subgroups=is_whole or "CooperativeMatrixKHR" in kernel.capabilities,
        constant_sizes=kernel.constant_sizes,
        arrays=kernel.arrays,
        reconvergence=_reconvergence(kernel, target, is_whole),
    )


def _reconvergence(kernel: Kernel, target: DeviceInfo, is_whole: bool) -> str:
    wanted = [MAXIMAL_RECONVERGENCE] * (MAXIMAL_RECONVERGENCE in kernel.requires)
    if is_whole or _UNIFORM_RECONVERGENCE in kernel.requires:
        wanted += [_UNIFORM_RECONVERGENCE, MAXIMAL_RECONVERGENCE]
    return next((name for name in wanted if name in target.capabilities), "")


def _counts_on_whole_subgroups(kernel: Kernel, target: DeviceInfo, width: int) -> bool:
    """As one does that has subgroup operations, states their size, and whose `width` on x is a multiple of that."""
    size = required_subgroup_size(kernel, target)
    return size is not None and width % size == 0 and any("GroupNonUniform" in name for name in kernel.capabilities)


def _is_met(term: str, target: DeviceInfo) -> bool:
    if match := SUBGROUP_TERM.fullmatch(term):
        wanted = int(match[2])
        return any(size == wanted if match[1] == "=" else size >= wanted for size in target.subgroup_sizes)
    if term.startswith("matrix="):
        return term.removeprefix("matrix=") in target.matrix_shapes
    if term in (_UNIFORM_RECONVERGENCE, MAXIMAL_RECONVERGENCE) and target.is_in_lockstep:
        return True
    return target.kind != "software" if term == "gpu" else term in target.capabilities
