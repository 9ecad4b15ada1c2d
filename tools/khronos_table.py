"""Write hostrt/khronos.json, the table of what a device may offer a compute kernel, from Khronos's registries.

Usage: python tools/khronos_table.py PREFIX, where PREFIX has Vulkan's and SPIR-V's headers, such as an environment
with conda-forge's libvulkan-headers and spirv-headers. hostrt/khronos.py describes the table.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

VERSIONS = (1, 2, 3)  # the minor versions of Vulkan that hostrt opens a device with
NEVER = 99
# Capabilities and extensions for other stages, or for resources and pipelines that hostrt does not make.
NOT_FOR_COMPUTE = re.compile(
    "geometry|tessellation|distance|samplerate|sample_?mask|interpolation|layer$|view|draw|fragment|stencil|post_?depth|"
    "vertex|inputattachment|inputoutput|transformfeedback|demote|terminate|shading|mesh|ray_?[tqc]|reorder|micromap|"
    "acceleration|spheres|culling|tile|enqueue|graph|tensors|storagetensor|heap|bank|qcom|google|non_semantic|"
    "buffer_device_address",  # whose function hostrt calls by its name in Vulkan 1.2
    re.IGNORECASE,
)
# Features that no kernel needs, and that may slow every one.
COSTLY = re.compile("Robust|CaptureReplay|MultiDevice")
# The features and properties that some uses of a capability need, or that no capability stands for.
FINE = re.compile(
    r"shader((Buffer|Shared|Image)\w+Atomic\w+|\w+Float\d+|\w+Clock|Subgroup(ExtendedTypes|RotateClustered))"
    "|shaderZeroInitializeWorkgroupMemory|subgroupBroadcastDynamicId|computeFullSubgroups"
)
# What hostrt uses besides, for its own work or for kernels.
MORE = (
    *("computeFullSubgroups", "scalarBlockLayout", "shaderStorageImageExtendedFormats", "shaderSubgroupExtendedTypes"),
    *("shaderZeroInitializeWorkgroupMemory", "subgroupBroadcastDynamicId", "VK_KHR_spirv_1_4"),
)
ONLY_FROM_THE_CORE = ("synchronization2", "timelineSemaphore")  # for the same reason as buffer addresses
CORE, MERGED = "VkPhysicalDeviceFeatures", re.compile(r"VkPhysicalDeviceVulkan1\dFeatures")
CREDIT = (
    "Written by tools/khronos_table.py from the Vulkan API Registry, header version {} (Apache-2.0 OR MIT), and the "
    "SPIR-V grammar, {major_version}.{minor_version} revision {revision} (MIT). Both: copyright The Khronos Group Inc."
)


def minor(version: str | None) -> int:
    """That of a name such as VK_VERSION_1_2. Any other name is no version."""
    match = re.fullmatch(r"VK_(?:\w+_)?VERSION_1_(\d)", version or "")
    return int(match[1]) if match else NEVER


class Vulkan:
    """The parts of vk.xml that are about shaders."""

    def __init__(self, path: Path) -> None:
        self.root = root = ElementTree.parse(path).getroot()
        self.version = next(each.tail for each in root.findall("types/type/name") if each.text == "VK_HEADER_VERSION")
        self.types = {each.attrib["name"]: each for each in root.findall("types/type[@category='struct']")}
        self.extensions = {each.attrib["name"]: each for each in root.findall("extensions/extension")}
        self.providers: dict[str, set[str]] = defaultdict(set)  # the versions and extensions that have each struct
        self.numbers: dict[str, int] = {}  # of an enumerant; of a flag, its bit
        self.aliases = {each.attrib["name"]: each.attrib["alias"] for each in root.findall(".//*[@name][@alias]")}
        for owner in (*root.findall("enums"), *root.findall("feature"), *self.extensions.values()):
            if "vulkan" in (owner.get("api") or owner.get("supported", "vulkan")).split(","):
                self._note(owner)
        extending = (name for name, each in self.types.items() if "Features2" in each.get("structextends", ""))
        self.structs = [name for name in extending if self.providers[name]]

    def _note(self, owner: ElementTree.Element) -> None:
        for each in owner.findall("require/type"):
            self.providers[self.resolved(each.attrib["name"])].add(owner.attrib["name"])
        for each in owner.iter("enum"):
            if offset := each.get("offset"):
                extension = int(each.get("extnumber") or owner.attrib["number"])
                self.numbers[each.attrib["name"]] = 10**9 + 1000 * (extension - 1) + int(offset)
            elif (value := each.get("bitpos") or each.get("value", "")).isdecimal():
                self.numbers[each.attrib["name"]] = int(value)

    def resolved(self, name: str) -> str:
        return self.resolved(self.aliases[name]) if name in self.aliases else name

    def structure_type(self, struct: str) -> int:
        return self.numbers[self.resolved(self.types[struct].findall("member")[0].attrib["values"])]

    def members(self, struct: str) -> list[str]:
        names = (each.findtext("name", "") for each in self.types[struct].findall("member[type='VkBool32']"))
        return [self.feature(struct, name) for name in names]

    def feature(self, struct: str, member: str) -> str:
        """NVIDIA's struct and Khronos's may use one name for two features."""
        struct = self.resolved(struct)
        return member + "NV" * (struct.endswith("NV") and struct.removesuffix("NV") + "KHR" in self.types)

    def enablers(self, kind: str) -> dict[str, list[str]]:
        """For each capability or extension of SPIR-V, the names of which a device must have one."""

        def name(enable: dict[str, str]) -> str:
            if enable.get("member") == "subgroupSupportedOperations":
                return f"subgroupOperation{self.numbers[self.resolved(enable['value'])]}"
            if "feature" in enable:
                return self.feature(enable["struct"], enable["feature"])
            return enable.get("member") or enable.get("extension") or enable["version"]

        return {
            each.attrib["name"]: list(dict.fromkeys(name(enable.attrib) for enable in each))
            for each in self.root.findall(f"{kind}/*")
            if not NOT_FOR_COMPUTE.search(each.attrib["name"])
        }

    def is_usable(self, extension: str) -> bool:
        attributes = self.extensions[extension].attrib
        is_replaced = attributes.get("deprecatedby") in self.extensions
        return not (NOT_FOR_COMPUTE.search(extension) or is_replaced or attributes.get("provisional"))

    def versions(self, extension: str, enabled: set[str]) -> list[int]:
        """Those that lack it in their core, and at which what it depends on is in the core or `enabled`."""

        def is_met(name: str, version: int) -> bool:
            other = self.extensions.get(name)
            return name in enabled or minor(name if other is None else other.get("promotedto")) <= version

        def can_enable(version: int) -> bool:
            depends = self.extensions[extension].get("depends", "VK_VERSION_1_0")
            formula = re.sub(r"\w+", lambda match: str(is_met(match[0], version)), depends)
            return bool(eval(formula.replace("+", " and ").replace(",", " or ")))

        promoted = minor(self.extensions[extension].get("promotedto"))
        return [version for version in VERSIONS if version < promoted and can_enable(version)]


def table(vulkan: Vulkan, grammar: dict[str, Any]) -> dict[str, Any]:
    capabilities = next(each for each in grammar["operand_kinds"] if each["kind"] == "Capability")["enumerants"]
    enablers = vulkan.enablers("spirvcapabilities") | vulkan.enablers("spirvextensions")
    named = {name for names in enablers.values() for name in names} | set(MORE)
    singles = [each for each in vulkan.structs if not MERGED.fullmatch(each)]
    sources = named.union(*(vulkan.providers[each] for each in singles if named.intersection(vulkan.members(each))))
    extensions = set(filter(vulkan.is_usable, sources & vulkan.extensions.keys()))
    singles = [each for each in singles if vulkan.providers[each] & extensions]
    features = named.union(ONLY_FROM_THE_CORE, *map(vulkan.members, singles))
    # A kernel need not ask for an extension of SPIR-V that comes with a capability, or with Vulkan 1.1.
    implied = {name for each in capabilities for name in each.get("extensions", ())}
    implied |= {name for name, names in enablers.items() if name.startswith("SPV_") and "VK_VERSION_1_1" in names}

    def described(struct: str, members: list[str]) -> dict[str, Any]:
        since = min(map(minor, vulkan.providers[struct]))
        # From 1.2 on, one struct for each version takes the place of those that the core has taken in.
        versions = [each for each in VERSIONS if each >= since and (each >= 2) == bool(MERGED.fullmatch(struct))]
        return {
            "type": vulkan.structure_type(struct),
            "versions": list(VERSIONS) if struct == CORE + "2" else versions,
            "extensions": sorted(vulkan.providers[struct] & extensions),
            "members": [name if name in features and not COSTLY.search(name) else "" for name in members],
        }

    structs = {CORE: described(CORE + "2", vulkan.members(CORE))}
    structs |= {
        each: described(each, vulkan.members(each)) for each in (*filter(MERGED.match, vulkan.structs), *singles)
    }
    versions = {name: vulkan.versions(name, extensions) for name in sorted(extensions)}
    enablers |= {name: [name] for name in sorted(features) if FINE.fullmatch(name)}
    enablers["ScalarBlockLayout"] = ["scalarBlockLayout"]
    return {
        "credit": {"text": CREDIT.format((vulkan.version or "").strip(), **grammar)},
        "capabilities": {each["enumerant"]: each["value"] for each in capabilities},
        "enablers": {name: names for name, names in enablers.items() if name not in {"Shader", "Matrix", *implied}},
        "extensions": {name: each for name, each in versions.items() if each},
        "structs": {name: each for name, each in structs.items() if each["versions"] or each["extensions"]},
    }


def main(prefix: Path) -> None:
    grammar = json.loads((prefix / "include/spirv/unified1/spirv.core.grammar.json").read_bytes())
    parts = []
    for title, rows in table(Vulkan(prefix / "share/vulkan/registry/vk.xml"), grammar).items():
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
        parts.append(f' "{title}": {{\n{lines}\n }}')
    (Path(__file__).parent.parent / "hostrt" / "khronos.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
