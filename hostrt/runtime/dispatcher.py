"""Making tensors and running kernels, which a Device and its stand-in in an operator do alike."""

from collections.abc import Mapping, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar, cast

from numpy.typing import DTypeLike

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import ArgumentError
from hostrt.registry import Buffer, Kernel
from hostrt.runtime.binding.aliasing import ALIASED, check_overlaps
from hostrt.runtime.binding.arrays import download_arrays, upload_arrays
from hostrt.runtime.binding.dispatch import Dispatch, NotPackedError
from hostrt.runtime.binding.names import flattened
from hostrt.runtime.graph import is_capturing
from hostrt.runtime.guard import Untraceable, traces
from hostrt.runtime.plan import Builder, Plan, Role, builtin
from hostrt.runtime.plan_cache import PlanCache
from hostrt.runtime.spec import CONTIGUOUS, Shaped, TensorSpec, make_spec
from hostrt.runtime.tensor import Tensor
from hostrt.runtime.texture import Texture, spec_of_shape
from hostrt.runtime.views import on_views
from hostrt.symbols import Symbol

T = TypeVar("T", Tensor, Texture)
_PLAIN_TYPES = frozenset({Tensor, Texture, int, float, bool, Symbol})  # of arguments that need no conversion
_FEW_TENSORS = 32


class Dispatcher:
    queue: Any
    plans: PlanCache
    info: DeviceInfo
    if TYPE_CHECKING:  # `hostrt.ops` adds these
        full = ones = arange = cast(Any, None)

    def empty(self, shape: Any, dtype: DTypeLike = "float32", *, layout: str = CONTIGUOUS) -> Tensor:
        """A tensor with arbitrary contents, or in checked mode with poison: NaN if it holds floats."""
        return self.allocate(make_spec(shape, dtype, layout))

    def zeros(self, shape: Any, dtype: DTypeLike = "float32", *, layout: str = CONTIGUOUS) -> Tensor:
        """A tensor of zeros. A graph that captures this call zeroes it again on each replay."""
        return self.clear(self.allocate(make_spec(shape, dtype, layout)))

    def empty_texture(self, shape: Any, format: str, *, kind: str | None = None, levels: int | str = 1) -> Texture:
        """A texture of zeros. A graph that captures this call zeroes it again on each replay."""
        device, spec = self._acting(), spec_of_shape(shape, format, kind, levels, self.info)
        made = Texture(device, device.queue.allocate(spec), spec)
        return device.clear(made) if get_ident() in traces or is_capturing(device) else made

    def dispatch(self, kernel: str | Kernel, threads: Any = None, /, **arguments: Any) -> None:
        """Queue a kernel, given by name or as a Kernel, with its buffers and scalars by name.

        For a name, the tensors choose the dtype, and the best variant that the device can run is taken. Every argument
        is checked before any work on the device.

        `threads` is one to three thread counts. It overrides the kernel's `grid`, and is needed if there is none. An
        empty launch does nothing. For an indirect dispatch, pass a uint32 Tensor of the counts, which the device reads
        when the dispatch runs. If those are past the device's limit, the kernel does not run, and the next wait or read
        raises ArgumentError.
        """
        (self._acting() if traces else self).run_kernel(kernel, threads, arguments, False)

    def call(self, kernel: str | Kernel, threads: Any = None, /, **arguments: Any) -> Any:
        """As `dispatch`, but allocate the written buffers and textures that were left out, and return them.

        Their `shape` or `buffer` attributes size them, and they start as zeros unless they are marked `[overwrites]`.
        One is returned alone, several as a tuple in the order of their declarations, and none as `()`.

        Buffers may be host arrays, which are converted to the kernel's types. If the kernel writes one, it is changed
        in place, and the elements that were not written keep all their digits. If all inputs are host arrays, so are
        the results.
        """
        return self.call_kernel(kernel, threads, arguments)

    def call_kernel(self, kernel: str | Kernel, threads: Any, arguments: Mapping[str, Any]) -> Any:
        device, arrays = self._acting() if traces else self, None
        if not _PLAIN_TYPES.issuperset(map(type, arguments.values())):
            arguments, arrays = upload_arrays(device, kernel, arguments)
        dispatch, plan, storages = device.run_kernel(
            kernel, threads, {**arguments, **arrays} if arrays else arguments, True
        )
        results: list[Any] = []
        for role in plan.outputs:
            results.append(
                (Tensor if role.spec.layout is CONTIGUOUS else Texture)(device, storages[role.number], role.spec)
            )
        if arrays:
            written = [
                (name, arguments[name], tensor, not (buffer.reads or buffer.is_texture))
                for name, tensor in arrays.items()
                if isinstance(buffer := dispatch.kernel.arguments[name], Buffer) and buffer.writes
            ]
            download_arrays(dispatch.kernel.name, written)
            if len(arrays) == len(storages) - len(plan.allocated):
                results = [each.numpy() for each in results]
        return results[0] if len(results) == 1 else tuple(results)

    def allocate(self, spec: TensorSpec) -> Tensor:
        device = self._acting() if traces else self
        return Tensor(device, device.queue.allocate(spec), spec)

    def clear(self, tensor: T, word: int = 0) -> T:
        """Zero a new texture, or set every word of a new tensor."""
        if isinstance(tensor, Texture):
            (builder := Builder(self.plans, 1)).clear(Role(0, tensor.spec))
            self.queue.run(Plan(builder.steps, self.info), [tensor.storage])
        else:
            words = tensor.window()
            self.dispatch(builtin("fill_words"), result=words, count=words.size, value=word)
        return tensor

    def run_kernel(
        self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool
    ) -> tuple[Dispatch, Plan, list[Any]]:
        """Also gives the storages of the plan's roles."""
        try:
            dispatch, plan, tensors = self.plans.for_dispatch(kernel, threads, arguments, allocates)
        except NotPackedError as error:
            return self._run_packed(error, threads, flattened(arguments), allocates)
        storages: list[Any] = []
        if len(tensors) > _FEW_TENSORS:  # too many to look for each among the others
            storages = [each.storage for each in tensors]
            if len({*storages}) < len(storages) or any(each.device is not self for each in tensors):
                self.check_tensors(dispatch, tensors)
        for tensor in () if storages else tensors:  # comprehensions would slow every call
            if tensor.device is not self or tensor.storage in storages:
                self.check_tensors(dispatch, tensors)
                storages = [each.storage for each in tensors]
                break
            storages.append(tensor.storage)
        self.queue.run(plan if plan.binds_views else on_views(self.plans, plan, tensors), storages)
        return dispatch, plan, storages

    def _run_packed(
        self, error: NotPackedError, threads: Any, arguments: dict[str, Any], allocates: bool
    ) -> tuple[Dispatch, Plan, list[Any]]:
        names, tensors = zip(*(item for item in arguments.items() if isinstance(item[1], Shaped)), strict=True)
        self.check_tensors(error, tensors)
        copies = {names[role]: tensors[role].copy() for role in error.names}
        copies |= {name: copies[first] for name, first in arguments.get(ALIASED, ()) if first in copies}
        ran = self.run_kernel(error.kernel, threads, arguments | copies, allocates)
        for role, _, is_written, *_ in error.uses:
            if is_written and role in error.names:
                tensors[role].copy_from(copies[names[role]])
        return ran

    def check_tensors(self, dispatch: Dispatch | NotPackedError, tensors: Sequence[Any]) -> None:
        kernel = dispatch.kernel.name
        for role, tensor in enumerate(tensors):
            if tensor.device is not self:
                if get_ident() in traces:
                    raise Untraceable
                name = next((use.name for use in dispatch.uses if use.role == role), "every tensor")
                raise ArgumentError(
                    f"{kernel}: {name} must be on this Device, got a tensor of another device, {tensor.device!r}"
                )
        check_overlaps(kernel, dispatch.uses, tensors, self.info)

    def _acting(self) -> "Dispatcher":
        """Its stand-in, while this thread traces an operator for it."""
        trace: Any = traces.get(get_ident())
        return trace if trace is not None and trace.real is self else self
