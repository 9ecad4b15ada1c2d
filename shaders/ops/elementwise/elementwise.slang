// One operation on up to three strided, broadcast operands of any dtypes. There is an entry point for each type that it
// computes in.
import attributes;
import float_bits;
import float_operations;
import integer_operations;
import numbers;
import operations;
import storage;
import strided;

[buffer("u32", "0")] RWByteAddressBuffer first;
[buffer("u32", "0")] RWByteAddressBuffer second;
[buffer("u32", "0")] RWByteAddressBuffer third;
[buffer("u32", "0")] RWByteAddressBuffer result;

// Besides the accesses of `strided`, an operand may be one number, the result's own old values, or each element's index.
static const uint NUMBER = 3, RESULT = 4, INDEX = 5;
// With float64, four axes fill the push constants that every device has.
static const uint AXES = 4;

[SpecializationConstant] const uint operation = 0;
[SpecializationConstant] const uint axes = 1;
[SpecializationConstant] const uint first_format = 4;
[SpecializationConstant] const uint first_access = ABSENT;
[SpecializationConstant] const uint second_format = 4;
[SpecializationConstant] const uint second_access = ABSENT;
[SpecializationConstant] const uint third_format = 4;
[SpecializationConstant] const uint third_access = ABSENT;
[SpecializationConstant] const uint result_format = 4;
[SpecializationConstant] const uint result_access = DENSE;

struct Values<T : INumber> {
    T each[4];

    [ForceInline]
    __init(Cursor<AXES> cursor, RWByteAddressBuffer buffer, uint walk[AXES + 1], T number, uint format, uint access) {
        Quad quad = {};
        if (access == DENSE || access == STRIDED) quad = cursor.load(buffer, walk, bytes_of(format), access);
        if (access == RESULT) quad = cursor.load(result, walk, bytes_of(format), result_access);
        [ForceUnroll] for (uint at = 0; at < 4; at++) {
            if (access == INDEX) each[at] = T.decode(uint2(cursor.first + at, 0), 16 * UNSIGNED + 4);
            else each[at] = T.decode(access == NUMBER ? number.encode(format) : quad[at], format);
        }
    }
}

// The driver unrolls the last loop, once it has dropped the other operations.
#define ENTRY(name, T, Operations) \
    [kernel_name("array_elementwise")] [dtype(#name)] [domain("ops")] [status("internal")] \
    [grid("fold(ceil_div(count, 4))")] [work("3 * count * (result_format % 16)")] \
    [shader("compute")] [numthreads(256, 1, 1)] \
    void elementwise_##name( \
        uint3 id : SV_DispatchThreadID, uniform T first_number, uniform T second_number, uniform T third_number, \
        uniform uint count, uniform uint sizes[AXES], uniform uint first_walk[AXES + 1], \
        uniform uint second_walk[AXES + 1], uniform uint third_walk[AXES + 1], uniform uint result_walk[AXES + 1]) \
    { \
        if (folded_index(id) > (count - 1) / 4) return; \
        Cursor<AXES> cursor = { sizes, axes, count, 4 * folded_index(id) }; \
        let a = Values<T>(cursor, first, first_walk, first_number, first_format, first_access); \
        let b = Values<T>(cursor, second, second_walk, second_number, second_format, second_access); \
        let c = Values<T>(cursor, third, third_walk, third_number, third_format, third_access); \
        Quad quad = {}; \
        [unroll] for (uint at = 0; at < 4; at++) \
            quad[at] = Operations.apply(Operation(operation), a.each[at], b.each[at], c.each[at]).encode(result_format); \
        cursor.store(result, result_walk, bytes_of(result_format), result_access, quad); \
    }

typealias Signed32 = IntegerOperations<int, uint>;
typealias Unsigned32 = IntegerOperations<uint, uint>;
typealias Signed64 = IntegerOperations<int64_t, uint64_t>;
typealias Unsigned64 = IntegerOperations<uint64_t, uint64_t>;

ENTRY(f32, float, FloatOperations<float>)
ENTRY(f64, double, FloatOperations<double>)
ENTRY(i32, int, Signed32)
ENTRY(u32, uint, Unsigned32)
ENTRY(i64, int64_t, Signed64)
ENTRY(u64, uint64_t, Unsigned64)
