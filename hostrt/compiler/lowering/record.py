"""Joining reflection and the lowered SPIR-V into a kernel record."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePosixPath

from hostrt.compiler.lowering import marks, portability
from hostrt.compiler.lowering.arguments import Arguments
from hostrt.compiler.lowering.debug_info import FileNamer, take_debug_info
from hostrt.compiler.lowering.needs import needs
from hostrt.compiler.lowering.reflection import Interface
from hostrt.compiler.lowering.resources import Picking
from hostrt.compiler.lowering.specialization import Specialization, constants_of
from hostrt.compiler.lowering.variable_pointers import remove_variable_pointers
from hostrt.compiler.problem import KernelError
from hostrt.compiler.sources import LANGUAGES
from hostrt.errors import suggest
from hostrt.khronos import ENABLERS
from hostrt.registry.expression import ExpressionError, Name, check_foldable, evaluate, parse
from hostrt.registry.kernel import ANY_DTYPE, STATUSES, Constant, Kernel, Scalar
from hostrt.registry.layout import SMALL_FLOATS
from hostrt.registry.needs import SCALAR_LAYOUT, SUBGROUP_TERM
from hostrt.spirv.module import Module

MAX_SHAPE_AXES = 16


def make_kernel(
    module: Module, interface: Interface, source: str, entry_point: str, namer: FileNamer, picking: Picking
) -> Kernel:
    """Lower a module with one entry point, and describe it. Raises KernelError."""
    remove_variable_pointers(module)
    axes, fixed = portability.workgroup_ids(module), portability.execution_mode(module, portability.LOCAL_SIZE)
    interface = interface if interface.is_reflected else replace(interface, constants=constants_of(module, axes))
    attributes = interface.attributes
    dtype = marks.short_type(str(attributes.get("dtype", ANY_DTYPE)))
    passable = _passable_constants(interface)
    arguments = Arguments(module, interface, passable, dtype, picking)
    specialization = Specialization(module, interface, passable)
    workgroup = tuple(map(specialization.expression, axes) if axes else map(str, fixed))
    shared_bytes = specialization.shared_bytes()
    requires = _requirements(attributes.get("requires", ""))
    portability.make_portable(module, requires)
    lines, debug_calls = take_debug_info(module, namer)
    kernel = Kernel(
        name=str(attributes.get("kernel_name", _stem(source) if entry_point == "main" else entry_point)),
        domain=str(attributes.get("domain", "user")),
        variant=str(attributes.get("variant", "generic")),
        dtype=dtype,
        status=str(attributes.get("status", "experimental")),
        priority=attributes.get("priority", 0),
        layout=attributes.get("layout"),
        tune_family=attributes.get("tune_family"),
        source=source,
        entry_point=entry_point,
        buffers=arguments.buffers,
        scalars=arguments.scalars,
        constants=tuple(specialization.constants),
        push_size=arguments.push_size,
        grid=attributes.get("grid"),
        workgroup=workgroup,
        shared_bytes=shared_bytes,
        requires=requires,
        capabilities=(*needs(module), *[SCALAR_LAYOUT] * arguments.needs_scalar_layout),
        spirv=bytes(module),
        blocks=arguments.blocks,
        samplers=arguments.samplers,
        lines=lines,
        debug_calls=debug_calls,
        work=attributes.get("work"),
        arrays=arguments.arrays,
        targets=arguments.targets,
    )
    _check(kernel)
    sizing = _check_expressions(kernel)
    return replace(kernel, scalars=tuple(replace(s, required=s.required or s in sizing) for s in kernel.scalars))


def _stem(source: str) -> str:
    """That of `blur.comp.spv` is `blur`."""
    stem = PurePosixPath(PurePosixPath(source).stem)
    is_foreign = PurePosixPath(source).suffix.lower() in LANGUAGES
    return stem.stem if is_foreign and stem.suffix.lower() in LANGUAGES else stem.name


def _terms(attribute: object) -> tuple[str, ...]:
    return tuple(filter(None, str(attribute).replace(" ", "").split(",")))


def _requirements(attribute: object) -> tuple[str, ...]:
    """A term that no device can meet would drop its variant in silence."""
    terms, names = _terms(attribute), list(ENABLERS)
    for term in terms:
        match = SUBGROUP_TERM.fullmatch(term)
        if not (match or term in names or re.fullmatch("gpu|matrix=[0-9]+x[0-9]+x[0-9]+", term)):
            forms = ["gpu", "subgroup_size=32", "subgroup_size>=16", "matrix=16x16x16"]
            advice = suggest(term, names + forms) or f" Use {', '.join(forms)}, or a SPIR-V capability."
            raise KernelError(f"no device meets the unknown requirement {term!r}.{advice}", near="requires")
        if match and match[1] == "=" and int(match[2]).bit_count() != 1:
            raise KernelError(f"no device meets {term!r}: a subgroup's size is a power of two", near="requires")
    if len(sizes := sorted({term for term in terms if term.startswith("subgroup_size")})) > 1:
        raise KernelError(f"a kernel runs at one subgroup size, so keep one of {', '.join(sizes)}", near="requires")
    return terms


def _passable_constants(interface: Interface) -> Collection[str]:
    """The specialization constants that are arguments."""
    declared = [each.name for each in interface.constants]
    if "constants" not in interface.attributes:
        return declared
    names = _terms(interface.attributes["constants"])
    for name in names:
        if name not in declared:
            raise KernelError(f"{name!r} is not a specialization constant.{suggest(name, declared)}", near="constants")
    return names


def _check(kernel: Kernel) -> None:
    if not isinstance(kernel.priority, int):
        raise KernelError(f"priority must be an integer, not {kernel.priority!r}", near="priority")
    if kernel.status not in STATUSES:
        raise KernelError(
            f"unknown status {kernel.status!r}; use one of {', '.join(STATUSES)}", near=f'"{kernel.status}"'
        )
    for scalar in (each for each in kernel.scalars if each.type in SMALL_FLOATS):
        raise KernelError(
            f"cannot bind {scalar.name!r}: it is {scalar.type}; pass a float, and convert it", near=scalar.name
        )
    if not (kernel.name and kernel.variant and kernel.dtype):
        raise KernelError("kernel_name, variant and dtype cannot be empty", near='""')
    try:
        for size in (*kernel.workgroup, kernel.shared_bytes):
            evaluate(size, kernel.defaults)
    except (ZeroDivisionError, ValueError) as error:
        raise KernelError(f"cannot work out the workgroup's size and shared memory: {error}") from None


def _check_expressions(kernel: Kernel) -> set[object]:
    """Gives the arguments that they read, but for the shapes of unused buffers, which need not be passed."""
    needed = [*_checked_names(kernel, "grid", kernel.grid, 3), *_checked_names(kernel, "work", kernel.work, 1)]
    for buffer in kernel.buffers:
        needed += _checked_names(kernel, "buffer", buffer.count, 1)
        of_shape = _checked_names(kernel, "shape", buffer.shape, MAX_SHAPE_AXES)
        needed += of_shape if buffer.required or buffer.offset is not None else ()
    return {kernel.arguments[name] for name, _ in needed}


def _checked_names(kernel: Kernel, attribute: str, text: str | None, most_terms: int) -> tuple[Name, ...]:
    if text is None:
        return ()
    lengths = {
        name: len(each.offsets) if isinstance(each, Scalar) else 1
        for name, each in kernel.arguments.items()
        if (isinstance(each, Scalar) or (isinstance(each, Constant) and each.id is not None)) and each.type[0] != "f"
    }
    try:
        parsed = parse(text := str(text))
        if attribute != "shape" and not parsed.terms:
            raise ExpressionError("it is empty")
        if attribute == "shape" and parsed.folded:
            raise ExpressionError("fold is only for a grid")
        if len(parsed.terms) + parsed.folded > most_terms:
            raise ExpressionError(f"it may have at most {most_terms} comma-separated terms")
        for name, component in sorted(parsed.names, key=str):
            if any(each.name == name and each.id is None for each in kernel.constants):
                raise ExpressionError(f"the kernel never reads the constant {name!r}, so it has no value")
            if name not in lengths:
                raise ExpressionError(f"{name!r} is not an integer argument of the kernel.{suggest(name, lengths)}")
            if (component is None) != (lengths[name] == 1) or (component or 0) >= lengths[name]:
                raise ExpressionError(f"{name!r} has {lengths[name]} components")
        if parsed.folded:
            check_foldable([evaluate(axis, kernel.defaults) for axis in kernel.workgroup])
    except ExpressionError as error:
        raise KernelError(f"bad {attribute} expression {text!r}: {error}", near=f'"{text}"') from None
    return parsed.names
