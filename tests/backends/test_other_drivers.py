"""What Vulkan lets a driver do, and lavapipe does not. `make portability` tries real ones."""

import subprocess
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import hostrt
from hostrt import Registry, nn, vq
from hostrt.backends.vulkan import features, instance
from hostrt.backends.vulkan.api import lib
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime.debug.profile import Profiler
from hostrt.spirv.codes import Decoration, Op
from hostrt.spirv.detours import add_detours, successors_of
from hostrt.spirv.module import Module
from tests.environments import newer_lavapipe, run_script
from tests.runtime.support import Driver
from tests.spirv_tools import assert_valid
from tools.portability import at_the_floor


@pytest.fixture
def least(backend, mode):
    with at_the_floor(backend, mode) as device, device.as_default():
        yield device


@pytest.mark.parametrize("mode", [False, pytest.param("strict", marks=pytest.mark.exhaustive)])
def test_pooling_and_the_screen_fit_the_floor(least):
    assert nn.avg_pool2d_backward(np.zeros((32, 64, 4, 4), "f"), (32, 64, 7, 7), 5, 2, 2).max() == 0
    codes = np.random.default_rng(0).standard_normal((600, 24), np.float32)
    assert vq.assign(codes, codes).tolist() == list(range(600))
    assert "vq_assign_screen" in {kernel.name for kernel in least.reached}


@pytest.mark.parametrize("mode", ["strict"])
def test_checked_mode_with_every_binding_taken(least):
    names = "abcdefg"
    kernel = hostrt.kernel(f"""
        StructuredBuffer<float> {", ".join(names)};
        RWStructuredBuffer<float> total;
        [shader("compute")] [numthreads(1, 1, 1)]
        void add(uint3 id : SV_DispatchThreadID) {{ total[id.x] = {" + ".join(f"{each}[id.x]" for each in names)}; }}
    """)
    sources = {name: least.tensor(np.full(3 + at, 2.0**at, "f")) for at, name in enumerate(names)}
    least.dispatch(kernel, 3, total=(total := least.zeros(4)), **sources)
    assert total.numpy().tolist() == [127, 127, 127, 0]
    least.dispatch(kernel, 4, total=total, **sources)
    with pytest.raises(hostrt.OutOfBoundsError) as caught:
        least.wait()
    assert (caught.value.argument, caught.value.index) == ("a", 3)


def test_a_subgroup_size_that_cannot_be_enforced_is_refused(monkeypatch):
    def properties(physical, out):
        lib.vkGetPhysicalDeviceProperties2(physical, out)
        control = instance.ffi.cast("VkPhysicalDeviceSubgroupSizeControlProperties*", out.pNext)
        if control.sType == instance.struct("VkPhysicalDeviceSubgroupSizeControlProperties").sType:
            control.minSubgroupSize, control.maxSubgroupSize, control.requiredSubgroupSizeStages = 4, 64, 0

    kernel = replace(Registry.builtin().find("fill_words"), requires=("subgroup_size>=4",))
    info = hostrt.backends.list_devices()[0]
    assert unsupported_reason(kernel, info) is None
    assert "only 2 subgroups" in unsupported_reason(kernel, replace(info, subgroup_sizes=(4, 8), max_subgroups=2))
    monkeypatch.setattr(features, "lib", Driver(vkGetPhysicalDeviceProperties2=properties))
    assert unsupported_reason(kernel, hostrt.backends.list_devices()[0]) == "it requires subgroup_size>=4"


def test_cooperative_pipelines_ask_for_full_subgroups(backend):
    code = f"""
        import numpy as np, hostrt
        from hostrt.backends.vulkan import compiler
        from tests.runtime.support import Driver

        def create(device, cache, count, request, *rest, real=compiler.lib.vkCreateComputePipelines):
            flags.append(request.stage.flags)
            return real(device, cache, count, request, *rest)

        flags, compiler.lib = [], Driver(vkCreateComputePipelines=create)
        codes = np.random.default_rng(0).standard_normal((600, 24), np.float32)
        with hostrt.Device({backend!r}).as_default():
            print(hostrt.vq.assign(codes, codes).tolist() == list(range(600)), [each for each in flags if each])
    """
    assert run_script(code, newer_lavapipe()) == "True [2]\n"


def test_a_clock_that_wraps():
    step = SimpleNamespace(origin=SimpleNamespace(kernel=None, nbytes=0, constants={}))
    (profiler := Profiler()).starting(None, run := SimpleNamespace())
    run.timings += [(step, 2**36 - 5, 3), (step, 4, 6)]
    events = profiler.events(SimpleNamespace(timestamp_ns=1e9, timestamp_bits=36))
    assert [(each.start, each.duration) for each in events] == [(0, 8), (9, 2)]


def test_a_signed_workgroup_size_keeps_its_id_in_sight(dev):
    kernel = hostrt.kernel("""
        [SpecializationConstant] const int first = 7;
        [SpecializationConstant] const int width = 2;
        RWStructuredBuffer<int> result;
        [shader("compute")] [numthreads(width, width, 1)]
        void mark(uint thread : SV_GroupIndex) { result[thread] = first - width; }
    """)
    module = Module(kernel.spirv)
    size = next(each for each in module.declarations if each.op == Op.SPEC_CONSTANT_COMPOSITE)
    assert [module.decorations(axis).get(Decoration.SPEC_ID) for axis in size.words[2:4]] == [[1], [1]]
    assert_valid(kernel, kernel.spirv)
    dev.dispatch(kernel, 1, result=(result := dev.zeros(10, "i32")), width=3)
    assert result.numpy().tolist() == [4] * 9 + [0]


def test_detours_keep_a_kernel_valid_and_right(dev):
    kernel = Registry.builtin().find("max_pool_2d")
    for each in (kernel, *Registry.builtin().variants("vq_assign_screen")):
        assert_valid(each, add_detours(each.spirv))
    sizes = {"input_height": 4, "input_width": 4, "output_height": 2, "output_width": 2, "batch_size": 1, "channels": 1}
    source, output, indices = dev.tensor(np.arange(16, dtype="f")), dev.empty(4), dev.empty(4, "u32")
    longer = replace(kernel, spirv=add_detours(kernel.spirv), lines="")
    assert len(longer.spirv) > len(kernel.spirv)
    dev.dispatch(longer, input=source, output=output, indices=indices, kernel_size=3, stride=2, padding=1, **sizes)
    assert output.numpy().tolist() == [5, 7, 13, 15]


def longest_search(spirv):
    """The blocks that SwiftShader visits in a loop, after the optimizer that it runs first."""
    module = Module(
        subprocess.run(["spirv-opt", "-O", "-", "-o", "-"], input=spirv, capture_output=True, check=True).stdout
    )
    successors, visits = successors_of(module), Counter()
    for each in module.code:
        if each.op == Op.LABEL:
            header = each.words[0]
        elif each.op == Op.LOOP_MERGE:
            seen, level = {each.words[0]}, Counter([header])
            while level:
                visits[header] += level.total()
                following = Counter()
                for block, paths in level.items():
                    following.update(dict.fromkeys(set(successors.get(block, ())) - seen, paths))
                seen, level = seen | set(level), following
    return max(visits.values())


@pytest.mark.parametrize("name", ["vq_assign_centre", "vq_transfer_rows", "avg_pool_separable"])
def test_detours_shorten_the_search(name):
    spirv = Registry.builtin().find(name).spirv
    assert longest_search(add_detours(spirv)) < 10**4 < 10**9 < longest_search(spirv)


def test_a_subnormal_is_no_zero_to_a_newer_llvm():
    script = """
        import numpy as np
        from hostrt import nn

        for channels, size in ((1, 2), (76, 9)):  # the general method, then the separable one
            for zero in (0.0, -0.0):
                x = np.tile(np.array([-1e-40, zero, 0], "f"), (2, channels, 11, 12))
                result = nn.max_pool2d(x, (size, 9), (1, 3))
                print({hex(bits) for bits in result.view("u4").flat})
    """
    assert run_script(script, newer_lavapipe()).split() == ["{'0x0'}", "{'0x80000000'}"] * 2


def test_a_newer_llvm_tests_a_subnormals_bits_as_written():
    script = """
        import hostrt, numpy as np
        from tests.snippets import outputs, snippet

        dev = hostrt.Device()
        body = "float v = x[id.x] > 0.5 ? x[id.x] * x[3] : x[id.x]; if (v > 5) result[4] = 1;"
        body += "result[id.x] = int(asuint(v) << 1 == 0) + int((asint(float2(v, 1)) & 0x7fffffff).x == 0);"
        kernel = snippet("StructuredBuffer<float> x; RWStructuredBuffer<int> result;", body, threads=4)
        print(outputs(dev, kernel, 5, "i32", 4, x=dev.tensor(np.float32([0, 1e-40, -0.0, 1]))))
    """
    assert run_script(script, newer_lavapipe()) == "[2, 0, 2, 0, 0]\n"
