"""Writing a matrix in each format, as other programs do, and measuring what reading takes."""

import tracemalloc

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy


def write_vecs(path, x, order="<"):
    length = np.array(x.shape[1], f"{order}i4").tobytes()
    path.write_bytes(b"".join(length + row.astype(x.dtype.newbyteorder(order)).tobytes() for row in x))


def write_bin(path, x, order="<"):
    path.write_bytes(np.array(x.shape, f"{order}u4").tobytes() + x.astype(x.dtype.newbyteorder(order)).tobytes())


def write_hdf5(path, x, name="x", userblock_size=None, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file["labels"] = np.arange(len(x))
        file.create_dataset(name, data=x, **options)


def write_column(path, column, **options):
    pq.write_table(pa.table({"id": np.arange(len(column)), "x": column}), path, **options)


def with_numpy(save):
    def write(path, x):
        with path.open("wb") as file:
            save(file, x)

    return write


def fixed_lists(x):
    return pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])


def turned(x):
    """The same rows under two leading axes, big-endian and in Fortran order."""
    return np.asfortranarray(x.reshape(5, -1, x.shape[1]), x.dtype.newbyteorder(">"))


WRITERS = {
    "x.npy": with_numpy(np.save),
    "turned.NPY": with_numpy(lambda file, x: np.save(file, turned(x))),
    "misnamed.parquet": with_numpy(np.save),
    "x.npz": with_numpy(lambda file, x: np.savez(file, labels=np.arange(len(x)), x=x)),
    "deflated.npz": with_numpy(lambda file, x: np.savez_compressed(file, x=x[None].astype(x.dtype.newbyteorder(">")))),
    "turned.npz": with_numpy(lambda file, x: np.savez_compressed(file, x=turned(x))),
    "x.safetensors": lambda path, x: safetensors.numpy.save_file({"labels": np.arange(len(x)), "x": x}, path),
    "x.fvecs": write_vecs,
    "big.FVECS": lambda path, x: write_vecs(path, x, ">"),
    "x.fbin": write_bin,
    "big.FBIN": lambda path, x: write_bin(path, x, ">"),
    "x.hdf5": write_hdf5,
    "behind_a_user_block.H5": lambda path, x: write_hdf5(path, turned(x), "group/x", userblock_size=512),
    "chunked.h5": lambda path, x: write_hdf5(path, x, chunks=(7, 2), compression="gzip"),
    "turned.h5": lambda path, x: write_hdf5(path, turned(x), chunks=True),
    "x.parquet": lambda path, x: write_column(path, pa.array(list(x)), row_group_size=70),
    "fixed.Parquet": lambda path, x: write_column(path, fixed_lists(x)),
    "tensor.parquet": lambda path, x: write_column(path, pa.FixedShapeTensorArray.from_numpy_ndarray(x)),
    "nested.parquet": lambda path, x: write_column(
        path, pa.LargeListArray.from_arrays(range(0, len(x) + 1, 5), fixed_lists(x)), row_group_size=7
    ),
}


def peak_bytes(function, *arguments):
    """The result of a call, and the most that Python and NumPy held during it."""
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
