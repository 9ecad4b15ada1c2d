"""Strict mode in buffers: races within and between workgroups, and reads of what nothing has written."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt.runtime.debug import checked_step, shadows
from tests.environments import newer_lavapipe, run_script, validation, validation_messages

SYNC, SHARED_SYNC = "AllMemoryBarrierWithGroupSync();", "GroupMemoryBarrierWithGroupSync();"
DECLARATIONS = """import storage; struct Padded { float a; float4 b; }; groupshared uint tile[4];
RWStructuredBuffer<uint> y; StructuredBuffer<uint> x; RWStructuredBuffer<float4> quads;
RWStructuredBuffer<Padded> items; RWByteAddressBuffer raw; globallycoherent RWStructuredBuffer<uint> parts;"""
# What thread `a` does, and on the next line what thread `b` does.
PAIRS = {
    "write, read": ("y[5] = 1;", "y[0] = y[5];"),
    "two values": ("y[5] = 1;", "y[5] = 2;"),
    "update, write": ("y[5] += 1;", "y[5] = 1;"),
    "atomic, write": ("InterlockedAdd(y[5], 1);", "y[5] = 1;"),
    "atomic, read": ("InterlockedAdd(y[5], 1);", "y[0] = y[5];"),
}
PAIR = "".join(
    f"if (which == {at} && id == a) {{ {one} }}\nif (which == {at} && id == b) {{ {other} }}\n"
    for at, (one, other) in enumerate(PAIRS.values())
)
HANDOVER = f"""if (lane == 0) {{ parts[1 + id / 4] = id; FENCE InterlockedAdd(parts[0], 1, tile[0]); }} {SHARED_SYNC}
    if (tile[0] == 3) y[lane] = parts[1 + lane];"""
BODIES = {
    "pair": PAIR,
    "pair_with_barriers": f"{SYNC} {PAIR} {SYNC}",
    "total": "y[0] += x[id];",
    "ordered": f"y[id] = id; {SYNC} uint v = y[id ^ 1]; {SHARED_SYNC} y[id] = v;",
    "unordered": f"y[id] = id; {SHARED_SYNC} raw.Store(4 * id, y[id ^ 1]);",
    "across": f"y[id] = id; {SYNC} raw.Store(4 * id, y[id ^ 4]);",
    "flag": f"for (uint turn = 0; turn < 4; turn++) {{ if (turn == id / 4) y[0] = 7; {SYNC} }} y[1 + id] = 1;",
    "atomics": "InterlockedAdd(y[0], 1); InterlockedMax(y[1], id);",
    "swap": """uint old = y[0], seen;
        for (;; old = seen) { InterlockedCompareExchange(y[0], old, old + 2, seen); if (seen == old) break; }""",
    "components": "if (lane == 0) y[id / 4] = uint(quads[id / 4].x); else quads[id / 4][lane] = 1;",
    "whole_vector": "if (id == a) y[0] = uint(length(quads[1])); if (id == b) quads[1].z = 1;",
    "narrow": "store_u8(raw, id, load_u8(raw, id + a) + 1);",
    "handover": HANDOVER.replace("FENCE", "DeviceMemoryBarrier();"),
    "no_fence": HANDOVER.replace("FENCE", ""),
    "fill": "if (id < a) y[id] = b;",
    "fetch": "if (id == 0) y[0] = x[a];",
    "fill_bytes": "if (id < a) store_u8(raw, id, 0xfd);",
    "fill_items": "items[id].a = 1; items[id].b = 2;",
    "use_items": "Padded item = items[id]; y[id] = uint(item.a + length(item.b));",
    "count": 'y[id] += 1; if (id == a) y[b] += 1; if (id == 0) printf("once");',
    "in_parts": f"tile[lane] = id; {SHARED_SYNC} y[id == a ? b : id] = tile[3 - lane];",
}
ENTRY = """[shader("compute")] [numthreads(4, 1, 1)] void {}(uint3 thread : SV_DispatchThreadID,
uint lane : SV_GroupIndex, uniform uint a, uniform uint b, uniform uint which) {{
uint id = thread.x + 8 * thread.y; {} }}\n"""
SOURCE = DECLARATIONS + "".join(ENTRY.format(*each) for each in BODIES.items())


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    (path := tmp_path_factory.mktemp("races") / "races.slang").write_text(SOURCE)
    return hostrt.compile(path)


@pytest.fixture(scope="module")
def strict(backend, kernels):
    with hostrt.Device(backend, registry=kernels, checked="strict") as device:
        yield device


def error_of(device, name, threads=16, **arguments):
    """Buffers that are left out are zeros."""
    kernel = device.registry.find(name)
    for buffer in (each for each in kernel.buffers if each.required and each.name not in arguments):
        arguments[buffer.name] = device.zeros(64, "u32" if buffer.name == "raw" else kernel.dtype_of(buffer.name))
    device.dispatch(kernel, threads, **{"a": 0, "b": 0, "which": 0} | arguments)
    try:
        device.wait()
    except hostrt.RaceError as error:
        return error
    return None


def test_a_sum_without_atomics(strict):
    error = error_of(strict, "total", 1024, x=strict.tensor(np.ones(1024, "u4")))
    assert (error.kernel, error.variable, len(set(error.threads))) == ("total", "y", 2)
    assert "a race" in str(error)
    assert "y[0]" in str(error)


@pytest.mark.parametrize("name", ["pair", "pair_with_barriers"])
@pytest.mark.parametrize("pair", PAIRS)
def test_both_threads_and_lines_are_named_whichever_runs_first(strict, name, pair):
    which = list(PAIRS).index(pair)
    line = SOURCE[: SOURCE.index(f"void {name}(")].count("\n") + 3 + 2 * which
    for a, b in [(1, 2), (2, 1), (0, 13), (13, 0)]:
        error = error_of(strict, name, (8, 2), a=a, b=b, which=which)
        assert set(error.threads) == {(each % 8, each // 8, 0) for each in (a, b)}
        for part in ("y[5]", f"races.slang:{line},", f"races.slang:{line + 1},"):
            assert part in str(error)
        assert ("another workgroup" in str(error)) == (13 in (a, b))
    assert error_of(strict, name, (8, 2), a=3, b=3, which=which) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ordered", np.arange(16) ^ 1),
        ("flag", [7] + [1] * 16),
        ("atomics", [16, 15]),
        ("swap", [32]),
        ("components", [0] * 4),
        ("handover", [0, 4, 8, 12]),
    ],
)
def test_what_is_no_race(strict, name, expected):
    y = strict.zeros(len(expected), "u32")
    assert error_of(strict, name, y=y) is None
    assert_array_equal(y.numpy(), expected)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unordered", "with no barrier between that covers buffers"),
        ("across", "in another workgroup"),
        ("no_fence", "parts["),
        ("whole_vector", "quads[6]"),
    ],
)
def test_what_does_not_order_threads(strict, name, words):
    assert words in str(error_of(strict, name, a=1, b=9))


def test_narrow_elements_are_apart(strict):
    raw = strict.zeros(17, "u8")
    assert error_of(strict, "narrow", raw=raw) is None
    assert_array_equal(raw.numpy(), [1] * 16 + [0])
    assert error_of(strict, "narrow", raw=strict.zeros(5, "u32")) is None
    assert "a race" in str(error_of(strict, "narrow", raw=raw, a=1))


def test_pointers(strict):
    kernel = hostrt.kernel(
        '[shader("compute")] [numthreads(4, 1, 1)] void main(uint3 id : SV_DispatchThreadID,'
        "uniform float* x, uniform float2* y, uniform uint mask) { y[id.x & mask] = x[id.x]; }"
    )
    x, y = strict.tensor(np.arange(8, dtype="f4")), strict.empty((8, 2))
    strict.dispatch(kernel, 8, x=x, y=y, mask=7)
    assert_array_equal(y.numpy()[:, 1], np.arange(8))
    strict.dispatch(kernel, 8, x=x, y=y, mask=5)
    with pytest.raises(hostrt.RaceError, match=r"a race: .* writes y\[\d+\]"):
        strict.wait()
    strict.dispatch(kernel, 8, x=strict.empty(8), y=y, mask=7)
    with pytest.raises(hostrt.RaceError, match=r"reads x\[0\].*nothing has written"):
        strict.wait()


def written(device, tensor):
    """Which of its elements can be read."""
    return [error_of(device, "fetch", 1, x=tensor, a=at) is None for at in range(tensor.size)]


def test_a_read_of_what_nothing_wrote(strict):
    error = error_of(strict, "fetch", x=strict.empty(4, "u32"), a=1)
    assert (error.variable, error.threads) == ("x", ((0, 0, 0),))
    assert "reads x[1] at races.slang:" in str(error)
    assert str(error).endswith("which nothing has written")
    assert "updates y[0]" in str(error_of(strict, "atomics", y=strict.empty(2, "u32")))
    assert "reads y[0]" in str(error_of(strict, "count", 4, y=strict.empty(4, "u32"), a=99))


def test_writes_are_remembered_whatever_their_values(strict):
    x = strict.empty(8, "u32")
    poison = int(x.numpy()[0])
    assert error_of(strict, "fill", y=x, a=2, b=poison) is None
    assert error_of(strict, "fill", y=x[5:], a=1, b=poison) is None
    x[7:].copy_from(np.uint32([poison]))
    assert written(strict, x) == [1, 1, 0, 0, 0, 1, 0, 1]
    assert written(strict, x[1:4]) == [1, 0, 0]
    copy = strict.zeros(8, "u32")
    copy.copy_from(x)
    assert written(strict, copy) == [1, 1, 0, 0, 0, 1, 0, 1]
    x.copy_from(np.full(8, poison, "u4"))
    copy[:4].copy_from(x[4:])
    assert written(strict, copy) == [1, 1, 1, 1, 0, 1, 0, 1]


def test_memory_that_is_used_again_starts_unwritten(strict):
    strict.zeros(2, "u32")
    assert written(strict, strict.empty(2, "u32")) == [0, 0]


def test_unwritten_bytes_and_padding(strict):
    raw = strict.empty(8, "u8")
    assert error_of(strict, "fill_bytes", raw=raw, a=6) is None
    assert "raw[6]" in str(error_of(strict, "narrow", 8, raw=raw))
    items = strict.empty(4, strict.registry.find("use_items").dtype_of("items"))
    assert "nothing has written" in str(error_of(strict, "use_items", 4, items=items))
    assert error_of(strict, "fill_items", 4, items=items) is None
    assert error_of(strict, "use_items", 4, items=items) is None


def test_a_replay_is_followed(strict):
    x, y = strict.empty(8, "u32"), strict.zeros(1, "u32")
    with strict.capture() as graph:
        strict.dispatch("fill", 8, y=x, a=hostrt.Variable("a", 1), b=9, which=0)
        strict.dispatch("fetch", 1, x=x, y=y, a=hostrt.Variable("at", 0), b=0, which=0)
    graph.replay(a=4, at=3)
    assert y.item() == 9
    graph.replay(at=4)
    with pytest.raises(hostrt.RaceError, match=r"x\[4\]"):
        strict.wait()


def test_shadows_that_do_not_fit_take_several_runs(strict, monkeypatch, capsys):
    monkeypatch.setattr(shadows, "MEMORY_SHARE", 0)
    monkeypatch.setattr(shadows, "MIN_WINDOW_WORDS", 20)
    x, y = strict.empty(16, "u32"), strict.tensor(np.arange(16, dtype="u4"))
    with strict.profile() as profile:
        assert error_of(strict, "count", y=y, a=99) is None
    assert_array_equal(y.numpy(), np.arange(16) + 1)
    assert (capsys.readouterr().out, len(profile.events)) == ("once", 1)
    for place in (0, 7, 15):
        assert f"y[{place}]" in str(error_of(strict, "count", y=y, a=3, b=place))
    assert error_of(strict, "fill", y=x, a=13) is None
    assert written(strict, x) == [1] * 13 + [0] * 3


def test_a_race_between_the_parts_of_a_dispatch(strict, monkeypatch):
    monkeypatch.setattr(checked_step, "MAX_SHADOW_WORDS", 20)
    assert error_of(strict, "in_parts", a=99) is None
    assert set(error_of(strict, "in_parts", a=14, b=1).threads) == {(14, 0, 0), (1, 0, 0)}


@pytest.mark.contract
def test_the_validation_layer_has_no_message(backend, tmp_path):
    (tmp_path / "races.slang").write_text(SOURCE)
    code = f"""
        import hostrt
        from tests.runtime.test_buffer_races import error_of
        kernels = hostrt.compile({str(tmp_path / "races.slang")!r})
        with hostrt.Device({backend!r}, registry=kernels, checked="strict") as device:
            (x := device.empty(4, "u32"))[1:].copy_from(device.empty(3, "u32"))
            print(error_of(device, "handover"), error_of(device, "across"), error_of(device, "fetch", x=x))
    """
    output = run_script(code, newer_lavapipe() | validation(tmp_path))
    assert validation_messages(output) == []
    assert "another workgroup" in output
    assert "nothing has written" in output


def test_a_matrix_is_watched_over_its_whole_footprint(tmp_path):
    code = """
        import numpy as np, hostrt
        from tests.runtime.test_checked_mode import SOURCE
        with hostrt.Device("vulkan", registry=hostrt.compile(SOURCE), checked="strict") as device:
            ones, part = device.tensor(np.ones(128, "f2")), device.empty(128, "f16")
            part[:127].copy_from(ones[:127])
            for source, threads, stride in [(ones, 8, 16), (ones, 16, 16), (ones, 8, 4), (part, 8, 16)]:
                device.dispatch("multiply", threads, source=source, result=device.empty(120), read=8, write=stride)
                try:
                    print(device.wait())
                except hostrt.RaceError as error:
                    print(error)
    """
    output = run_script(code, newer_lavapipe() | validation(tmp_path))
    assert validation_messages(output) == []
    clean, twice, overlapping, unwritten = output.splitlines()
    assert clean == "None"
    assert "another workgroup" in twice
    assert "with no barrier between" in overlapping
    assert "reads source[127]" in unwritten
