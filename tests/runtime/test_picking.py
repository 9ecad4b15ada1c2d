"""Buffers, textures and samplers that a kernel picks at run time.

Debian's lavapipe switches among bindings. The last test runs all again where descriptors are indexed.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import hostrt
from hostrt.backends.kompute.extension import import_kp
from hostrt.cli import main
from hostrt.compiler import SourceTree, build
from hostrt.compiler.header import c_header
from hostrt.testing import check_kernel
from tests.environments import NO_OTHER_PLUGINS, ROOT, newer_lavapipe, run_script, validation, validation_messages

pytestmark = pytest.mark.contract

SOURCE = ROOT / "tests" / "kernels" / "bindless" / "picks.slang"


@cache
def compiled():
    return hostrt.compile(SOURCE)


def kernel(name):
    return compiled().find(name)


def tensors(dev, *values, dtype="f32"):
    return [dev.tensor(np.atleast_1d(each), dtype) for each in values]


def photos(dev, *rows):
    return [dev.texture(np.float32([each])) for each in rows]


def test_an_array_of_fixed_length(dev):
    four = tensors(dev, 0, 1, 2, 3)
    assert kernel("fixed_length")(four=four, count=4).tolist() == [13, 12, 11, 10]
    assert kernel("fixed_length")(four=[[4], [5.0], np.array([6]), [7]], count=2).tolist() == [57, 56]
    with pytest.raises(hostrt.ArgumentError, match="missing argument four_3"):
        kernel("fixed_length")(four=four[:3], count=4)
    with pytest.raises(hostrt.ArgumentError, match="The list for four is longer than its array"):
        kernel("fixed_length")(four=four * 2, count=4)


def test_an_open_array_takes_any_length_and_views(dev):
    whole = dev.tensor(np.arange(40), "f32")
    parts = [whole[:3], whole[5:7], whole[16:21], whole[::13], whole]
    assert kernel("last_values")(parts=parts, count=5).tolist() == [2, 6, 20, 39, 39]
    assert kernel("last_values")(parts=[[1, 2], [3]], count=2).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda dev: {}, "missing argument parts, a list of Tensors"),
        (lambda dev: {"parts": []}, "parts must be a list of one or more Tensors, got an empty one"),
        (lambda dev: {"parts": dev.zeros((2, 2))}, "parts must be a list of one or more Tensors, got a Tensor"),
        (lambda dev: {"parts": [dev.zeros(1), None]}, "parts_1 must be a Tensor"),
        (lambda dev: {"parts": [dev.zeros(1), dev.zeros(1, "i32")]}, "parts_1 must have dtype float32"),
        (lambda dev: {"parts": photos(dev, [1])}, "parts_0 must be a Tensor, got a Texture"),
    ],
)
def test_a_bad_list_is_refused(dev, parts, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        kernel("last_values")(**parts(dev), count=1)


def test_written_lists(dev):
    rows = [dev.zeros(3) for _ in range(3)]
    dev.dispatch(kernel("fill"), rows=rows, lists=2)
    assert kernel("gather")(parts=rows, count=3, place=1).tolist() == [1, 11, 0]
    arrays = np.zeros((3, 2))
    kernel("fill")(rows=arrays, lists=3)
    assert arrays.tolist() == [[0, 1], [10, 11], [20, 21]]
    assert [each.tolist() for each in dev.call(kernel("split"), count=4)] == [[0, 0, 2, 0], [0, 1, 0, 3]]
    with pytest.raises(hostrt.ArgumentError, match="rows_0 and rows_2 are the same tensor, and one is written"):
        dev.dispatch(kernel("fill"), rows=[*rows[:2], rows[0]], lists=3)
    with pytest.raises(hostrt.ArgumentError, match=r"rows_1 must have shape \(count\)"):
        dev.dispatch(kernel("fill"), rows=[rows[0], dev.zeros(4)], lists=2)


def test_atomics_and_aliased_items(dev):
    one, other = tensors(dev, 0, 0, dtype="u32")
    dev.dispatch(kernel("tally"), tallies=[one, other, hostrt.aliased(one)], count=6)
    assert (one.item(), other.item()) == (10, 5)


def test_a_pick_in_the_condition_of_a_loop(dev):
    assert kernel("search")(parts=tensors(dev, 0, 2, 9), count=4).tolist() == [0, 1, 1, 2]


def test_a_condition_picks_between_buffers(dev):
    left, right = tensors(dev, [100, 1, 2, 3], [10, 11, 12, 13])
    assert kernel("either")(left=left, right=right, count=4).tolist() == [200, 111, 102, 113]
    assert kernel("swapping")(left=left, four=tensors(dev, 5, 6, 7, 8), count=4).tolist() == [100, 6, 100, 8]
    assert kernel("in_a_local_array")(left=left, right=right, count=3).tolist() == [10, 100, 10]


def test_an_array_of_constant_buffers(dev):
    lights = [{"power": 1, "place": (0, 10)}, {"power": 2, "place": (0, 20)}]
    assert dev.call(kernel("constant_buffers"), lights=lights, count=2).tolist() == [21, 22]
    with pytest.raises(hostrt.ArgumentError, match="missing argument lights_1_power"):
        dev.call(kernel("constant_buffers"), lights=lights[:1], count=1)


def test_an_index_is_a_slot_or_a_number_as_the_call_says(dev):
    parts, others = tensors(dev, 1, 2), tensors(dev, 3, 4)
    assert [kernel("by_number")(parts=parts, others=others, layer=at, count=1).item() for at in (0, 1)] == [31, 142]
    assert kernel("by_number")(layer=parts[1], count=1).item() % 100 == 22
    assert kernel("array_of_slots")(order=[*others, parts[0]], count=3).tolist() == [3, 4, 1]
    assert kernel("array_of_slots")(parts=parts, order=[1, 0, 1], count=3).tolist() == [2, 1, 2]


def test_slots_keep_their_attributes_and_uses(dev):
    slots = kernel("marked_slots")
    assert slots(even=[0, 1, 2], odd=[10, 11, 12], count=3).tolist() == [0, 11, 2]
    assert {each.name for each in slots.buffers if each.writes} == {"copy"}
    with pytest.raises(hostrt.ArgumentError, match="odd must have at least 3 elements"):
        slots(even=[0, 1, 2], odd=[10], count=3)


def test_textures_and_samplers(dev):
    pair, samplers = photos(dev, [0, 4], [8, 16]), [dev.sampler("nearest"), dev.sampler("linear")]
    assert kernel("load_photos")(photos=pair, count=2).tolist() == [4, 16]
    assert kernel("sample_photos")(photos=pair, samplers=samplers, count=4).tolist() == [4, 3, 16, 14]
    assert kernel("sample_combined")(combined=[(pair[0], samplers[0]), pair[1]], count=2).tolist() == [4, 14]
    assert kernel("look_up")(tables=tensors(dev, [1, 2], [3, 4, 5]), count=2).tolist() == [2, 4]


def test_each_thread_gets_the_size_of_its_own_pick(dev):
    rows = [[0] * length for length in range(1, 7)]
    lists = {"photos": photos(dev, *rows[:2]), "canvases": photos(dev, *rows[2:4]), "tables": tensors(dev, *rows[4:])}
    assert kernel("measure")(**lists, count=2).tolist() == [135, 246]


def test_writable_textures(dev):
    canvases = [dev.empty_texture((1, 1), name) for name in ("r32f", "r8")]
    dev.dispatch(kernel("paint"), canvases=canvases, count=2)
    assert [each.numpy().item() for each in canvases] == [np.float32(0.2), 102]
    boards = [dev.empty_texture((1, 1), "r32ui") for _ in range(2)]
    dev.dispatch(kernel("score"), boards=boards, count=5)
    assert [each.numpy().item() for each in boards] == [6, 4]


def test_mixed_formats_need_a_feature(vulkan):
    vulkan.info = replace(vulkan.info, capabilities=vulkan.info.capabilities - {"StorageImageWriteWithoutFormat"})
    with pytest.raises(hostrt.DeviceError, match="canvases_0 is r32f and canvases_1 is r8, but"):
        kernel("paint")(canvases=[vulkan.empty_texture((1, 1), name) for name in ("r32f", "r8")], count=2)


def test_an_array_of_structs_that_hold_resources(dev):
    materials = [{"photo": photos(dev, [0])[0], "weights": dev.tensor([at], "f32"), "gain": 10} for at in (1, 2)]
    assert kernel("shade")(materials=materials, count=2).tolist() == [10, 20]


def test_descriptor_handles(dev):
    *inputs, raw = tensors(dev, 1, 2, 10)
    photo, other = photos(dev, [100], [200])
    given = {"inputs": inputs, "raw": raw, "photo": photo, "filter": dev.sampler(), "count": 2}
    assert kernel("handles")(**given).tolist() == kernel("handles")(**given, unused=other).tolist() == [111, 112]
    layers = dev.tensor([((1, 0), (0, 0)), ((0, 0), (1, 0))], kernel("stored_handles").dtype_of("layers"))
    heaps = {"buffer_heap": inputs, "texture_heap": [photo, other]}
    assert kernel("stored_handles")(layers=layers, **heaps, count=2).tolist() == [102, 201]


def test_glsl_arrays_that_share_a_binding(dev):
    text = """#version 450
        #extension GL_EXT_nonuniform_qualifier : require
        layout(binding = 0) buffer Floats { float v[]; } floats[];
        layout(binding = 0) buffer Words { uint v[]; } words[];
        layout(binding = 0) buffer Pairs { vec2 v[]; } pairs[];
        float doubled(uint at) { return 2 * floats[nonuniformEXT(at)].v[0]; }
        void main() {
            uint at = gl_GlobalInvocationID.x;
            words[nonuniformEXT(at)].v[1] = floatBitsToUint(doubled(at));
        }"""
    doubling = hostrt.kernel(text, language="glsl")
    for name in ("floats", "words", "pairs"):
        parts = tensors(dev, [1, 0], [2, 0])
        dev.dispatch(doubling, 2, **{name: parts})
        assert [each.tolist() for each in parts] == [[1, 2], [2, 4]]


def test_as_many_buffers_as_the_device_binds(dev):
    count = min(dev.info.max_bindings - 1, 2000)
    whole = dev.tensor(np.arange(64 * count).reshape(count, 64), "f32")
    assert kernel("gather")(parts=list(whole), count=count, place=1).tolist() == list(range(1, 64 * count, 64))
    count = min(dev.info.max_textures[0], dev.info.max_resources - 1, 200)
    many = photos(dev, *([0, at] for at in range(count)))
    assert kernel("load_photos")(photos=many, count=count).tolist() == list(range(count))


def test_a_list_past_the_limit_is_refused(vulkan):
    vulkan.info = replace(vulkan.info, max_bindings=8)
    with pytest.raises(hostrt.DeviceError, match="it needs 9 buffers, and the device's limit is 8"):
        kernel("gather")(parts=tensors(vulkan, *range(8)), count=1, place=0)


def test_overlaps_in_a_long_list(dev):
    whole = dev.zeros((20, 4))
    rows = [*whole, whole.reshape(-1)[30:34]]
    with pytest.raises(hostrt.ArgumentError, match="rows_7 and rows_20 overlap"):
        dev.dispatch(kernel("fill"), rows=rows, lists=1)


def test_lists_in_an_operator_and_a_graph(plain):
    @hostrt.operator
    def column(rows, place):
        kernel("fill")(rows=rows, lists=len(rows))
        return kernel("gather")(parts=rows[::-1], count=len(rows), place=place)

    for length in (3, 4, 5, 6):
        assert column([plain.zeros(length) for _ in range(3)], length - 1).tolist() == [
            length + at for at in (19, 9, -1)
        ]
    parts, result = tensors(plain, 1, 2), plain.zeros(1)
    with plain.capture() as graph:
        plain.dispatch(kernel("by_number"), parts=parts, others=parts, layer=hostrt.Variable("layer", 0), result=result)
    graph.replay(layer=1)
    assert result.item() == 122


@pytest.mark.parametrize("checked", [False, True])
def test_an_index_past_a_list_is_a_fault(checked):
    with hostrt.Device("vulkan", checked=checked) as dev:
        if not checked and dev.info.kind != "software":
            pytest.skip("only a software driver has the safeguard")
        rows = [dev.zeros(1) for _ in range(2)]
        dev.dispatch(kernel("fill"), rows=rows, lists=4)
        with pytest.raises(hostrt.OutOfBoundsError, match=r"picks rows\[2\], out of bounds: rows has 2 items") as fault:
            dev.wait()
        assert (fault.value.argument, fault.value.index, fault.value.length) == ("rows", 2, 2)
        assert "picks.slang:" in fault.value.place
        assert [each.item() for each in rows] == [0, 10]
        with pytest.raises(hostrt.OutOfBoundsError, match=r"reads parts_1\[50000\], out of bounds: parts_1 has 1 "):
            kernel("gather")(parts=[dev.zeros(50_001), rows[0]], count=2, place=50_000).numpy()
        pair = photos(dev, [0, 4], [8])
        with pytest.raises(hostrt.OutOfBoundsError, match=r"reads photos_1\[1, 0\], out of bounds"):
            kernel("load_photos")(photos=pair, count=2).numpy()
        with pytest.raises(hostrt.OutOfBoundsError, match=r"picks samplers\[1\], out of bounds: samplers has 1 item"):
            kernel("sample_photos")(photos=pair, samplers=[dev.sampler()], count=2).numpy()


def test_strict_mode_tells_the_items_apart():
    with hostrt.Device("vulkan", checked="strict") as dev:
        rows = [dev.empty(2) for _ in range(3)]
        dev.dispatch(kernel("fill"), rows=rows, lists=2)
        assert kernel("gather")(parts=rows, count=2, place=1).tolist() == [1, 11]
        with pytest.raises(hostrt.RaceError, match=r"reads parts_2\[1\].*which nothing has written"):
            kernel("gather")(parts=rows, count=3, place=1).numpy()
        dev.dispatch(kernel("collide"), tallies=tensors(dev, 0, 0, dtype="u32"), count=2)
        with pytest.raises(hostrt.RaceError, match=r"a race: .* tallies_0\[0\]"):
            dev.wait()


def test_check_kernel_takes_lists(dev):
    def reference(parts, place):
        return np.array([each[place] for each in parts])

    arguments = {"parts": [np.arange(2.0), np.arange(3.0) * 2], "place": 1}
    assert check_kernel(dev, kernel("gather"), reference, arguments) == [kernel("gather")]


def test_a_backward_kernel_takes_lists(vulkan):
    scaling = hostrt.kernel(
        """import attributes; import gradients;
        [shape("count")] DiffBuffer<float> x; [shape("count")] RWDiffBuffer<float> y; StructuredBuffer<float> gains[];
        [Differentiable] [grid("count")] [shader("compute")] [numthreads(1, 1, 1)]
        void main(uint id : SV_DispatchThreadID, uniform uint count, uniform uint layer) {
            y[id] = x[id] * no_diff gains[layer][0];
        }"""
    )
    x, ones, *gains = tensors(vulkan, 5, 1, 3, 4)
    assert scaling.backward(x=x, y_gradient=ones, gains=gains, layer=1)["x"].item() == 4


def test_the_tuner_takes_lists(vulkan):
    tuned = vulkan.autotune(kernel("gather"), parts=tensors(vulkan, 1, 2), count=2, place=0)
    assert [each.dropped for each in tuned.trials] == [None]


def test_a_kompute_program_takes_a_list():
    kp = import_kp()
    manager = kp.Manager()
    *parts, result = (manager.tensor(np.float32(each)) for each in ([1, 2], [3, 4], [0, 0]))
    algorithm = hostrt.kompute.algorithm(manager, kernel("gather"), parts=parts, result=result, place=1)
    steps = kp.OpTensorSyncDevice(parts), kp.OpAlgoDispatch(algorithm), kp.OpTensorSyncLocal([result])
    for step in steps:
        manager.sequence().eval(step)
    assert result.data().tolist() == [2, 4]


def test_the_command_line_takes_a_file_for_each_item(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for at in range(2):
        np.save(f"{at}.npy", np.float32([0, at + 5]))
    words = ["parts_0=0.npy", "parts_1=1.npy", "place=1", "count=2", "result=out.npy"]
    assert main(["run", "gather", "--source", str(SOURCE), *words]) == 0
    assert np.load("out.npy").tolist() == [5, 6]


def test_a_header_has_a_binding_for_each_item():
    assert "binding_four_3 = 4," in c_header(hostrt.Registry([kernel("fixed_length")]))
    with pytest.raises(hostrt.CompileError, match="a header needs a fixed length for 'parts'"):
        c_header(hostrt.Registry([kernel("gather")]))


def test_the_records_are_stored_whole(tmp_path):
    (source := tmp_path / "one.slang").write_text(
        "import attributes; StructuredBuffer<float> parts[]; RWStructuredBuffer<float> result;"
        '[grid("1")] [shader("compute")] [numthreads(1, 1, 1)]'
        "void one(uniform uint which) { result[0] = parts[which][0]; }"
    )
    build(SourceTree(source), tmp_path / "build")
    stored = hostrt.Registry.load(tmp_path / "build").find("one")
    assert stored.listed.arrays == ((0, 0),)
    assert stored(parts=[[1], [2]], which=1, result=(result := np.zeros(1))) == ()
    assert result == 2


@pytest.mark.parametrize(
    ("backend_name", "driver"),
    [
        pytest.param("vulkan", newer_lavapipe, id="vulkan-newer"),
        pytest.param("kompute", newer_lavapipe, id="kompute-newer", marks=pytest.mark.exhaustive),
        pytest.param("kompute", dict, id="kompute-default", marks=pytest.mark.exhaustive),
        pytest.param("vulkan", dict, id="vulkan-default", marks=pytest.mark.exhaustive),
    ],
)
def test_all_of_it_passes_validation(backend_name, driver, tmp_path):
    script = f"""
        import inspect
        import hostrt
        from tests.runtime import test_aliasing, test_picking
        from tests.runtime.workload import require_layer
        with hostrt.Device({backend_name!r}) as dev, dev.as_default():
            require_layer()
            for name, test in (vars(test_picking) | vars(test_aliasing)).items():
                if name.startswith("test_") and [*inspect.signature(test).parameters] in (["dev"], ["plain"]):
                    test(dev)
            test_picking.test_an_index_past_a_list_is_a_fault(False)
            print("StorageBufferArrayNonUniformIndexing" in dev.info.capabilities)"""
    output = run_script(script, driver() | validation(tmp_path) | NO_OTHER_PLUGINS)
    assert validation_messages(output) == []
    assert driver is dict or output.split()[-1] == "True"
