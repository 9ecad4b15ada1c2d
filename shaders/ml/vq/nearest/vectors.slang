// The rows and codes that the caller gave: [count, code_dim], each in its own float format.
module vectors;

import "../../../ops/formats";
import storage;

// hostrt/vq/nearest/screener.py numbers the metrics in the same way.
public static const uint METRIC_L2 = 0, METRIC_COSINE = 1, METRIC_DOT = 2;

public static const uint NO_CODE = 0xffffffff;

// Within this range, an f32 sum of squares has lost nothing that matters to underflow or overflow.
public bool is_safe_square(float value) { return is_finite(value) && value > 1e-24 && value < 1e36; }

public float sum_of(float4 value) { return (value.x + value.y) + (value.z + value.w); }

// The largest magnitude, as bits. They order as the numbers do, with inf and NaN last.
public uint largest_bits(float4 value) {
    uint4 bits = asuint(value) & 0x7fffffff;
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

public interface IVectors {
    // Four values from `offset`, a multiple of four. Those past the vector's end are zero.
    float4 load(uint number, uint offset);
}

public struct Vectors : IVectors {
    public RWByteAddressBuffer buffer;
    public uint format;
    public bool aligned;  // code_dim is a multiple of four
    public uint first;    // the buffer's vector that counts as number 0
    public uint code_dim;

    public float load_one(uint number, uint offset) {
        uint element = (first + number) * code_dim + offset;
        if (format == WORD) return F32.load(buffer, element);
        return format == HALF ? F16.load(buffer, element) : BF16.load(buffer, element);
    }

    float4 load_aligned(uint element) {
        if (format == WORD) return load_x4<F32>(buffer, element);
        return format == HALF ? load_x4<F16>(buffer, element) : load_x4<BF16>(buffer, element);
    }

    public float4 load(uint number, uint offset) {
        // Clamped addresses, not branches, let a GPU have several loads in flight.
        if (aligned) {
            float4 whole = load_aligned((first + number) * code_dim + min(offset, code_dim - 4));
            return select(uint4(offset) < code_dim, whole, float4(0));
        }
        uint4 offsets = offset + uint4(0, 1, 2, 3);
        float4 values;
        [ForceUnroll] for (uint part = 0; part < 4; part++)
            values[part] = load_one(number, min(offsets[part], code_dim - 1));
        return select(offsets < code_dim, values, float4(0));
    }
}
