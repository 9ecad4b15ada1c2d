// The elementwise passes around the average in lp_pool and its backward:
//     result = gain * function(scale * source), times `factor` in `pool_power_times`.
import attributes;
import "../common/elements";
import storage;

// POWER_OR_ZERO gives 0 at 0, which is the gradient that PyTorch gives a window that sums to 0.
static const uint POWER = 0, POWER_OR_ZERO = 1, MAGNITUDE = 2, SIGN = 3, IDENTITY = 4;
// Whole exponents below this are multiplied out, which is more exact than exp2 and log2.
static const uint MULTIPLIED_EXPONENTS = 16;

[SpecializationConstant] const uint function = 0;
[SpecializationConstant] const uint factor_format = 0;

struct PushConstants {
    [buffer("f32|f16|bf16", "")] [shape("count")] uint source_index;
    [buffer("f32|f16|bf16", "")] [shape("count")] uint factor_index;
    [buffer("f32|f16|bf16", "")] [shape("count")] [overwrites] uint result_index;
    uint count;
    float exponent;
    float scale;
    float gain;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// C's pow. The built-in one is undefined for a base that is not positive and finite.
float power(float base, float exponent) {
    float infinity = asfloat(0x7f800000), nan = asfloat(0x7fc00000), size = abs(exponent);
    bool whole = floor(exponent) == exponent;
    if (exponent == 0) return 1;
    if (is_nan(base) || (base < 0 && is_finite(base) && !whole)) return nan;
    float magnitude = abs(base), raised = 1;
    if (magnitude == 0 || !is_finite(magnitude)) {
        raised = (magnitude == 0) == (exponent > 0) ? 0 : infinity;
    } else if (whole && size < MULTIPLIED_EXPONENTS) {
        float square = exponent < 0 ? 1 / magnitude : magnitude;
        for (uint bits = uint(size); bits != 0; bits >>= 1, square *= square)
            if ((bits & 1) != 0) raised *= square;
    } else {
        raised = exponent == 0.5 ? sqrt(magnitude) : exponent == -0.5 ? rsqrt(magnitude) : pow(magnitude, exponent);
    }
    return whole && frac(size / 2) != 0 ? asfloat(asuint(raised) | asuint(base) & 0x80000000) : raised;
}

float mapped(float value, float factor) {
    bool is_zero = asuint(value) << 1 == 0;
    if (function == MAGNITUDE) return factor * abs(value);
    if (function == SIGN) return is_zero || is_nan(value) ? 0 : value < 0 ? -factor : factor;
    if (function == IDENTITY) return factor * value;
    return function == POWER_OR_ZERO && is_zero ? 0 : factor * power(value, push.exponent);
}

// The tensor's last few elements are not a whole access.
float4 load_four(Elements tensor, uint element) {
    if (element + 4 <= push.count) return tensor.decode(tensor.fetch(element, 4), element, 4);
    float4 values;
    [ForceUnroll] for (uint part = 0; part < 4; part++) values[part] = tensor.load(min(element + part, push.count - 1));
    return values;
}

void map_four(uint element, bool has_factor) {
    if (element >= push.count) return;
    float4 factors = push.gain, values = load_four({ storage_buffers[push.source_index], source_format }, element);
    if (has_factor) factors *= load_four({ storage_buffers[push.factor_index], factor_format }, element);
    [ForceUnroll] for (uint part = 0; part < 4; part++) values[part] = mapped(push.scale * values[part], factors[part]);
    Elements(storage_buffers[push.result_index], result_format).store_four(element, values, 0, push.count);
}

[kernel_name("pool_power")] [domain("nn")] [status("internal")] [grid("fold(ceil_div(count, 4))")]
[shader("compute")] [numthreads(256, 1, 1)]
void alone(uint3 id : SV_DispatchThreadID) { map_four(4 * folded_index(id), false); }

[kernel_name("pool_power_times")] [domain("nn")] [status("internal")] [grid("fold(ceil_div(count, 4))")]
[shader("compute")] [numthreads(256, 1, 1)]
void times(uint3 id : SV_DispatchThreadID) { map_four(4 * folded_index(id), true); }
