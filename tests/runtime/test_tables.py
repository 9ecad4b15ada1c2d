"""Buffers that hold pointers."""

import numpy as np
import pytest

import hostrt
from hostrt.registry import store
from tests.snippets import snippet

JOB = "struct Job { float* source; float* result; float2 line; };"
SCALE = "Job job = jobs[id.x]; job.result[at] = job.source[0] * job.line.x + job.line.y;"


def scaling():
    declarations = f'{JOB} [shape("count")] StructuredBuffer<Job> jobs;'
    return snippet(declarations, SCALE, "uniform uint count, uniform uint at", '[grid("count")]')


def summing():
    return snippet(
        'struct Node { Node* next; int value; }; [shape("1")] RWStructuredBuffer<int> total;',
        "for (Node* node = head; node != nullptr; node = node.next) total[0] += node.value;",
        "uniform Node* head",
        '[grid("1")]',
    )


@pytest.fixture(scope="module", params=[False, "strict"])
def any_mode(backend, request):
    with hostrt.Device(backend, checked=request.param) as device:
        yield device


@pytest.mark.contract
def test_a_table_of_structs_orders_its_work(any_mode):
    dev, shared = any_mode, any_mode.tensor([0, 3], "f32")
    results = [dev.zeros(2) for _ in range(9)]
    jobs = [{"source": shared[1:], "result": each, "line": (at, 1)} for at, each in enumerate(results)]
    dev.dispatch(scaling(), jobs=jobs, at=0)
    dev.dispatch(scaling(), jobs=[{"source": results[8], "result": shared, "line": (2, 0)}], at=1)
    assert [each.tolist() for each in results] == [[3 * at + 1, 0] for at in range(9)]
    assert shared.tolist() == [0, 50]


@pytest.mark.contract
def test_a_graph_keeps_what_a_table_points_to(any_mode):
    dev, result = any_mode, any_mode.zeros(1)
    kernel = snippet(JOB, SCALE, "uniform Job* jobs, uniform uint at")
    with dev.capture() as graph:
        line = hostrt.Variable("gain", 1.0), 0
        dev.dispatch(kernel, 1, jobs={"source": dev.tensor([3], "f32"), "result": result, "line": line}, at=0)
    others = [dev.ones(1) for _ in range(4)]
    graph.replay(gain=5.0)
    assert (result.item(), others[0].item()) == (15, 1)


def test_host_arrays_and_nulls_in_a_list_of_pointers(dev):
    kernel = snippet(
        'StructuredBuffer<float*> rows; [shape("3")] RWStructuredBuffer<float> firsts;',
        "firsts[id.x] = rows[id.x] == nullptr ? -1 : *rows[id.x];",
        attributes='[grid("3")]',
    )
    assert dev.call(kernel, rows=[None, np.array([4.0]), None]).tolist() == [-1, 4, -1]
    assert kernel(rows=[np.array([2.0]), np.array([4.0]), np.array([6.0])]).tolist() == [2, 4, 6]
    assert kernel(rows=[dev.ones(1), None, dev.zeros(1)]).tolist() == [1, -1, 0]


def test_a_linked_list_from_a_stored_registry(dev, tmp_path):
    store.write(tmp_path, store.Contents([summing()], {}))
    (kernel,) = hostrt.Registry.load(tmp_path)
    head = {"value": 1, "next": {"value": 20, "next": {"value": 300, "next": None}}}
    assert dev.call(kernel, head=head).item() == 321
    assert dev.call(kernel, head=None).item() == 0


def test_a_glsl_block_with_a_count_before_its_pointers(dev):
    text = """#version 450
        #extension GL_EXT_buffer_reference : require
        layout(buffer_reference) buffer Count { uint value; };
        layout(binding = 0) readonly buffer Table { uint size; Count counts[]; } table;
        void main() { for (uint at = 0; at < table.size; at++) table.counts[at].value += at + 1; }"""
    counts = [dev.zeros(1, "u32") for _ in range(3)]
    dev.dispatch(hostrt.kernel(text, language="glsl"), 1, table={"size": 3, "counts": counts})
    assert [each.item() for each in counts] == [1, 2, 3]


def test_pointers_that_are_not_followed_are_numbers(dev):
    kernel = snippet("struct Node { Node* next; int value; }; RWStructuredBuffer<Node> nodes;", "nodes[0].value++;")
    nodes = dev.tensor([(7, 1)], kernel.dtype_of("nodes"))
    dev.dispatch(kernel, 1, nodes=nodes)
    assert nodes.tolist() == [(7, 2)]


def test_faults_name_the_member(any_mode):
    if not (dev := any_mode).checked and dev.info.kind != "software":
        pytest.skip("only a software driver is guarded without checked mode")
    jobs = [{"source": dev.ones(1), "result": dev.zeros(2 - (at == 3)), "line": (1, 0)} for at in range(9)]
    dev.dispatch(scaling(), jobs=jobs, at=1)
    with pytest.raises(hostrt.OutOfBoundsError, match=r"writes jobs_3_result\[1\]" if dev.checked else "out of bounds"):
        dev.wait()


def test_bad_tables(dev):
    job = {"source": dev.ones(1), "result": dev.zeros(1), "line": (1, 0)}
    for jobs, message in [
        (dev.zeros(1, scaling().dtype_of("jobs")), "jobs holds pointers, so it must be a list"),
        ([], "jobs holds pointers, so it must be a list"),
        ([job, {"line": (1, 0), "source": job["source"]}], "missing argument jobs_1_result"),
        ([job | {"source": dev.ones(1, "i32")}], "jobs_0_source holds float32, got int32"),
        ([job | {"source": 4096}], "jobs_0_source must be a Tensor"),
        ([job, job], "jobs_0_result and jobs_1_result are the same tensor"),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=message):
            dev.dispatch(scaling(), jobs=jobs, at=0)


def test_a_ring_and_a_list_that_is_too_long(dev):
    ring, long = {"value": 1}, None
    ring["next"] = ring
    for _ in range(40):
        long = {"value": 1, "next": long}
    for head, message in [(ring, "head_next holds itself"), (long, "nested over 32 deep")]:
        with pytest.raises(hostrt.ArgumentError, match=message):
            dev.call(summing(), head=head)
