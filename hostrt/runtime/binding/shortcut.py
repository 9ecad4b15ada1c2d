"""Planning a kernel's later dispatches from an earlier one, in a few microseconds.

A dispatch that has passed every check shows all that depends on the kernel, the arguments' types and the constants.
What is left is arithmetic on sizes and scalars, which is written out as one Python function. That only ever accepts:
at any doubt it gives None or raises one of `DOUBTS`, and the full checks decide.
"""

import operator
import struct
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from hostrt.backends.protocol import Extras, Ranges, Segment, Step, made
from hostrt.registry import Buffer, Constant, Kernel, Scalar
from hostrt.registry.expression import FUNCTIONS, Name, parse
from hostrt.registry.layout import STRUCT
from hostrt.runtime.binding.dispatch import Dispatch
from hostrt.runtime.binding.elements import axes_of
from hostrt.runtime.binding.launch import WORK_PER_GROUP, Origin
from hostrt.runtime.binding.resources import exact_ranges
from hostrt.runtime.binding.scalars import PACKING
from hostrt.runtime.plan import Builder, Plan, Plans, Slot, runtime_kernel, schedule, with_ranges
from hostrt.runtime.spec import Shaped, TensorSpec, make_spec
from hostrt.runtime.storage import reserved_bytes
from hostrt.runtime.views import is_careful

DOUBTS = (ArithmeticError, AttributeError, TypeError, ValueError, struct.error)
# The plans that one shortcut keeps, and the most components of a scalar that it takes apart.
MAX_SIZES, MAX_COMPONENTS = 256, 256
_INTEGERS = frozenset({int, bool, *(np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8))})
_NAMESPACE = FUNCTIONS | {
    "__name__": __name__,
    "index": operator.index,
    "INTEGERS": _INTEGERS,
    "REALS": _INTEGERS | {float, np.float16, np.float32, np.float64},
    "SEQUENCES": frozenset({tuple, list, np.ndarray}),
}

# The specs of the inputs, the shapes of the outputs, the groups, the bytes moved, the work, and the ranges of
# views, or None if they are left to `on_views`.
Sizes = tuple[tuple[TensorSpec, ...], tuple[tuple[int, ...], ...], tuple[int, int, int], int, int, Ranges | None]
# Of each constant buffer that is bound, and last the push constants.
Blocks = tuple[bytes, ...]


class Shortcut:
    """`measure(threads, *values)` gives the inputs, their Sizes and their Blocks, from which `plan` follows."""

    def __init__(self, model: Dispatch, measure: Callable[..., Any], plans: Plans) -> None:
        self.measure, self.model, self._plans, steps = measure, model, plans, model.plan.steps
        self._step = steps[model.main or 0]
        self._last: tuple[Sizes | None, Blocks, Plan, int] = None, (), model.plan, 0
        self._known: dict[Sizes, tuple[Sizes, Blocks, Plan, int]] = {}  # each with the place of the kernel's step
        slots = {use.name: use.slot for use in model.uses}
        slots |= {buffer.name: slot.number for buffer, slot in zip(model.left_out, model.plan.outputs, strict=True)}
        self._slots = list(slots.items())
        clears = [step for step in steps[: model.main] if step.origin.kernel is runtime_kernel("fill_words")]
        self._cleared = {slot for step in clears for slot in step.written}
        # Any other step copies, repacks or counts, in ways that sizes decide.
        self._is_resizable = len(steps) == len(clears) + 1 and not any(each.is_texture for each in model.left_out)
        _, self._read, self._written, _ = schedule([self._step], 0)[0]
        self._is_alone = len(steps) == 1 and self._step.extras is None

    def plan(self, sizes: Sizes, blocks: Blocks) -> Plan | None:
        """None if only the full planning can tell."""
        known, old, plan, main = self._last
        if sizes != known:
            if not self._is_resizable:
                if sizes not in self._known:
                    return None
                _, old, plan, main = self._known[sizes]
            else:
                self._last = sizes, blocks, (plan := self._resized(sizes, blocks)), len(self._cleared)
                return plan
        if blocks != old:
            if self._is_alone:  # the usual case, written out
                (((program, _, groups, slots, written, work, origin, extras), _),), read, writes, _ = plan.segments[0]
                step = made(Step, (program, blocks[-1], groups, slots, written, work, origin, extras))
                plan = plan.with_segments([made(Segment, (((step, False),), read, writes, work))])
            else:
                plan = plan.with_step(main, _filled(plan.steps[main], blocks))
        self._last = sizes, blocks, plan, main
        return plan

    def keep(self, sizes: Sizes, blocks: Blocks, dispatch: Dispatch) -> None:
        if len(self._known) >= MAX_SIZES:
            self._known.clear()
        if dispatch.main is not None:
            self._known[sizes] = sizes, blocks, dispatch.plan, dispatch.main

    def _resized(self, sizes: Sizes, blocks: Blocks) -> Plan:
        specs, shapes, groups, nbytes, work, ranges = sizes
        program, push, _, slots, written, _, (kernel, _, constants, _, _), extras = self._step
        model, outputs, by_name = self.model.plan, list[Slot](), {}
        for shape in shapes:
            outputs.append(Slot(len(specs), spec := make_spec(shape, model.outputs[len(outputs)].spec.dtype)))
            specs += (spec,)
        for name, slot in self._slots:
            by_name[name] = specs[slot]
        origin = made(Origin, (kernel, by_name, constants, nbytes, None))
        extras = made(Extras, (ranges, (), (), None)) if ranges else extras
        step = made(Step, (program, push and blocks[-1], groups, slots, written, work, origin, extras))
        if extras is not None and not ranges:
            step = with_ranges(_filled(step, blocks), exact_ranges(kernel, by_name))
        if self._cleared:
            builder = Builder(self._plans, 0)
            for each in outputs:
                if each.number in self._cleared:
                    builder.clear(each)
            return Plan(
                [*builder.steps, step], builder.info, [*outputs, *model.allocated[len(outputs) :]], tuple(outputs)
            )
        plan = model.with_segments([made(Segment, (((step, False),), self._read, self._written, work))])
        plan.binds_views = ranges is not None
        if outputs:
            plan.outputs, plan.allocated, plan.allocations = tuple(outputs), [*model.allocated], [*model.allocations]
            for at, each in enumerate(outputs):
                plan.allocated[at] = each
                plan.allocations[at] = reserved_bytes(each.spec, self._plans.info), each.spec, model.allocations[at][2]
        return plan


def _filled(step: Step, blocks: Blocks) -> Step:
    program, push, groups, slots, written, work, origin, extras = step
    if extras is not None and extras.blocks:
        extras = extras._replace(blocks=tuple([(slot, blocks[at]) for at, (slot, _) in enumerate(extras.blocks)]))
    return made(Step, (program, push and blocks[-1], groups, slots, written, work, origin, extras))


def kinds_of(kernel: Kernel, arguments: Mapping[str, Any]) -> Callable[..., Hashable]:
    """A function of the threads and the arguments' values. Calls for which it gives the same share a Shortcut."""
    parts = ["type(a0)"]
    for number, (name, value) in enumerate(arguments.items(), 1):
        argument, own = kernel.arguments.get(name), f"a{number}"
        if isinstance(argument, Buffer) or isinstance(value, Shaped):
            parts.append(f"{own} is None or ((s := {own}.spec)[1], s[2], s[5], len(s[0]), not s[3])")
        elif isinstance(argument, Constant) and argument.type[0] == "f":  # 0.0 equals -0.0
            parts.append(f"repr({own})")
        elif not isinstance(argument, Scalar):  # 2.0 equals 2
            parts.append(f"{own}, type({own})")
    function: Callable[..., Hashable] = eval(
        _compiled(f"lambda {_parameters(arguments)}: ({', '.join(parts)},)", "eval")
    )
    return function


def shortcut_for(model: Dispatch, threads: Any, arguments: Mapping[str, Any], plans: Plans) -> Shortcut | None:
    """For the dispatches of the same kind as these arguments, whose plan is `model`."""
    kernel = model.kernel
    if model.main is None or model.launch.variables or not all(each.size for each in model.plan.outputs):
        return None
    if not all(name in kernel.arguments for name in arguments):  # bit fields, or a struct that is not yet apart
        return None
    if any(len(each.offsets) > MAX_COMPONENTS for each in kernel.scalars):
        return None
    try:
        measure = _Source(model, threads, arguments, plans.info.offset_alignment).function()
    except (KeyError, SyntaxError):  # an expression over a scalar that was left out, or one that nests too deeply
        return None
    return Shortcut(model, measure, plans)


class _Source:
    """Writes a Shortcut's `measure`. Names in it are numbered, so none comes from a shader."""

    def __init__(self, model: Dispatch, threads: Any, arguments: Mapping[str, Any], alignment: int) -> None:
        self._model, self._kernel, self._threads, self._arguments = model, model.kernel, threads, arguments
        self._lines: list[str] = []
        self._objects: dict[str, Any] = {}
        # The source of each component of the scalars and constants.
        self._numbers = {
            each.name: [repr(int(model.launch.values[each.name]))]
            for each in model.kernel.constants
            if each.type[0] != "f" and each.name in model.launch.values
        }
        self._moved, self._alignment = ["0"], alignment

    def function(self) -> Any:
        kernel, model, tensors = self._kernel, self._model, dict[Buffer, tuple[str, TensorSpec]]()
        for number, (name, value) in enumerate(self._arguments.items(), 1):
            if isinstance(argument := kernel.arguments[name], Scalar):
                self._numbers[argument.name] = self._components(argument, f"a{number}")
            elif isinstance(argument, Buffer) and isinstance(value, Shaped):
                tensors[argument] = f"a{number}", value.spec
        inputs = [own for own, _ in tensors.values()] + ["a0"] * isinstance(self._threads, Shaped)
        self._lines += [f"s{own} = {own}.spec" for own in inputs]
        axes = {buffer: self._axes(buffer, f"s{own}", spec) for buffer, (own, spec) in tensors.items()}
        self._infer_scalars({buffer: axes[buffer] for buffer in kernel.buffers if buffer in axes})
        for buffer, (own, spec) in tensors.items():
            self._check_size(buffer, axes[buffer], f"s{own}[3]", spec)
        shapes = [
            self._output(buffer, slot.spec) for buffer, slot in zip(model.left_out, model.plan.outputs, strict=True)
        ]
        self._lines.append(f"moved = {' + '.join(self._moved)}")
        self._count_groups()
        self._lines.append(f"work = moved if moved > (work := {WORK_PER_GROUP} * x * y * z) else work")
        work = f"max(work, {self._terms(kernel.work)[0]})" if kernel.work else "work"
        sizes = _tuple(
            [_tuple(f"s{own}" for own in inputs), _tuple(shapes), "(x, y, z)", "moved", work, self._ranges(tensors)]
        )
        packed = {block: self._packed(block) for block in model.launch.blocks}  # which checks their ranges
        self._lines += [source for block, source in packed.items() if block not in (*kernel.bound_blocks, None)]
        self._lines.append(
            f"return [{', '.join(inputs)}], {sizes}, {_tuple(packed[each] for each in (*kernel.bound_blocks, None))}"
        )
        namespace = _NAMESPACE | self._objects
        exec(
            _compiled("\n    ".join([f"def measure({_parameters(self._arguments)}):", *self._lines]), "exec"), namespace
        )
        return namespace["measure"]

    def _require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return")

    def _object(self, value: Any) -> str:
        self._objects[name := f"o{len(self._objects)}"] = value
        return name

    def _terms(self, text: str) -> list[str]:
        expression = parse(text)
        return [f"({each})" for each in expression.python([self._number(name) for name in expression.names])]

    def _number(self, name: Name) -> str:
        return f"({self._numbers[self._kernel.arguments[name[0]].name][name[1] or 0]})"

    def _apart(self, source: str, count: int) -> list[str]:
        self._require(f"type({source}) in SEQUENCES")
        self._lines.append(f"{_tuple(parts := [f'{source}_{at}' for at in range(count)])} = {source}")
        return parts

    def _components(self, scalar: Scalar, source: str) -> list[str]:
        count, columns = len(scalar.offsets), scalar.columns
        parts = self._apart(source, count // (columns or 1)) if count > 1 or columns else [source]
        parts = [part for row in parts for part in self._apart(row, columns)] if columns else parts
        for part in parts:
            if scalar.type[0] == "f":
                self._require(f"type({part}) in REALS")
            else:  # NumPy's integers would wrap
                self._lines.append(
                    f"if type({part}) is not int: {part} = index({part} if type({part}) in INTEGERS else None)"
                )
        self._check_bounds(scalar, parts)
        return parts

    def _check_bounds(self, scalar: Scalar, parts: list[str]) -> None:
        for lowest, highest in filter(None, [scalar.bounds, (0, 1) if scalar.type == "bool" else None]):
            for part in parts:
                self._require(
                    f"{self._object(lowest)} <= {'float' * (scalar.type[0] == 'f')}({part}) <= {self._object(highest)}"
                )

    def _axes(self, buffer: Buffer, source: str, spec: TensorSpec) -> list[str]:
        """Those that its shape attribute describes. All else that its elements' checks look at must stay the same."""
        elements = buffer.elements
        if buffer.shape is None:
            if elements and (
                elements.type == STRUCT or elements.shape[1:] or elements.strides[0] != elements.item_bytes
            ):
                stride = max(elements.strides[0], 1)
                self._require(
                    f"{source}[0][1:] == {spec.shape[1:]} and {source}[4] % {stride} == {spec.nbytes % stride}"
                )
                self._require(f"{source}[4] >= {min(elements.item().extent, spec.nbytes)}")
                if any(leaf.is_column_major for _, leaf in elements.item().leaves()):
                    self._require(f"{source}[0][-2:] == {spec.shape[-2:]}")
            return []
        own = axes_of(self._kernel, buffer, spec)
        if own != spec.shape[: len(own)]:  # bytes that are packed into words
            self._require(f"{source}[0] == {spec.shape}")
            return list(map(str, own))
        self._lines.append(f"{_tuple(parts := [f'{source}_{at}' for at in range(len(spec.shape))])} = {source}[0]")
        for part, size in list(zip(parts, spec.shape, strict=True))[len(own) :]:
            self._require(f"{part} == {size}")
        return parts[: len(own)]

    def _infer_scalars(self, axes: Mapping[Buffer, list[str]]) -> None:
        found: dict[Scalar, dict[int, str]] = {}
        for buffer, own in axes.items():
            for bare, source in zip(parse(buffer.shape or "").bare, own, strict=True):
                argument = bare and self._kernel.arguments[bare[0]]
                if isinstance(argument, Constant) and not any(
                    self._kernel.arguments[name] is argument for name in self._arguments
                ):
                    self._require(f"{source} == {self._numbers[argument.name][0]}")
                elif bare and isinstance(argument, Scalar) and argument.name not in self._numbers:
                    found.setdefault(argument, {}).setdefault(bare[1] or 0, source)
        for scalar, parts in found.items():
            self._numbers[scalar.name] = [parts[at] for at in range(len(scalar.offsets))]
            self._check_bounds(scalar, self._numbers[scalar.name])

    def _check_size(self, buffer: Buffer, axes: list[str], size: str, spec: TensorSpec) -> None:
        for axis, wanted in zip(axes, self._terms(buffer.shape or ""), strict=True):
            if wanted != f"(({axis}))":
                self._require(f"{axis} == {wanted}")
        if buffer.count is not None:
            self._require(f"0 <= (n{len(self._moved)} := {self._terms(buffer.count)[0]}) <= {size}")
            size = f"n{len(self._moved)}"
        self._moved.append(f"{size} * {spec.dtype.itemsize * (buffer.reads + buffer.writes)}")

    def _output(self, buffer: Buffer, spec: TensorSpec) -> str:
        """The source of its shape. An empty one needs no clear, and so has another plan."""
        axes = self._terms(buffer.count or "" if buffer.shape is None else buffer.shape)
        for axis in axes:
            self._require(f"{axis} > 0")
        axes += map(str, spec.shape[len(axes) :])
        self._check_size(buffer, axes[: len(parse(buffer.shape or "").terms)], f"({' * '.join(axes) or 1})", spec)
        return _tuple(axes)

    def _count_groups(self) -> None:
        launch, threads = self._model.launch, self._threads
        if isinstance(threads, Shaped):
            self._lines.append("x = y = z = 1")
            return
        if threads is None:
            counts = self._terms(self._kernel.grid or "")
        else:
            parts = self._apart("a0", len(threads)) if isinstance(threads, tuple | list) else ["a0"]
            counts = [f"index({part})" for part in parts]
        self._lines.append("y = z = 1")
        for axis, count, size, limit in zip("xyz", counts, launch.workgroup, launch.max_groups, strict=False):
            self._require(f"0 < ({axis} := -(-{count} // {size})) <= {limit}")

    def _ranges(self, tensors: Mapping[Buffer, tuple[str, TensorSpec]]) -> str:
        """A lone step binds its views at once, if `on_views` would bind each where it lies."""
        if len(steps := self._model.plan.steps) > 1 or steps[0].extras is not None:
            return "None"
        self._lines.append("ranges = ()")
        for place, buffer in enumerate(self._kernel.bound_buffers):
            if buffer in tensors:
                own = tensors[buffer][0]
                is_copied = f"ranges is None or start % {self._alignment}" + f" or s{own}[4] % 4" * buffer.writes
                is_ranged = "start" if is_careful(self._kernel) else "True"
                self._lines += [
                    f"if (start := {own}.offset) is None: pass",
                    f"elif {is_copied}: ranges = None",
                    f"elif {is_ranged}: ranges += (({place}, start, s{own}[4] + 3 & ~3),)",
                ]
        return "ranges"

    def _packed(self, block: int | None) -> str:
        """What no scalar fills, such as the numbers of slots, is as in the model."""
        fields = [
            (offset, PACKING[scalar.type][1:], part)
            for scalar in self._kernel.scalars
            if scalar.block == block and scalar.name in self._numbers
            for offset, part in zip(scalar.offsets, self._numbers[scalar.name], strict=True)
        ]
        data, codes, parts, end = bytes(self._model.launch.blocks[block]), "<", [], 0
        for offset, code, part in [*sorted(fields), (len(data), "", "")]:
            if offset > end:
                codes += f"{offset - end}s"
                parts.append(self._object(data[end:offset]))
            codes, end = codes + code, offset + struct.calcsize(f"<{code}")
            parts.append(part)
        return f"{self._object(struct.Struct(codes).pack)}({', '.join(parts)})"


def _parameters(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"a{number}" for number in range(len(arguments) + 1))


def _tuple(parts: Any) -> str:
    return f"({''.join(f'{part}, ' for part in parts)})"


@lru_cache(maxsize=1024)
def _compiled(source: str, mode: str) -> Any:
    return compile(source, "<hostrt shortcut>", mode)
