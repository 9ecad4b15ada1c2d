"""Importing kp, and the extension that `hostrt setup kompute` builds beside it."""

import hashlib
import importlib
import importlib.util
import logging
from functools import cache
from pathlib import Path
from typing import Any

from hostrt.errors import DeviceError

SOURCE = Path(__file__).with_name("extension.cpp")
REMEDY = "Run `hostrt setup kompute`, or use the other backend with HOSTRT_BACKEND=vulkan."
MISSING = f"kp lacks hostrt's current extension, so Kompute is slow and runs no kernel that needs a feature. {REMEDY}"


@cache
def module_name() -> str:
    """It holds a hash of the source, so that a stale build is simply not found."""
    return f"hostrt_kp_{hashlib.sha256(SOURCE.read_text('utf-8').encode()).hexdigest()[:12]}"


def is_current() -> bool:
    """Whether kp and this version of the extension are installed, and load."""
    try:
        return bool(importlib.util.find_spec(module_name()) and import_extension())
    except (DeviceError, ImportError):
        return False


def import_extension() -> Any:
    import_kp()  # which defines the classes that the extension returns
    return importlib.import_module(module_name())


def import_kp() -> Any:
    # kp calls logging.basicConfig, which does nothing if the root logger has a handler.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        return importlib.import_module("kp")
    except ImportError as error:
        raise DeviceError(f"the Kompute backend needs the kp package, which did not load ({error}). {REMEDY}") from None
    finally:
        logging.root.removeHandler(placeholder)
