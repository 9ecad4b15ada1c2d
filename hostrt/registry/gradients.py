"""What the compiler and the runtime agree on about a backward kernel.

It takes the forward kernel's inputs, and `<output>_gradient` for each differentiable output. It adds each input's
gradient to float32 sums, which lie as the input's numbers do. There may be several copies of the sums, among which the
workgroups are shared out, so that fewer of them wait for one address.
"""

from hostrt.registry.layout import Layout

GRADIENT = "_gradient"
# Each is followed by an input's name. They are its sums; a constant; and the number of copies, which is a
# power of two, with the words in each.
SUMS, WANTED, COPIES = "hostrt_sums_", "hostrt_wanted_", "hostrt_copies_"
# A constant for each input: the chunks of its sums that each thread keeps until its end, as the module `gradients` has
# them. And one that says whether any does, which takes shared memory in the portable variant.
KEPT, KEEPS, CHUNK, MAX_CHUNKS = "hostrt_chunks_", "hostrt_keeps", 8, 4
# A constant, with which the kernel zeroes each output's gradient as it takes it, whatever its record says.
CLEARS = "hostrt_clears"


def bytes_per_sum(elements: Layout) -> int:
    """The bytes of a buffer that one sum stands for."""
    return 2 if any(leaf.type == "f16" for _, leaf in elements.item().leaves()) else 4
