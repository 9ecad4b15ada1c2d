"""Looking kernels up by name, variant and dtype."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import ArgumentError, DeviceError, KernelNotFoundError, RegistryError, suggest
from hostrt.registry import store
from hostrt.registry.kernel import ANY_DTYPE, SHORT_TYPES, Kernel
from hostrt.registry.needs import unsupported_reason

BUILTIN_DIRECTORY = Path(__file__).parent.parent / "_builtin"


class Registry:
    """A set of compiled kernels. Iterating gives their `Kernel` records."""

    def __init__(self, kernels: Iterable[Kernel] = ()) -> None:
        self._kernels = sorted(kernels, key=lambda k: (k.name, -k.priority, k.variant, k.dtype))
        self._by_name = {name: list(group) for name, group in groupby(self._kernels, lambda k: k.name)}

    @staticmethod
    def load(directory: str | os.PathLike[str]) -> "Registry":
        """Open what `hostrt compile` wrote to `directory`, verifying every file."""
        path = Path(directory)
        return Registry(store.read(path.parent if path.name == store.INDEX_NAME else path).kernels)

    @staticmethod
    @cache
    def builtin() -> "Registry":
        """The kernels that ship with hostrt."""
        if not (BUILTIN_DIRECTORY / store.INDEX_NAME).exists():
            raise RegistryError("the built-in kernels are not compiled yet: run `make shaders`")
        return Registry.load(BUILTIN_DIRECTORY)

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __contains__(self, name: object) -> bool:
        return name in self._by_name or name in self._kernels

    def __or__(self, other: "Registry") -> "Registry":
        """The kernels of both. Two that share a name must be one kernel, or variants that take the same arguments."""
        if not isinstance(other, Registry):
            return NotImplemented
        added = [kernel for kernel in other if kernel not in self._by_name.get(kernel.name, ())]
        for kernel in added:
            for own in self._by_name.get(kernel.name, ()):
                if own.label == kernel.label or own.shared_names != kernel.shared_names:
                    raise ArgumentError(
                        f"the registries have different kernels named {kernel.name!r}: {own.label} from {own.source}, "
                        f"and {kernel.label} from {kernel.source}; give one another name"
                    )
        return Registry([*self, *added])

    def __repr__(self) -> str:
        return f"<Registry of {len(self)} kernels>"

    def variants(self, name: str) -> list[Kernel]:
        """Every variant and dtype of `name`, highest priority first."""
        if not isinstance(name, str) or name not in self._by_name:
            hint = suggest(str(name), self._by_name) or " `hostrt kernels` lists them."
            raise KernelNotFoundError(f"no kernel is named {name!r}.{hint}")
        return list(self._by_name[name])

    def find(
        self, name: str, variant: str | None = None, dtype: str | None = None, *, target: DeviceInfo | None = None
    ) -> Kernel:
        """The kernel of highest priority with this name, variant and dtype.

        `dtype` defaults to f32 where there are several. With `target=dev.info`, variants that
        the device cannot run are passed over. Those for any dtype come after those for this one.
        """
        verdicts = self.explain(name, variant, dtype, target=target)
        for kernel, reason in verdicts:
            if reason is None:
                return kernel
        reasons = "; ".join(f"{k.variant}, {k.dtype}: {reason}" for k, reason in verdicts)
        raise DeviceError(f"{name}: this device and backend can run no variant ({reasons})")

    def explain(
        self, name: str, variant: str | None = None, dtype: str | None = None, *, target: DeviceInfo | None = None
    ) -> list[tuple[Kernel, str | None]]:
        """Each kernel of this name, with why `find` passes over it, or None for the one it picks."""
        kernels = self.variants(name)
        named = [kernel for kernel in kernels if variant in (None, kernel.variant)]
        if not named:
            known = sorted({kernel.variant for kernel in kernels})
            raise KernelNotFoundError(f"{name} has no variant {variant!r}; it has {', '.join(known)}")
        dtype = _choose_dtype(named, dtype)
        if target is not None and not hasattr(target, "capabilities"):
            raise ArgumentError(f"{name}: target must be a Device's info, got {type(target).__name__}")
        chosen: Kernel | None = None
        verdicts: dict[Kernel, str | None] = {}
        for kernel in sorted(kernels, key=lambda each: each.dtype != dtype):
            if kernel not in named:
                reason: str | None = f"its variant is not {variant}"
            elif kernel.dtype not in (dtype, ANY_DTYPE):
                reason = f"its dtype is not {dtype}"
            else:
                reason = unsupported_reason(kernel, target) if target else None
            if reason is None and chosen:
                ground = f"priority {chosen.priority}" if chosen.dtype == kernel.dtype else f"dtype {dtype}"
                reason = f"{chosen.variant} comes first, with {ground}"
            elif reason is None:
                chosen = kernel
            verdicts[kernel] = reason
        return [(kernel, verdicts[kernel]) for kernel in kernels]


def _choose_dtype(kernels: list[Kernel], wanted: str | None) -> str:
    offered = sorted({kernel.dtype for kernel in kernels})
    if wanted is None:
        return "f32" if "f32" in offered else offered[0]
    for dtype in (wanted, SHORT_TYPES.get(getattr(wanted, "__name__", str(wanted))), ANY_DTYPE):
        if dtype is not None and dtype in offered:
            return dtype
    raise KernelNotFoundError(f"{kernels[0].name} has no dtype {wanted!r}; it has {', '.join(offered)}")
