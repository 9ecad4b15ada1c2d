"""Writing the kernel that calls a function on each element, and running it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.functions.operands import Number, Operand
from hostrt.functions.signature import SLANG_NAMES, Type
from hostrt.runtime.strides import Cursor
from hostrt.runtime.views import share_elements

ENTRY_POINT = "hostrt_main"
# Up to this many axes share one kernel.
_AXES = 4
# A number from its bits, which are a uint2, and the reverse. Any other has one word.
_DECODED = {
    "bool": "{}.x != 0",
    "f16": "hostrt_cast<half2, uint>({}.x).x",
    "f32": "asfloat({}.x)",
    **{name: f"hostrt_cast<{SLANG_NAMES[name]}, uint2>({{}})" for name in ("f64", "i64", "u64")},
}
_ENCODED = {
    "f16": "uint2(hostrt_cast<uint, half2>(half2({}, 0)), 0)",
    "f32": "uint2(asuint({}), 0)",
    "i8": "uint2(uint({}) & 0xff, 0)",
    "i16": "uint2(uint({}) & 0xffff, 0)",
    **{name: f"hostrt_cast<uint2, {SLANG_NAMES[name]}>({SLANG_NAMES[name]}({{}}))" for name in ("f64", "i64", "u64")},
}


class Launch:
    """What one thread does for an element: it sets variables, runs the `statements`, and stores variables."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.operands: list[Operand] = []
        self.helpers: list[str] = []  # declarations before the entry point
        self.variables: list[str] = []  # statements before the operands are read
        self.statements: list[str] = []
        self.has_resources = False
        self._uniforms: list[str] = []
        self._values: dict[str, Any] = {}

    def add_uniform(self, name: str, own: Type, value: Any) -> None:
        """A value that is the same for every element. The runtime checks it, as it does any kernel's argument."""
        self._uniforms.append(f"uniform {own.name} {name}")
        self._values[name] = value
        self.has_resources |= own.holds_resources

    def prepared(self, shape: Sequence[int], is_short: bool) -> tuple[str, dict[str, Any]]:
        """The kernel's text and arguments. If the function `is_short`, a thread may take four elements at once."""
        operands = sorted(self.operands, key=lambda each: not each.writes)  # the first one's order is the threads'
        cursor = Cursor(shape, [each.walk(shape) for each in operands])
        is_wide = is_short and not self.has_resources
        is_wide = is_wide and all(len(each.numbers) == 1 and not each.numbers[0].path for each in operands)
        room, values, buffers = max(len(cursor.axes), _AXES), dict(self._values), list[int]()
        for at, each in enumerate(operands):
            # The runtime takes written memory only once, so its views share a binding.
            owners = (
                n for n, other in enumerate(operands) if other.writes and other.tensor.storage is each.tensor.storage
            )
            buffers.append(next(owners, at))
            window, name = each.tensor.window(), f"hostrt_buffer{buffers[-1]}"
            values[name] = window if name not in values or window.size > values[name].size else values[name]
            values[f"hostrt_walk{at}"] = cursor.walk(at, room)
            if is_wide:
                values[f"hostrt_access{at}"] = cursor.access(at, each.tensor.dtype.itemsize)
            elif each.type.shape:
                values[f"hostrt_strides{at}"] = each.inner_strides
        values |= {f"hostrt_{name}": value for name, value in cursor.scalars(room).items()}
        return self._text(operands, buffers, room, is_wide), values

    @contextmanager
    def with_copies(self, shape: Sequence[int]) -> Iterator[None]:
        """For the block that prepares and dispatches the kernel."""
        originals = [each.tensor for each in self.operands]
        self._copy_unfit(shape)
        yield
        for each, original in zip(self.operands, originals, strict=True):
            if each.writes and each.tensor is not original:
                original.copy_elements(each.tensor)

    def _copy_unfit(self, shape: Sequence[int]) -> None:
        """Copy what the kernel cannot address, and what one thread would read while another writes it."""
        for each in self.operands:
            each.tensor = each.tensor if each.is_aligned else each.tensor.copy()
        for pair in combinations(self.operands, 2):
            written, other = sorted(pair, key=lambda each: not each.writes)
            if written.writes and written.tensor.storage is other.tensor.storage:
                if not share_elements(written.tensor, other.tensor):
                    continue
                if other.writes:
                    raise ArgumentError(
                        f"{self.name}: {written.name} and {other.name} overlap, and both are written; "
                        "pass separate tensors"
                    )
                places = [(each.walk(shape), each.inner_strides, each.numbers) for each in pair]
                other.tensor = other.tensor if places[0] == places[1] else other.tensor.copy()

    def _text(self, operands: Sequence[Operand], buffers: Sequence[int], room: int, is_wide: bool) -> str:
        lanes = 4 if is_wide else 1
        declared = [f"RWByteAddressBuffer hostrt_buffer{at};" for at in dict.fromkeys(buffers)]
        uniforms = [*self._uniforms, "uniform uint hostrt_count", f"uniform uint hostrt_sizes[{room}]"]
        before, loads, stores, after = list[str](), list[str](), list[str](), list[str]()
        for at, (each, buffer) in enumerate(zip(operands, buffers, strict=True)):
            uniforms.append(f"uniform uint hostrt_walk{at}[{room + 1}]")
            if is_wide:
                declared.append(f"[SpecializationConstant] const uint hostrt_access{at} = 0;")
                access = f"hostrt_buffer{buffer}, hostrt_walk{at}, {each.numbers[0].nbytes}, hostrt_access{at}"
                before.append(
                    f"hostrt_Quad hostrt_quad{at} = {f'hostrt_cursor.load({access})' if each.reads else '{}'};"
                )
                bits, number = f"hostrt_quad{at}[hostrt_lane]", each.numbers[0]
                loads += [f"{each.target} = {_decoded(number, bits)};"] * each.reads
                stores += [f"{bits} = {_encoded(number, each.target)};"] * each.writes
                after += [f"hostrt_cursor.store({access}, hostrt_quad{at});"] * each.writes
                continue
            uniforms += [f"uniform uint hostrt_strides{at}[{len(each.type.shape)}]"] * bool(each.type.shape)
            before.append(f"uint hostrt_address{at} = hostrt_cursor.addresses(hostrt_walk{at}).x;")
            for number in each.numbers:
                steps = "".join(f" + {step} * hostrt_strides{at}[{axis}]" for axis, step in enumerate(number.place))
                access = f"hostrt_buffer{buffer}, hostrt_address{at} + {number.offset}{steps}, {number.nbytes}"
                target = each.target + number.path
                loads += [f"{target} = {_decoded(number, f'hostrt_load({access})')};"] * each.reads
                stores += [f"hostrt_store({access}, {_encoded(number, target)});"] * each.writes
        return "\n".join(
            [
                "import attributes;",
                "import hostrt_function;",
                *self.helpers,
                *declared,
                "[SpecializationConstant] const uint hostrt_axes = 1;",
                f'[kernel_name("{self.name}")] [grid("fold(ceil_div(hostrt_count, {lanes}))")]',
                '[shader("compute")] [numthreads(256, 1, 1)]',
                f"void {ENTRY_POINT}(uint3 hostrt_id : SV_DispatchThreadID, {', '.join(uniforms)}) {{",
                f"if (hostrt_thread(hostrt_id) > (hostrt_count - 1) / {lanes}) return;",
                f"hostrt_Cursor<{room}> hostrt_cursor = ",
                f"{{ hostrt_sizes, hostrt_axes, hostrt_count, {lanes} * hostrt_thread(hostrt_id) }};",
                *before,
                f"[ForceUnroll] for (uint hostrt_lane = 0; hostrt_lane < {lanes}; hostrt_lane++)",
                "if (hostrt_cursor.has(hostrt_lane)) {",
                *(*self.variables, *loads, *self.statements, *stores),
                "}",
                *after,
                "}\n",
            ]
        )


def _decoded(number: Number, bits: str) -> str:
    return f"{number.type.item_name}({_DECODED.get(number.type.item, '{}.x').format(bits)})"


def _encoded(number: Number, value: str) -> str:
    return _ENCODED.get(number.type.item, "uint2(uint({}), 0)").format(value)
