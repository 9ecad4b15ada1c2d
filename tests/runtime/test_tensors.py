"""Getting host data into a Tensor and back."""

import array
import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hostrt
from hostrt.registry.kernel import DTYPES
from tests.runtime.support import add, words

pytestmark = pytest.mark.contract


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_keeps_its_bits(plain, name):
    dtype = DTYPES[name]
    for shape in ((), (0,), (3, 0, 2), (1,), (7,), (2, 3, 5)):
        count = int(np.prod(shape))
        data = words(2 * count).view(dtype)[:count].reshape(shape)
        tensor = plain.tensor(data)
        described = (tensor.shape, tensor.dtype, tensor.size, tensor.ndim, tensor.nbytes)
        assert described == (shape, dtype, count, len(shape), data.nbytes)
        back = tensor.numpy()
        assert (back.shape, back.dtype, back.tobytes()) == (shape, dtype, data.tobytes())
        del tensor  # so that `zeros` gets a dirty buffer
        assert plain.zeros(shape, name).numpy().tobytes() == bytes(data.nbytes)


@settings(max_examples=60)
@given(st.permutations(range(4)), st.tuples(*[st.slices(4)] * 4), st.sampled_from(["<f4", ">f4", "u1", ">i2"]))
def test_any_strides_and_byte_order(plain, axes, slices, dtype):
    data = np.arange(256).astype(dtype).reshape(4, 4, 4, 4).transpose(axes)[slices]
    for layout in (None, "contiguous", "channels_last"):
        assert_array_equal(plain.tensor(data, layout=layout).numpy(), data)


def test_broadcast_unaligned_and_unpickled_arrays(plain):
    unaligned = np.frombuffer(b"\0" + words(5).tobytes(), np.uint32, offset=1)
    for data in (np.broadcast_to(np.float32(2), (3, 1)), unaligned, pickle.loads(pickle.dumps(words(5)))):
        assert_array_equal(plain.tensor(data).numpy(), data, strict=True)


def test_channels_last_strides_are_kept(plain):
    stored = words(24).reshape(1, 2, 3, 4)
    logical = stored.transpose(0, 3, 1, 2)
    tensor = plain.tensor(logical)
    assert (tensor.layout, tensor.shape) == ("channels_last", (1, 4, 2, 3))
    assert repr(tensor).startswith(f"<Tensor uint32[1, 4, 2, 3] channels_last on {plain.name}:")
    assert tensor.numpy().strides[1:] == logical.strides[1:]
    assert_array_equal(tensor.view(stored.shape).numpy(), stored)
    tensor.copy_from(np.ascontiguousarray(logical) + 1)
    assert_array_equal(tensor.view(stored.shape).numpy(), stored + 1)
    assert plain.tensor(logical.copy(order="C")).layout == "contiguous"


def test_host_arrays_never_share_memory_with_a_tensor(plain):
    data = np.arange(4, dtype=np.uint32)
    tensor = plain.tensor(data)
    data[:] = 9
    first = tensor.numpy()
    add(tensor, 1)
    tensor.numpy()[:] = 0
    assert (first.tolist(), tensor.numpy().tolist()) == ([0, 1, 2, 3], [1, 2, 3, 4])


def test_a_view_shares_the_buffer_and_keeps_it_alive(plain):
    view = plain.tensor(np.float32([1, 2])).view(2, "u32").view((1, 2))
    other = plain.zeros(2)
    add(view, 2**23)  # one more in the exponent
    assert (view.view(2, "f32").numpy().tolist(), other.numpy().tolist()) == ([2, 4], [0, 0])
    with pytest.raises(hostrt.ArgumentError, match=r"view: uint32 of shape \(3,\) is 12 bytes, but the tensor has 8"):
        view.view(3)


def test_asarray(plain):
    tensor = plain.tensor(np.float32([[1, 2]]))
    assert_array_equal(np.asarray(tensor), np.float32([[1, 2]]), strict=True)
    assert_array_equal(np.asarray(tensor, np.int8), np.int8([[1, 2]]), strict=True)
    assert len(tensor) == 1
    with pytest.raises(ValueError, match="needs a copy"):
        tensor.__array__(copy=False)
    with pytest.raises(TypeError, match="no length"):
        len(plain.empty(()))


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, data, device=(1, 0)):
        self.data, self.device = data, device

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"\1\2\3", np.uint8([1, 2, 3])),
        (b"", np.uint8([])),
        (bytearray(b"\1\2"), np.uint8([1, 2])),
        (array.array("h", [1, -2]), np.int16([1, -2])),
        (memoryview(np.float32([[1, 2], [3, 4]]).T), np.float32([[1, 3], [2, 4]])),
        (Producer(np.int32([1, 2, 3])[::2]), np.int32([1, 3])),
        (Producer(np.int32([1]), device=(3, 0)), np.int32([1])),
        ([[1.0], [2.0]], np.float64([[1], [2]])),
        (np.float32(2), np.array(2, np.float32)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_buffers_dlpack_and_lists(plain, data, expected):
    assert_array_equal(plain.tensor(data).numpy(), expected, strict=True)


def test_torch_tensors(plain):
    import torch

    source = torch.arange(24).reshape(1, 2, 3, 4)
    for dtype, expected in ((torch.float32, np.float32), (torch.half, np.half), (torch.bfloat16, ml_dtypes.bfloat16)):
        data = source.to(dtype, memory_format=torch.channels_last)
        tensor = plain.tensor(data)
        assert (tensor.dtype, tensor.layout, tensor.numpy().tolist()) == (expected, "channels_last", source.tolist())
        assert plain.tensor(data[..., ::2]).numpy().tolist() == source[..., ::2].tolist()
        assert data.dtype == dtype
    with pytest.raises(hostrt.ArgumentError, match="detach"):
        plain.tensor(torch.ones(1, requires_grad=True))
    with pytest.raises(hostrt.ArgumentError, match="must be an array in host memory, got Tensor"):
        plain.tensor(torch.zeros(1, dtype=torch.float8_e5m2))


def test_a_dtype_converts_and_a_tensor_can_change_device(plain, fresh):
    tensor = plain.tensor([1.5, 2], "bf16")
    assert_array_equal(fresh.tensor(tensor, np.float32).numpy(), np.float32([1.5, 2]), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dev: dev.empty(-1), "shape must be up to 32 integers, none negative, got -1"),
        (lambda dev: dev.empty([2, 2.5]), r"shape must be .* got \[2, 2.5\]"),
        (lambda dev: dev.zeros(None), "shape must be .* got None"),
        (lambda dev: dev.empty((1,) * 33), "shape must be up to 32 integers"),
        (lambda dev: dev.empty(1, "complex64"), "dtype must be one of float16, .* got 'complex64'"),
        (lambda dev: dev.empty(1, None), "dtype must be one of .* got None"),
        (lambda dev: dev.empty(1, layout="nhwc"), "layout must be 'contiguous' or 'channels_last', got 'nhwc'"),
        (lambda dev: dev.empty((2, 2), layout="channels_last"), "needs a shape of N, C and a spatial axis"),
        (lambda dev: dev.empty((2**31, 2**31)), "too large for the memory of .* limit for one buffer is"),
        (lambda dev: dev.tensor(np.broadcast_to(np.float32(0), 2**40)), r"is 4,398,046,511,104 bytes \(4,096.0 GiB\)"),
        (lambda dev: dev.tensor("text"), "dtype must be one of"),
        (lambda dev: dev.tensor(["a"], "f32"), "cannot convert data of dtype <U1 to float32"),
        (lambda dev: dev.tensor([1, 300], "u8"), "to uint8: Python integer 300 out of bounds"),
        (lambda dev: dev.tensor(None, "f32"), "to float32: it must hold real numbers"),
        (lambda dev: dev.tensor([1j], "f32"), "to float32: it must hold real numbers"),
        (lambda dev: dev.tensor([2**70], "i32"), "cannot convert data of dtype object to int32"),
        (lambda dev: dev.tensor([[1], [2, 3]]), "data must be an array in host memory, got list"),
        (lambda dev: dev.tensor(Producer(np.ones(1), device=(2, 0))), "move it to the CPU first"),
        (lambda dev: dev.empty(2).copy_from(np.ones(3, "f4")), r"must be float32 of shape \(2,\), got .* \(3,\)"),
        (lambda dev: dev.empty(2).copy_from(np.ones(2)), "must be float32 of shape .* got float64"),
    ],
)
def test_bad_input_is_refused(plain, call, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        call(plain)


def test_nothing_that_owns_device_memory_can_be_copied(plain):
    with plain.capture() as graph:
        tensor = plain.zeros(1)
    for owner in (plain, tensor, graph):
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="cannot be pickled or copied"):
                duplicate(owner)


def test_get_dimensions_gives_the_length_of_the_tensor_and_not_of_its_buffer(plain):
    result = plain.empty(2, "u32")
    for nbytes in (1000, 996, 4, 0):  # each may be offered the buffer of the one before
        plain.dispatch("measure", 1, result=result, first=plain.empty(nbytes, "u8"), second=plain.empty(3))
        assert result.numpy().tolist() == [nbytes, 12]


def test_truth_and_equality_go_by_the_values(dev):
    x = dev.tensor(np.uint32([0, 7]))
    assert (bool(x[0]), bool(x[1]), 7 in x, 8 in x, "7" in x) == (False, True, True, False, False)
    assert (np.asarray(x == 7).tolist(), np.asarray(x != dev.tensor([0, 1])).tolist()) == ([False, True],) * 2
    assert {x: "by identity"}[x] == "by identity"
    with pytest.raises(hostrt.ArgumentError, match=r"truth of a Tensor of shape \(2,\) is ambiguous"):
        bool(x)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (np.int64([2**40]), "i32"),
        (np.int32([-1]), "u32"),
        (range(255, 257), "u8"),
        ([1.5], "i32"),
        (np.float32([np.nan]), "i32"),
        ([1e300], "f32"),
        (np.int32([70_000]), "f16"),
        (np.int64([[2**40, 1, 1]]), ("i4", 4)),
        (np.array([(2**40,)], [("a", "i8")]), [("a", "i4")]),
    ],
)
def test_values_that_do_not_fit_the_dtype_are_refused(plain, data, dtype):
    with pytest.raises(hostrt.ArgumentError, match="do not fit"):
        plain.tensor(data, dtype)


def test_numbers_are_rounded_to_floats_and_integers_stay_exact(plain):
    assert plain.tensor(np.int64([2**24 + 1]), "f32").item() == 2**24
    assert plain.tensor([0.1, -np.inf], "f16").numpy().tolist() == [float(np.float16(0.1)), -np.inf]
    assert plain.tensor([[2**63 + 1, 1]]).numpy().tolist() == [[2**63 + 1, 1]]
