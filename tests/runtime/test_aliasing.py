"""`hostrt.aliased`."""

import numpy as np
import pytest

import hostrt
from hostrt import aliased
from hostrt.spirv.codes import Op
from hostrt.spirv.module import Module
from tests.runtime.test_memory_kinds import kernel
from tests.snippets import snippet

pytestmark = pytest.mark.contract


def test_a_write_is_seen_through_the_other_name(dev):
    whole = dev.tensor(np.arange(12), "f32")
    for view in (whole[:2], whole[3:5], whole[6:10:2]):  # bound in place, copied for its start, and packed
        dev.dispatch(kernel("echo"), first=view, second=aliased(view[:]), count=2)
    assert whole.tolist() == [10, 20, 2, 40, 50, 5, 70, 7, 90, 9, 10, 11]


def test_a_pointer_and_a_buffer(dev):
    values = dev.tensor([1, 2], "f32")
    dev.dispatch(kernel("echo_by_pointer"), pointer=aliased(values), second=values, count=2)
    assert values.tolist() == [20, 30]


def test_views_that_overlap_in_part(dev):
    whole, step = dev.tensor(np.arange(200), "f32"), dev.info.offset_alignment // 4
    dev.dispatch(kernel("echo"), first=aliased(whole[step:]), second=whole, count=2)
    assert whole.numpy()[[0, 1, step, step + 1]].tolist() == [0, 10, 1, 2]
    for part in (whole[1:], whole[::2]):
        with pytest.raises(
            hostrt.ArgumentError, match="overlap in part, but the kernel could only be given a copy of first"
        ):
            dev.dispatch(kernel("echo"), first=aliased(part), second=whole, count=1)


def test_only_what_is_marked_may_overlap(dev):
    values, other = dev.tensor([1, 2], "f32"), dev.tensor([3, 4], "f32")
    kernel("negate")(source=values, target=aliased(values))
    kernel("negate")(source=values, target=aliased(other))
    assert (values.tolist(), other.tolist()) == ([-1, -2], [1, 2])
    with pytest.raises(hostrt.ArgumentError, match=r"are the same tensor.*mark one with hostrt\.aliased"):
        kernel("negate")(source=values, target=values)
    with pytest.raises(hostrt.ArgumentError, match="aliased: it takes a Tensor or a Texture"):
        aliased(np.ones(2))


def test_in_an_operator_and_a_graph(plain):
    @hostrt.operator
    def negated(x):
        result = x.copy()
        kernel("negate")(source=result, target=aliased(result))
        return result

    @hostrt.operator
    def echo(one, other):
        kernel("echo")(first=one, second=aliased(other), count=1)

    for length in (1, 2, 3, 4):
        assert negated(np.arange(length, dtype="f4")).tolist() == [-at for at in range(length)]
    one, other = plain.tensor([1], "f32"), plain.tensor([2], "f32")
    echo(one, other)
    assert (one.item(), other.item()) == (3, 20)
    with plain.capture() as graph:
        echo(one, one)
    graph.replay()
    assert one.item() == 410


def test_a_texture(dev):
    doubling = snippet("Texture2D<float> source; RWTexture2D<float> result;", "result[id.xy] = 2 * source[id.xy];")
    photo = dev.texture(np.float32([[1, 2]]))
    dev.dispatch(doubling, 2, source=photo, result=aliased(photo))
    assert photo.numpy().tolist() == [[2, 4]]


def test_strict_mode_follows_both_names():
    with hostrt.Device("vulkan", checked="strict") as dev:
        whole, step = dev.tensor(np.arange(200), "f32"), dev.info.offset_alignment // 4
        kernel("copy")(source=whole, target=aliased(whole))
        assert whole[-1].item() == 199
        kernel("copy")(source=whole[step:], target=aliased(whole[:-step]))
        with pytest.raises(hostrt.RaceError, match="a race"):
            dev.wait()


def test_the_driver_is_told(plain):
    values = plain.zeros(2)
    for target, expected in ((plain.zeros(2), {"Restrict", "NonWritable"}), (values, {"Aliased"})):
        _, plan, _ = plain.plans.for_dispatch(kernel("negate"), None, {"source": values, "target": aliased(target)})
        decorations = {each.words[1] for each in Module(plan.steps[0].program.spirv).find(Op.DECORATE)}
        assert {
            name for name, number in {"Restrict": 19, "Aliased": 20, "NonWritable": 24}.items() if number in decorations
        } == expected
