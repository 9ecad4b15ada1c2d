"""Importing kp, and the extension that `hostrt setup kompute` builds beside it."""

import hashlib
import importlib
import importlib.util
import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from hostrt.errors import DeviceError

SOURCE = Path(__file__).with_name("extension.cpp")
REMEDY = "Run `hostrt setup kompute`, or use the other backend with HOSTRT_BACKEND=vulkan."


@cache
def module_name() -> str:
    """It holds a hash of the source, so that a stale build is simply not found."""
    return f"hostrt_kp_{hashlib.sha256(SOURCE.read_text('utf-8').encode()).hexdigest()[:12]}"


def is_current() -> bool:
    """Whether kp and this version of the extension are installed."""
    return all(map(importlib.util.find_spec, ("kp", module_name())))


def import_extension() -> Any:
    import_kp()  # which defines the classes that the extension returns
    return _imported(partial(importlib.import_module, module_name()), "this version of hostrt's extension")


def import_kp() -> Any:
    # kp calls logging.basicConfig, which does nothing if the root logger has a handler.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        return _imported(lambda: importlib.import_module("kp"), "the kp package")
    finally:
        logging.root.removeHandler(placeholder)


def _imported(load: Callable[[], Any], what: str) -> Any:
    try:
        return load()
    except ImportError as error:
        raise DeviceError(f"the Kompute backend needs {what}, which did not load ({error}). {REMEDY}") from None
