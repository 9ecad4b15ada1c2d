"""Makes classes subclasses of scikit-learn's once the program imports that, which takes longer than most fits."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

PACKAGE = "sklearn"


def is_imported() -> bool:
    return sys.modules.get(PACKAGE) is not None


def add_bases(cls: type, *names: str) -> None:
    """Append classes such as "base.BaseEstimator" to the bases of `cls`, now or right after their package's import."""
    if is_imported():
        _add_bases(cls, names)
    else:
        _WATCHER.waiting.append(partial(_add_bases, cls, names))


def _add_bases(cls: type, names: tuple[str, ...]) -> None:
    places = (f"{PACKAGE}.{name}".rpartition(".") for name in names)
    cls.__bases__ += tuple(getattr(importlib.import_module(module), name) for module, _, name in places)
    # The new bases wrap `transform`, and add methods such as `set_fit_request`, to each class that derives from them.
    unaware = [cls]
    for each in unaware:
        super(cls.__bases__[0], each).__init_subclass__()  # type: ignore[arg-type]
        unaware += each.__subclasses__()


class _Watcher:
    """A finder for `sys.meta_path` that leaves the finding to the others, and acts once the package has run."""

    def __init__(self) -> None:
        self.waiting: list[Callable[[], None]] = []

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != PACKAGE:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader.exec_module = partial(self._execute, spec.loader.exec_module)
        return spec  # type: ignore[no-any-return]

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        while module.__name__ == PACKAGE and self.waiting:  # a loader may serve other modules too
            self.waiting.pop(0)()


sys.meta_path.insert(0, _WATCHER := _Watcher())
