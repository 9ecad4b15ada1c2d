"""The host's part in strict mode's watch over buffers: which bytes were never written, and the shadows of a step."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hostrt.backends.protocol import Backend, Step
from hostrt.integers import ceil_div, round_up
from hostrt.registry.kernel import IMAGE
from hostrt.runtime.debug.contents import Contents, pointer_names, poison
from hostrt.runtime.debug.faults import Grid
from hostrt.runtime.debug.guarded import Guarded, GuardedRun, texel_bytes, trusted_kernels
from hostrt.runtime.plan import schedule
from hostrt.runtime.storage import Storage
from hostrt.spirv.guards.report import DISPATCH_BITS, MAX_SITE_BITS, NEVER_WRITTEN, POINTER, READ, Strict, Words

Mask = NDArray[np.bool_]
# Of each storage that has any, the bytes that nothing has written. Those past a mask's end count as written.
Unwritten = WeakKeyDictionary[Storage, Mask]

# The shadows may take this share of the device's memory. A step whose buffers need more is run several times.
MEMORY_SHARE, MIN_WINDOW_WORDS = 1 / 8, 2**20
_COPIES = ("copy_words", "copy_strided", "copy_many_axes")


@dataclass
class _Region:
    """An argument, or several that overlap in a storage that is written, and so share a shadow."""

    storage: Storage
    start: int
    end: int
    arguments: list[Contents] = field(default_factory=list)
    unwritten: Mask | None = None  # a view of its storage's mask, if any of it is set


@dataclass
class _Window:
    """The locations of a region that one run watches. Their shadows start at word `at` of those of the run."""

    region: _Region
    grain: int
    words: int
    first: int
    count: int
    at: int

    def states(self, shadows: Words) -> Words:
        """The first word of each location's shadow."""
        return shadows[self.at : self.at + self.count * self.words : self.words]

    def part(self, mask: Mask) -> Mask:
        return mask[self.first * self.grain :][: self.count * self.grain]


class BufferShadows:
    """Watches the buffers that a step writes, and those of which any byte was never written."""

    def __init__(self, backend: Backend, step: Step, storages: Sequence[Storage], unwritten: Unwritten) -> None:
        self._backend, self._step, self._storages, self._unwritten = backend, step, storages, unwritten
        kernel, buffers = step.origin.kernel, [each.buffer for each in storages]
        self._arguments = [Contents(backend, step, buffers, each) for each in kernel.buffers if each.required]
        # A copy reads nothing. It moves what was never written, as it moves the rest.
        self._is_copy = id(kernel) in trusted_kernels() and kernel.name in _COPIES
        regions, written = list[_Region](), {storages[role] for role in step.written}
        followed = (each for each in self._arguments if not each.argument.is_texture or each.argument.kind == IMAGE)
        for each in sorted(followed, key=lambda each: (id(each.memory), each.level, each.start)):
            storage, last = storages[each.role], regions[-1] if regions else None
            is_same = last and last.storage is storage and last.arguments[0].level == each.level
            if not (last and is_same and each.start < last.end and storage in written):
                regions.append(last := _Region(storage, each.start, each.start))
            last.end = max(last.end, each.start + each.spec.nbytes)
            last.arguments.append(each)
        for region in () if self._is_copy else regions:
            region.unwritten = None if region.arguments[0].argument.is_texture else self._never_written(region)
        self._regions = [
            each for each in regions if each.unwritten is not None or any(own.argument.writes for own in each.arguments)
        ]

    def strict(self, grid: Grid) -> Strict:
        elements: dict[int | str, int] = {}
        for each in (each for region in self._regions for each in region.arguments):
            size = (
                texel_bytes(each.argument, each.spec)
                if each.argument.texture
                else math.gcd(each.spec.dtype.itemsize, 4)
            )
            elements[self._key(each)] = math.gcd(size, elements.get(self._key(each), 0))
        shifts = [each.start - region.start for region in self._regions for each in region.arguments[1:]]
        spare_bits = DISPATCH_BITS - (grid.stride * math.prod(grid.groups) - 1).bit_length()
        return Strict(
            thread_bits=max((grid.stride - 1).bit_length(), 10),
            site_bits=min(max(spare_bits, 0), MAX_SITE_BITS),
            watched=tuple(sorted(elements.items(), key=repr)),
            aliased=math.gcd(16, *shifts) if shifts else 0,
        )

    def runs(self, guarded: Guarded, group_words: int) -> Iterator[GuardedRun]:
        """Prepares each run of the step, and then notes what that wrote.

        `group_words` are those of the workgroups' shadows, which come first.
        """
        info, start = self._backend.info, guarded.module.shadow_start + group_words
        room = min(info.max_buffer_bytes, int(info.memory_bytes * MEMORY_SHARE)) // 4 - guarded.seat.start - start
        runs = self._windows(guarded, max(room, MIN_WINDOW_WORDS))
        outputs = {each: each.read() for each in self._arguments if each.argument.writes and len(runs) > 1}
        for windows in runs:
            for each, data in outputs.items() if windows is not runs[0] else ():
                each.write(data)
            run = GuardedRun(guarded, group_words, sum(each.count * each.words for each in windows))
            guarded.inputs |= self._inputs(windows, start)
            masks = [(each, each.part(each.region.unwritten)) for each in windows if each.region.unwritten is not None]
            for window, mask in masks:
                window.states(run.shadows)[_locations(mask, window)] = NEVER_WRITTEN
            yield run
            if written := [(window, mask) for window, mask in masks if window.words > 1]:
                run.download_shadows()
            for window, mask in written:
                kinds = window.states(run.shadows) >> guarded.module.shadow.dispatch_bits.kind_shift & 3
                mask &= np.repeat(kinds == READ, window.grain)[: mask.size]
        if self._is_copy:
            self._copy_masks()
        for each in (each for each in self._arguments if each.argument.writes):
            whole = self._unwritten.get(self._storages[each.role])
            if whole is not None and (each.argument.is_texture or not whole.any()):
                del self._unwritten[self._storages[each.role]]

    def _never_written(self, region: _Region) -> Mask | None:
        """A byte that has lost its poison was written in a way that no guard follows."""
        whole = self._unwritten.get(region.storage, np.zeros(0, bool))
        if not (mask := whole[region.start : region.end]).any():
            return None
        for each in region.arguments:
            if each.argument.reads:
                own = whole[each.start :][: each.spec.nbytes]
                own &= each.read()[: own.size] == poison(each.start % 4 + own.size)[each.start % 4 :]
        return mask if mask.any() else None

    def _windows(self, guarded: Guarded, room: int) -> list[list[_Window]]:
        """Those of each run, whose shadows take at most so many words."""
        runs, used = [list[_Window]()], 0
        for region in self._regions:
            grain, words = guarded.module.shadow.buffers.get(self._key(region.arguments[0]), (1, 0))
            first, end = 0, ceil_div(round_up(region.end - region.start, 4), grain) if words else 0
            while first < end:
                if room - used < words:
                    runs, used = [*runs, []], 0
                count = min(end - first, (room - used) // words)
                runs[-1].append(_Window(region, grain, words, first, count, used))
                first, used = first + count, used + count * words
        return runs

    def _inputs(self, windows: Sequence[_Window], start: int) -> dict[Hashable, int]:
        given, pointers = dict.fromkeys(self._arguments, (0, 0, 0)), pointer_names(self._step.origin.kernel)
        for window in windows:
            for each in window.region.arguments:
                skipped = window.first - (each.start - window.region.start) // window.grain
                given[each] = skipped % 2**32, window.count, start + window.at
        inputs: dict[Hashable, int] = {}
        for each, values in given.items():
            binding = each.argument.binding
            key = (POINTER, pointers.index(each.argument.name)) if binding is None else (binding,)
            inputs |= {("window", *key, at): value for at, value in enumerate(values)}
        return inputs

    def _copy_masks(self) -> None:
        """Run the copy again, on the masks of its source and its result."""
        ends = {each.argument.name: each for each in self._arguments}
        backend, source, result = self._backend, *(self._storages[ends[name].role] for name in ("source", "result"))
        if source not in self._unwritten and result not in self._unwritten:
            return
        twins, masks = dict[Storage, Storage](), dict[Storage, Mask]()
        for storage in {source, result}:
            old = self._unwritten.get(storage, np.zeros(0, bool))
            sizes = (each.start + each.spec.nbytes for each in self._arguments if self._storages[each.role] is storage)
            masks[storage] = np.pad(old, (0, round_up(max(old.size, *sizes, 1), 4) - old.size))
            twins[storage] = Storage(backend.allocate(masks[storage].size), backend.release)
            backend.upload(twins[storage].buffer, masks[storage].view(np.uint8))
        backend.run(schedule([self._step], self._step.work), [twins.get(each, each).buffer for each in self._storages])
        backend.download(twins[result].buffer, masks[result].view(np.uint8))
        self._unwritten[result] = masks[result]

    def _key(self, contents: Contents) -> int | str:
        """What it has its kind of shadow in common with: its binding, all of that one's array, or all pointers."""
        binding = contents.argument.binding
        return POINTER if binding is None else self._step.origin.kernel.first_bindings.get(binding, binding)


def _locations(mask: Mask, window: _Window) -> Mask:
    """Those of which a whole word was never written. A kernel may load a word for the sake of any of its bytes."""
    unit = math.gcd(window.grain, 4)
    padded = np.pad(mask, (0, -mask.size % unit), "edge")  # a narrow tensor's last word
    padded = np.pad(padded, (0, window.count * window.grain - padded.size))
    is_whole = padded.view(f"u{unit}") == int.from_bytes(b"\1" * unit)
    return np.asarray(is_whole if unit == window.grain else is_whole.reshape(window.count, -1).any(axis=1))
