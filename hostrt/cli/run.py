"""`hostrt run`."""

import os
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hostrt import pictures
from hostrt.cli import run_values
from hostrt.cli.options import (
    Commands,
    add_command,
    add_device_options,
    add_registry_option,
    add_source_options,
    check_outputs,
    chosen_registry,
    narrowed,
    registry_files,
    source_options,
)
from hostrt.errors import ArgumentError, CompileError, KernelNotFoundError, suggest
from hostrt.files import replacing
from hostrt.registry import Buffer, Kernel, Registry
from hostrt.registry.kernel import STORAGE
from hostrt.runtime import Device, Tensor, Texture
from hostrt.runtime.binding.arrays import uploaded
from hostrt.runtime.binding.dispatch import choose_kernel
from hostrt.runtime.binding.elements import output_dtype
from hostrt.runtime.binding.forms import with_lists
from hostrt.runtime.debug.checked import STRICT
from hostrt.runtime.spec import CONTIGUOUS
from hostrt.spirv.accesses import loaded_bindings
from hostrt.spirv.picks import with_their_arrays
from hostrt.tables import printable
from hostrt.texture_formats import FORMATS


class Job(NamedTuple):
    candidates: Registry  # the variants that the flags leave
    kernel: Kernel
    threads: Any
    arguments: dict[str, Any]
    destinations: dict[str, str]  # the file of each output that has one


def register(commands: Commands) -> None:
    parser = add_command(commands, "run", run)
    parser.add_argument("name", metavar="KERNEL", help="the kernel's name, or that of any function in the file")
    add_kernel_options(
        parser, "a number, numbers with commas, a .npy file or a picture: an input's values, or where to save an output"
    )
    parser.add_argument(
        "--save",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="where to save an output; NAME=FILE, if given too, is what it starts from, and must be another file",
    )
    parser.add_argument(
        "--checked", action=BooleanOptionalAction, help="default: strict checked mode, unless profiling"
    )
    parser.add_argument("--profile", action="store_true", help="print the kernel's time on the device")
    add_device_options(parser)


def add_kernel_options(parser: ArgumentParser, assignments: str) -> None:
    parser.add_argument("assignments", nargs="*", default=[], metavar="name=value", help=assignments)
    parser.add_argument("--source", type=Path, metavar="PATH", help="a source file or a folder to compile first")
    add_source_options(parser)
    add_registry_option(parser)
    parser.add_argument("--variant", help="default: the highest priority that the device can run")
    parser.add_argument("--dtype", help="of the kernel, or of a tuned operator's input; default: that of the inputs")
    parser.add_argument("--threads", metavar="X[,Y[,Z]]", help="the launch size; default: the kernel's grid attribute")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=SIZES[:DTYPE|FORMAT]",
        help="an output's shape and dtype, such as result=4,8:f32; default: by its shape or buffer attribute",
    )


def run(options: Namespace) -> None:
    """Compile and run one kernel. Outputs that are given no file are printed.

    With neither --source nor --registry, KERNEL is a built-in kernel.
    """
    checked = not options.profile if options.checked is None else options.checked
    with Device(options.backend, options.device, checked=checked and STRICT) as device:
        job = prepare(device, options, options.save)
        with device.profile() if options.profile else nullcontext() as profile:
            device.dispatch(job.kernel, job.threads, **job.arguments)
        device.wait()
        for name in (buffer.name for buffer in job.kernel.buffers if buffer.writes):
            _deliver(name, job.arguments[name], job.destinations.get(name))
    if profile:
        print(profile)


def prepare(device: Device, options: Namespace, saves: list[str]) -> Job:
    """Compile the kernel, read its inputs and make its outputs."""
    candidates, sources = _candidates(options)
    given = run_values.pairs(options.assignments) | run_values.pairs(saves) | run_values.pairs(options.shape)
    candidates = Registry(with_lists(kernel, given)[0] for kernel in candidates)
    texts, saved, shapes = (_named(candidates, words) for words in (options.assignments, saves, options.shape))
    inputs = _inputs(candidates, texts, saved)
    tensors = {name: _upload(device, candidates, name, path) for name, path in inputs.items()}
    if tensors:
        kernel = choose_kernel(candidates, options.name, device.info, tensors)
    else:
        kernel = candidates.find(options.name, target=device.info)
    written = [buffer for buffer in kernel.buffers if buffer.writes]
    outputs = [buffer.name for buffer in written]
    if others := [name for name in (*saved, *shapes) if name not in outputs]:
        raise ArgumentError(
            f"{kernel.name}: --save and --shape take an output ({', '.join(outputs)}), got {others[0]!r}"
        )
    scalars = run_values.scalars(kernel, texts)
    files = {name: texts[name] for name in outputs if name in texts and name not in inputs}
    _check_destinations(kernel, files)
    check_outputs([*map(Path, (files | saved).values())], [*map(Path, inputs.values()), *sources])
    _check_destinations(kernel, saved)  # last, since an input's name is the graver mistake
    threads = options.threads and run_values.sizes("--threads", options.threads)
    if not (threads or kernel.grid):
        raise ArgumentError(f"{kernel.name}: it has no grid attribute, so pass --threads")
    for buffer in written:
        if buffer.name not in tensors and (made := _sized_output(device, kernel, buffer, shapes, tensors)) is not None:
            tensors[buffer.name] = made
    _, plan, _ = device.plans.for_dispatch(kernel, threads, tensors | scalars, allocates=True)
    for buffer, role in zip([each for each in written if each.name not in tensors], plan.outputs, strict=True):
        tensors[buffer.name] = _blank(
            device, buffer, role.shape, role.spec.form.format if buffer.is_texture else role.dtype
        )
    return Job(candidates, kernel, threads, tensors | scalars, files | saved)


def _candidates(options: Namespace) -> tuple[Registry, list[Path]]:
    """The kernels that may be meant, and the files that they came from."""
    if options.source and options.registry:
        raise ArgumentError("run: give --source or --registry, not both")
    if options.source:
        from hostrt.compiler import SourceTree, compile_cached

        tree, build = SourceTree(options.source, **source_options(options)), None
        with suppress(CompileError):
            build = compile_cached(tree)
        if not (build and options.name in build.registry) and tree.source.is_file():  # it may have no attribute
            named = SourceTree(options.source, **source_options(options))
            named.options.flags += ["-entry", options.name, "-stage", "compute"]
            with suppress(CompileError, ArgumentError):
                build = compile_cached(named)
        build = build or compile_cached(tree)  # which raises its error
        registry, sources = build.registry, build.dependencies
        for warning in build.warnings:
            print(warning, file=sys.stderr)
    else:
        registry, sources = chosen_registry(options), registry_files(options.registry) if options.registry else []
    if options.name not in registry:
        names = sorted({kernel.name for kernel in registry})
        hint = f"There are: {', '.join(names)}" if options.source or options.registry else _source_hint(options.name)
        raise KernelNotFoundError(
            printable(f"no kernel is named {options.name!r}.{suggest(options.name, names)} {hint}.")
        )
    return narrowed(registry, options), sources


def _named(candidates: Registry, words: list[str]) -> dict[str, str]:
    """`name=value` words, with each buffer under the name of its record."""
    buffers = {name: each.name for kernel in candidates for each in kernel.buffers for name in each.aliases}
    return run_values.pairs(f"{buffers.get(name, name)}={text}" for name, text in run_values.pairs(words).items())


def _source_hint(word: str) -> str:
    name = Path(word).name.removesuffix(".slang")
    path = Path(word).parent / f"{name}.slang"
    return f"Try: hostrt run {name} --source {path}" if os.path.isfile(path) else "For your own, add --source"


def _inputs(candidates: Iterable[Kernel], texts: dict[str, str], saves: dict[str, str]) -> dict[str, str]:
    """The files to read. That of a buffer whose values are never loaded is where to save it instead."""
    names = set()
    for kernel in candidates:
        loaded = with_their_arrays(loaded_bindings(kernel.spirv), kernel.arrays)
        for each in kernel.buffers:
            if each.required and (not each.writes or (each.binding in loaded if each.kind == STORAGE else each.reads)):
                names.add(each.name)
    return {name: text for name, text in texts.items() if name in names or name in saves}


def _upload(device: Device, candidates: Iterable[Kernel], name: str, path: str) -> Any:
    buffers = [buffer for kernel in candidates for buffer in kernel.buffers if buffer.name == name]
    if any(buffer.writes for buffer in buffers) and not Path(path).exists():
        raise ArgumentError(
            f"run: the kernel reads {name} as well as writing it, so {path} must exist; "
            f"to start from zeros and save it, pass --save {name}={path} instead"
        )
    kernel = next(iter(candidates))
    is_picture = buffers and buffers[0].is_texture and not run_values.is_array_file(path)
    array = pictures.read_texels(Path(path)) if is_picture else run_values.load_array(name, path, device.info)
    if buffers and (buffers[0].is_texture or array.dtype.names):
        return uploaded(device, kernel, buffers[0], array)
    return device.tensor(array, layout=CONTIGUOUS)


def _sized_output(
    device: Device, kernel: Kernel, buffer: Buffer, shapes: dict[str, str], inputs: dict[str, Any]
) -> Any:
    """An output that `--shape` describes, or a texture of an input's size. None if its attributes must size it."""
    use = buffer.texture if buffer.is_texture else None
    default = use.format if use else output_dtype(kernel, buffer)
    if buffer.name in shapes:
        counts, _, named = shapes[buffer.name].partition(":")
        whole = default if use or buffer.shape is not None else np.dtype(default).base
        return _blank(device, buffer, run_values.sizes(f"the shape of {buffer.name}", counts), named or whole)
    if buffer.shape is not None or (buffer.count is not None and not use):
        return None
    for each in inputs.values():
        if use and isinstance(each, Texture) and len(each.spec.shape) == use.dimensions + 1:
            return _blank(device, buffer, (*each.spec.shape[:-1], FORMATS[use.format].channels), use.format)
    raise ArgumentError(
        f"{kernel.name}: {buffer.name} has no shape or buffer attribute to size it, so pass --shape {buffer.name}=SIZES"
    )


def _blank(device: Device, buffer: Buffer, shape: tuple[int, ...], element: Any) -> Any:
    if buffer.is_texture:
        return device.empty_texture(shape, element, kind=buffer.texture.kind if buffer.texture else None)
    return device.zeros(shape, element)


def _check_destinations(kernel: Kernel, files: dict[str, str]) -> None:
    for name, text in files.items():
        path = Path(text)
        use = next(each.texture for each in kernel.buffers if each.name == name)
        can_be_picture = use is not None and use.kind == "2d"
        is_known = run_values.is_array_file(text) or (can_be_picture and pictures.can_write(path))
        if path.is_dir() or not path.parent.is_dir() or not is_known:
            kind = "a picture or a .npy file" if can_be_picture else "a .npy file"
            raise ArgumentError(f"{kernel.name}: {name} must be {kind} in a folder that exists, got {text!r}")


def _deliver(name: str, result: Tensor | Texture, path: str | None) -> None:
    array = result.numpy()
    summary = printable(f"{name}: {'struct' if array.dtype.names else array.dtype}{list(array.shape)}")
    if path is None:
        shown = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
        print(f"{summary}\n{np.array2string(shown)}")
        return
    if isinstance(result, Texture) and not run_values.is_array_file(path):
        pictures.write_texels(Path(path), array)
    else:
        with replacing(Path(path)) as file:
            np.save(file, array, allow_pickle=False)
    print(f"{summary} saved to {path}")
