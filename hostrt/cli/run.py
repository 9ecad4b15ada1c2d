"""`hostrt run`."""

import os
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

import hostrt
from hostrt.cli import run_values
from hostrt.cli.options import (
    Commands,
    add_command,
    add_device_options,
    add_registry_option,
    add_source_options,
    chosen_defines,
    chosen_registry,
    narrowed,
)
from hostrt.errors import ArgumentError, KernelNotFoundError, suggest
from hostrt.registry import Kernel, Registry
from hostrt.runtime import Device, Tensor
from hostrt.runtime.launch import choose_kernel
from hostrt.runtime.spec import CONTIGUOUS
from hostrt.spirv.accesses import loaded_bindings
from hostrt.tables import printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "run", run)
    parser.add_argument("name", metavar="KERNEL")
    parser.add_argument(
        "assignments",
        nargs="*",
        default=[],
        metavar="name=value",
        help="a number, numbers with commas, or a .npy file: an input's values, or where to save an output",
    )
    parser.add_argument("--source", type=Path, metavar="PATH", help="a .slang file or a folder to compile first")
    add_source_options(parser)
    add_registry_option(parser)
    parser.add_argument("--variant", help="default: the highest priority that the device can run")
    parser.add_argument("--dtype", help="default: that of the inputs")
    parser.add_argument("--threads", metavar="X[,Y[,Z]]", help="default: the kernel's grid attribute")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=SIZES[:DTYPE]",
        help="an output's shape, such as result=4,8; default: flat, and sized by its buffer attribute",
    )
    parser.add_argument(
        "--save", action="append", default=[], metavar="NAME=FILE", help="save a buffer that is also an input"
    )
    parser.add_argument("--checked", action=BooleanOptionalAction, help="default: checked, unless profiling")
    parser.add_argument("--profile", action="store_true", help="print the kernel's time on the device")
    add_device_options(parser)


def run(options: Namespace) -> None:
    """Compile and run one kernel. Outputs that are given no file are printed."""
    candidates = _candidates(options)
    texts, saves, shapes = (run_values.pairs(each) for each in (options.assignments, options.save, options.shape))
    checked = not options.profile if options.checked is None else options.checked
    with Device(options.backend, options.device, checked=checked) as device:
        inputs = _inputs(candidates, texts, saves)
        tensors = {name: _upload(device, candidates, name, path) for name, path in inputs.items()}
        kernel = (
            choose_kernel(candidates, options.name, device.info, tensors)
            if tensors
            else candidates.find(options.name, target=device.info)
        )
        written = [buffer for buffer in kernel.bound_buffers if buffer.writes]
        _check_outputs(kernel, [*saves, *shapes], [buffer.name for buffer in written])
        scalars = run_values.scalars(kernel, texts)
        for buffer in written:
            if buffer.name not in tensors:
                make = device.empty if checked and not buffer.reads else device.zeros
                tensors[buffer.name] = make(*run_values.output_form(kernel, buffer, scalars, shapes.get(buffer.name)))
        files = {each.name: texts[each.name] for each in written if each.name in texts and each.name not in inputs}
        _check_destinations(kernel, files, saves, inputs)
        threads = options.threads and run_values.sizes("--threads", options.threads)
        if not (threads or kernel.grid):
            raise ArgumentError(f"{kernel.name}: it has no grid attribute, so pass --threads")
        with device.profile() if options.profile else nullcontext() as profile:
            device.dispatch(kernel, threads, **tensors, **scalars)
        device.wait()
        for buffer in written:
            _deliver(buffer.name, tensors[buffer.name].numpy(), (files | saves).get(buffer.name))
    if profile:
        print(profile)


def _candidates(options: Namespace) -> Registry:
    if options.source and options.registry:
        raise ArgumentError("run: give --source or --registry, not both")
    if options.source:
        registry = hostrt.compile(options.source, include=options.include, defines=chosen_defines(options))
    else:
        registry = chosen_registry(options)
    if options.name not in registry:
        names = sorted({kernel.name for kernel in registry})
        hint = f"There are: {', '.join(names)}" if options.source or options.registry else _source_hint(options.name)
        raise KernelNotFoundError(
            printable(f"no kernel is named {options.name!r}.{suggest(options.name, names)} {hint}.")
        )
    return narrowed(registry, options)


def _source_hint(word: str) -> str:
    name = Path(word).name.removesuffix(".slang")
    path = Path(word).parent / f"{name}.slang"
    return f"Try: hostrt run {name} --source {path}" if os.path.isfile(path) else "For your own, add --source"


def _inputs(candidates: Iterable[Kernel], texts: dict[str, str], saves: dict[str, str]) -> dict[str, str]:
    """The files to read. That of a buffer whose values are never loaded is where to save it instead."""
    names = set()
    for kernel in candidates:
        loaded = loaded_bindings(kernel.spirv)
        names |= {each.name for each in kernel.bound_buffers if each.binding in loaded or not each.writes}
    return {name: text for name, text in texts.items() if name in names or name in saves}


def _upload(device: Device, candidates: Iterable[Kernel], name: str, path: str) -> Tensor:
    buffers = [buffer for kernel in candidates for buffer in kernel.buffers if buffer.name == name]
    if any(buffer.writes for buffer in buffers) and not Path(path).exists():
        raise ArgumentError(
            f"run: the kernel reads {name} as well as writing it, so {path} must exist; "
            f"to start from zeros and save it, pass --save {name}={path} instead"
        )
    return device.tensor(run_values.load_array(name, path), layout=CONTIGUOUS)


def _check_outputs(kernel: Kernel, names: list[str], written: list[str]) -> None:
    for name in names:
        if name not in written:
            raise ArgumentError(
                f"{kernel.name}: --save and --shape take an output ({', '.join(written)}), got {name!r}"
            )


def _check_destinations(kernel: Kernel, files: dict[str, str], saves: dict[str, str], inputs: dict[str, str]) -> None:
    """Only --save may replace an input, and nothing may replace another output."""
    read, taken = ({Path(path).resolve(): name for name, path in inputs.items()}, dict[Path, str]())
    for name, text in (files | saves).items():
        path = Path(text).resolve()
        if other := taken.get(path) or (name in files and read.get(path)):
            raise ArgumentError(f"{kernel.name}: {name} would overwrite {text}, the file of {other}")
        if path.is_dir() or not path.parent.is_dir() or (name in files and path.suffix != ".npy"):
            raise ArgumentError(f"{kernel.name}: {name} must be a .npy file in a folder that exists, got {text!r}")
        taken[path] = name


def _deliver(name: str, array: Any, path: str | None) -> None:
    summary = printable(f"{name}: {array.dtype}{list(array.shape)}")
    if path is None:
        shown = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
        print(f"{summary}\n{np.array2string(shown)}")
    else:
        run_values.save_array(path, array)
        print(f"{summary} saved to {path}")
