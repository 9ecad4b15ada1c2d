"""Imports point one way, as docs/architecture.md lays out."""

import ast

import pytest

from tests.environments import ROOT

PACKAGE = ROOT / "hostrt"
SHARED = {"errors", "files", "integers", "tables"}
# What each part may import besides itself and SHARED. "hostrt" is the package's own public names.
ALLOWED = {
    **{name: set() for name in SHARED},
    "registry": set(),
    "spirv": set(),
    "backends": set(),
    "compiler": {"registry", "spirv"},
    "runtime": {"registry", "spirv", "backends"},
    "ops": {"registry", "runtime", "backends.protocol"},
    "nn": {"ops", "registry", "runtime", "backends.protocol"},
    "vq": {"ops", "registry", "runtime", "backends.protocol"},
    "torch": {"runtime", "nn", "vq"},
    "demo": {"runtime", "nn", "vq"},
    "testing": {"registry", "backends", "runtime", "nn", "vq"},
    "bench": {"hostrt", "registry", "backends", "runtime", "nn", "vq", "testing"},
    "cli": {"hostrt", "registry", "spirv", "backends", "compiler", "runtime", "nn", "vq", "demo", "testing", "bench"},
    "__init__": {"registry", "compiler", "runtime"},
    "__main__": {"cli"},
}
MODULES = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def imports(tree):
    """The dotted name of everything imported, at any depth."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "write absolute imports"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (each.value for each in node.args[:1] if isinstance(each, ast.Constant))


def test_each_part_imports_only_those_below_it():
    for module, tree in MODULES.items():
        part = module.split("/")[0].removesuffix(".py")
        for name in imports(tree):
            top, *rest = name.split(".")
            if top == "hostrt":
                targets = {rest[0], ".".join(rest[:2])} if rest and rest[0] in ALLOWED else {"hostrt"}
                assert targets & (ALLOWED[part] | SHARED | {part}), f"{module} imports {name}"


@pytest.mark.parametrize(
    ("library", "owners"),
    [("kp", ["backends/kompute/backend.py"]), ("vulkan", ["backends/api.py"]), ("slangpy", [])],
)
def test_a_native_library_has_one_importer(library, owners):
    users = [module for module, tree in MODULES.items() if library in {name.split(".")[0] for name in imports(tree)}]
    assert users == owners


def test_one_module_calls_the_slang_library():
    def calls_slang(tree):
        return any(isinstance(node, ast.Attribute) and node.attr in ("CDLL", "spCompile") for node in ast.walk(tree))

    assert [module for module, tree in MODULES.items() if calls_slang(tree)] == ["compiler/slang_worker.py"]
