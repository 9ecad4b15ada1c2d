"""Imports point one way, as docs/architecture.md lays out, and what is private stays in its file."""

import ast
import graphlib
from functools import cache

import pytest

from tests.environments import ROOT

PACKAGE = ROOT / "hostrt"
SHARED = {"cache", "compare", "errors", "files", "integers", "khronos", "pictures", "symbols", "tables"}
SHARED |= {"texture_formats"}
# What each part may import besides itself and SHARED. "hostrt" is the package's own public names.
ALLOWED = {
    **{name: set() for name in SHARED},
    "registry": {"backends.protocol"},
    "spirv": set(),
    "data": set(),
    "backends": {"spirv.detours", "spirv.modes", "spirv.opaque_bits", "spirv.picks"},
    "compiler": {"registry", "spirv"},
    "runtime": {"registry", "spirv", "backends"},
    "operators": {"registry", "runtime", "data", "backends.protocol"},
    "ops": {"operators", "registry", "runtime", "backends.protocol"},
    "gradients": {"ops", "operators", "registry", "runtime"},
    "functions": {"gradients", "ops", "operators", "registry", "runtime"},
    "nn": {"ops", "operators", "registry", "runtime", "backends.protocol"},
    "vq": {"ops", "operators", "data", "registry", "runtime", "backends.protocol"},
    "torch": {"functions", "gradients", "operators", "registry", "runtime", "nn", "vq"},
    "kompute": {"registry", "runtime", "backends"},
    "demo": {"runtime", "nn", "vq"},
    "testing": {"functions", "gradients", "ops", "operators", "registry", "backends", "runtime", "nn", "vq"},
    "bench": {"ops", "operators", "hostrt", "registry", "backends", "runtime", "nn", "vq", "testing", "torch"},
    "cli": {
        "hostrt",
        "registry",
        "spirv",
        "backends",
        "compiler",
        "runtime",
        "data",
        "operators",
        "nn",
        "vq",
        "demo",
        "testing",
        "bench",
    },
    "__init__": {"functions", "ops", "operators", "registry", "compiler", "runtime"},
    "__main__": {"cli"},
}
# Names of named tuples, argparse and PyTorch that only look private, or have no public form.
OF_LIBRARIES = {"_asdict", "_fields", "_replace", "_SubParsersAction", "_functorch", "_sleep"}
OF_LIBRARIES |= {"_cuda_getCurrentRawStream"}
OF_LIBRARIES |= {"_C", "_schema", "_AutoDispatchBelowAutograd", "_after_autograd_keyset", "_current_graph_task_id"}
OF_LIBRARIES |= {"_SingleLevelFunction", "_set_fwd_grad_enabled", "_resolve_process_group", "_is_fwd_grad_enabled"}
OF_LIBRARIES |= {"_current_autograd_node", "_sequence_nr", "_ops", "_version", "_get_sequence_nr", "_base"}
OF_LIBRARIES |= {"_buffers", "_modules", "_parameters", "_forward_hooks", "_forward_pre_hooks", "_execution_engine"}
MODULES = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


@cache
def imports(tree):
    """The dotted name of everything imported, at any depth."""
    return list(walk_imports(tree))


def walk_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "write absolute imports"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "import_extra")):
            yield from (each.value for each in node.args[:1] if isinstance(each, ast.Constant))


def test_each_part_imports_only_those_below_it():
    for module, tree in MODULES.items():
        part = module.split("/")[0].removesuffix(".py")
        for name in imports(tree):
            top, *rest = name.split(".")
            if top == "hostrt":
                targets = {rest[0], ".".join(rest[:2])} if rest and rest[0] in ALLOWED else {"hostrt"}
                assert targets & (ALLOWED[part] | SHARED | {part}), f"{module} imports {name}"


def file_of(name):
    """The file that a dotted name is defined in, or None if that is not hostrt's."""
    top, *parts = name.split(".")
    stems = ["/".join(parts[:length]) for length in range(len(parts), -1, -1)] if top == "hostrt" else []
    paths = (path for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py".lstrip("/")))
    return next((path for path in paths if path in MODULES), None)


def test_no_import_circle_even_inside_functions_or_for_types():
    graph = {module: set(map(file_of, imports(tree))) - {None, module} for module, tree in MODULES.items()}
    assert "runtime/queue.py" in graph["runtime/device.py"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    ("folder", "other"),
    [
        ("backends/vulkan/", "backends.kompute"),
        ("backends/cuda/", "backends.vulkan"),
        ("compiler/lowering/", "compiler.frontend"),
        ("compiler/frontend/", "compiler.lowering"),
    ],
)
def test_folders_side_by_side_keep_apart(folder, other):
    names = [name for module, tree in MODULES.items() if module.startswith(folder) for name in imports(tree)]
    assert names
    assert not [name for name in names if name.startswith(f"hostrt.{other}")]


def foreign_private_names(tree):
    """The private names that a file imports, or uses as attributes without defining them."""
    nodes = list(ast.walk(tree))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    defined |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined |= {
        node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }
    used = {node.attr for node in attributes} - defined | {name.split(".")[-1] for name in imports(tree)}
    return {name for name in used if name[0] == "_" and not name.endswith("__")} - OF_LIBRARIES


def test_no_file_uses_the_private_members_of_another():
    assert foreign_private_names(ast.parse("from a import _b; self._c = tensor._d = self._e")) == {"_b", "_d", "_e"}
    found = {module: names for module, tree in MODULES.items() if (names := foreign_private_names(tree))}
    assert found == {}


@pytest.mark.parametrize(
    ("library", "owners"),
    [("kp", ["backends/kompute/extension.py"]), ("vulkan", ["backends/vulkan/api.py"]), ("slangpy", [])],
)
def test_a_native_library_has_one_importer(library, owners):
    users = [module for module, tree in MODULES.items() if library in {name.split(".")[0] for name in imports(tree)}]
    assert users == owners


def test_one_module_each_calls_the_slang_and_cuda_libraries():
    def calls_one(tree):
        return any(isinstance(node, ast.Attribute) and node.attr in ("CDLL", "spCompile") for node in ast.walk(tree))

    callers = {module for module, tree in MODULES.items() if calls_one(tree)}
    assert callers == {"backends/cuda/driver.py", "compiler/frontend/slang_worker.py"}
