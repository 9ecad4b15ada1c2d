"""What exact results rest on is asked of the driver, and a device that cannot give it gets kernels that do without."""

import ctypes
import ctypes.util
import platform
from dataclasses import replace

import numpy as np
import pytest

import hostrt
from hostrt import Registry, khronos, vq
from hostrt.backends.vulkan.pipelines import fitted
from hostrt.registry.needs import program_of, unsupported_reason
from hostrt.spirv.codes import BuiltIn, Op
from hostrt.spirv.modes import with_modes
from hostrt.spirv.module import Instruction, Module
from hostrt.testing.checks import vq_assign, vq_search
from hostrt.testing.suite import CheckDevice
from tests.environments import ROOT, newer_lavapipe, run_script, validation, validation_messages
from tests.runtime.support import inner
from tests.spirv_tools import assert_valid

UNIFORM, MAXIMAL = "SPV_KHR_subgroup_uniform_control_flow", "SPV_KHR_maximal_reconvergence"
PRESERVE, TO_NEAREST, TOWARD_ZERO, UNIFORM_MODE, MAXIMAL_MODE = 4461, 4462, 4463, 4421, 6023
WITH_SUBGROUPS = [each for each in Registry.builtin() if "GroupNonUniform" in str(each.capabilities)]
only_vulkan = pytest.mark.parametrize("backend", ["vulkan"], indirect=True)


def card(*lacking, sizes=(8, 16, 32, 64)):
    """A device with every feature but these."""
    return replace(
        hostrt.default_device().info,
        name="card",
        kind="discrete",
        spirv_version=(1, 6),
        capabilities=frozenset(khronos.ENABLERS.keys() - set(lacking)),
        subgroup_sizes=sizes,
        max_subgroups=128,
        max_shared_bytes=2**16,
        matrix_shapes=("8x8x8", "16x16x16"),
        is_in_lockstep=False,
    )


def program_on(info, kernel):
    assert unsupported_reason(kernel, info) is None
    return fitted(program_of(kernel, info, kernel.defaults, b""), info)


def modes(spirv):
    return [tuple(each.words[1:]) for each in Module(spirv).find(Op.EXECUTION_MODE) if each.words[1] > 4096]


def test_every_pipeline_asks_for_nan_and_for_rounding_to_nearest(fresh, monkeypatch):
    def compile(
        self,
        program,
        layout,
    ):
        asked.append(set(modes(program.spirv)))
        return real(self, program, layout)

    asked, real = [], (provider := type(inner(fresh)._provider)).compile
    monkeypatch.setattr(provider, "compile", compile)
    body = "float v = x[id.x] * x[2]; result[id.x] = float2(v, isnan(v) ? 1 : 0);"
    kernel = hostrt.kernel(f"""StructuredBuffer<float> x; RWStructuredBuffer<float2> result;
        [shader("compute")] [numthreads(2, 1, 1)] void main(uint3 id : SV_DispatchThreadID) {{ {body} }}""")
    fresh.dispatch(kernel, 2, x=fresh.tensor(np.float32([np.inf, 1, 0])), result=(result := fresh.empty((2, 2))))
    np.testing.assert_array_equal(result.numpy(), [[np.nan, 1], [0, 0]])
    assert asked == [{(mode, width) for mode in (PRESERVE, TO_NEAREST) for width in (16, 32, 64)}] * len(asked) != []


def test_only_what_the_device_has_is_asked_for_and_a_modules_own_choice_stands():
    kernel = Registry.builtin().find("fill_words")
    offered = {"shaderSignedZeroInfNanPreserveFloat32", "shaderRoundingModeRTEFloat16"}
    assert with_modes(kernel.spirv, ()) == kernel.spirv
    assert modes(once := with_modes(kernel.spirv, offered)) == [(PRESERVE, 32), (TO_NEAREST, 16)]
    assert modes(with_modes(once, offered)) == modes(once)
    module = Module(kernel.spirv)
    module.change_capabilities(added=["RoundingModeRTZ"])
    module.preamble.append(Instruction(Op.EXECUTION_MODE, [module.entry_point.words[1], TOWARD_ZERO, 16]))
    assert modes(with_modes(bytes(module), offered)) == [(TOWARD_ZERO, 16), (PRESERVE, 32)]


def test_nvidias_driver_is_left_free_to_fuse():
    program = program_on(replace(card(), driver="NVIDIA 580.65.06"), Registry.builtin().find("fill_words"))
    assert modes(program.spirv) == [(PRESERVE, 16), (PRESERVE, 32), (PRESERVE, 64)]


def test_a_driver_that_may_assume_finite_floats_cannot_see_the_tests_of_their_bits():
    kernel = hostrt.kernel("""RWStructuredBuffer<float> x;
        [shader("compute")] [numthreads(1, 1, 1)] void main() { x[0] = isinf(x[1] * x[2]) ? 1 : 2; }""")
    kept, hidden = (program_on(card(*each), kernel).spirv for each in ([], ["shaderSignedZeroInfNanPreserveFloat32"]))
    assert [Module(each).built_in(BuiltIn.WORKGROUPS) is not None for each in (kept, hidden)] == [False, True]
    assert (PRESERVE, 32) not in modes(hidden)
    assert_valid(kernel, hidden)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the numbers of the rounding modes are x86's")
@pytest.mark.parametrize("rounding", [0xC00, 0x800], ids=["toward zero", "upward"])
def test_assignment_and_search_are_exact_however_a_device_rounds(rounding):
    """lavapipe's threads keep the rounding mode of the one that opened the device."""
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    library.fesetround(rounding)
    try:
        device = CheckDevice("vulkan")
    finally:
        library.fesetround(0)
    with device:
        assert (device.tensor(np.float32([1, -1])) + np.float32([2**-30, 2**-30])).tolist() != [1, -1]
        for case in (vq_assign.CASES[0], vq_assign.CASES[2]):
            vq_assign.vq_assign(device, *case)
        vq_search.vq_search(device, *vq_search.CASES[0])


@pytest.mark.parametrize("kernel", WITH_SUBGROUPS, ids=lambda kernel: kernel.label)
def test_a_built_in_kernel_with_subgroup_operations_gets_whole_subgroups_or_is_refused(kernel):
    """For that it must state their size in `requires`, and its workgroup's width must be a multiple of that."""
    at_least = any(term.startswith("subgroup_size>=") for term in kernel.requires)
    for info in [card(), card(UNIFORM), *[card(sizes=(64,))] * at_least]:
        program = program_on(info, kernel)
        assert program.has_full_subgroups
        is_maximal = MAXIMAL in kernel.requires or UNIFORM not in info.capabilities
        assert (MAXIMAL_MODE if is_maximal else UNIFORM_MODE,) in modes(program.spirv)
    assert_valid(kernel, program_on(card(UNIFORM), kernel).spirv)
    assert "computeFullSubgroups" in unsupported_reason(kernel, card("computeFullSubgroups"))
    assert MAXIMAL in unsupported_reason(kernel, card(UNIFORM, MAXIMAL))
    name = kernel.name.replace("vq_assign_interleave", "vq_assign_screen")  # it serves only some of those variants
    assert any(each not in WITH_SUBGROUPS for each in Registry.builtin().variants(name))


def test_a_workgroup_that_cannot_hold_whole_subgroups_is_promised_none():
    kernel = hostrt.kernel("""import attributes; RWStructuredBuffer<uint> x;
        [requires("subgroup_size=32")] [shader("compute")] [numthreads(8, 8, 1)]
        void main() { x[0] = WaveActiveSum(1); }""")
    assert not program_on(card("computeFullSubgroups", UNIFORM, MAXIMAL), kernel).has_full_subgroups


@only_vulkan
@pytest.mark.parametrize("lacking", [(), ("computeFullSubgroups",), (UNIFORM, MAXIMAL)], ids=str)
def test_long_vectors_are_compared_by_subgroups_only_where_those_are_promised(dev, monkeypatch, lacking):
    changes = {"capabilities": dev.info.capabilities - set(lacking), "is_in_lockstep": MAXIMAL not in lacking}
    monkeypatch.setattr(dev, "info", replace(dev.info, kind="other", **changes))
    x = np.random.default_rng(0).standard_normal((45, 261), np.float32)
    assert vq.assign(x, x).tolist() == vq.search(x, x, 3)[1][:, 0].tolist() == list(range(45))
    assert any(kernel in WITH_SUBGROUPS for kernel in dev.reached) == (not lacking)


def test_a_backward_kernel_adds_up_a_subgroups_terms_only_where_that_is_promised():
    fast, portable = hostrt.compile(ROOT / "tests" / "gradients" / "kernels.slang").find("smooth").backward_kernels
    spirv = program_on(card(), fast).spirv
    assert (MAXIMAL_MODE,) in modes(spirv)
    assert_valid(fast, spirv)
    assert [unsupported_reason(each, card(MAXIMAL)) for each in (fast, portable)] == [f"it requires {MAXIMAL}", None]


def test_what_is_asked_passes_validation(backend, tmp_path):
    script = f"""
        import hostrt, numpy as np
        from hostrt.backends.vulkan import compiler
        from tests.backends.test_guarantees import modes

        def compile(self, program, layout, real=compiler.PipelineCompiler.compile):
            if program.has_full_subgroups:
                print(modes(program.spirv)[-1])
            return real(self, program, layout)

        compiler.PipelineCompiler.compile = compile
        kernel = hostrt.kernel('''import attributes; RWStructuredBuffer<uint> x;
            [requires("subgroup_size>=4")] [shader("compute")] [numthreads(64, 1, 1)]
            void main(uint id : SV_GroupIndex) {{ x[id] = WaveActiveSum(1) / WaveGetLaneCount(); }}''')
        with hostrt.Device({backend!r}) as dev:
            dev.dispatch(kernel, 64, x=(x := dev.zeros(64, "u32")))
            print(x.numpy().sum())"""
    output = run_script(script, newer_lavapipe() | validation(tmp_path))
    assert validation_messages(output) == []
    assert output.splitlines() == [f"({MAXIMAL_MODE},)", "64"]
