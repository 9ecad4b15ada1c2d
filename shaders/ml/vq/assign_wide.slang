// Arithmetic with about 46 bits and an unbounded exponent, from f32 and integer operations alone.
// It stands in for float64, which is an optional device feature.
module assign_wide;

import summation;

static const int ZERO_EXPONENT = -100000;
// Numbers closer than this, relative to the larger, compare as equal. It is above the rounding
// error of a sum of 4,096 terms, so sums that are truly equal always do.
static const float TIE = 1.0 / 4294967296.0;

// Zero below the normal range. `exponent` must be at most 127.
public float power_of_two(int exponent) { return asfloat(uint(max(exponent + 127, 0)) << 23); }

public int exponent_of(float value) { return int(asuint(value) >> 23 & 0xff) - 127; }

public float exact_multiply(float left, float right) {
    return spirv_asm {
        %product:$$float = OpFMul $left $right;
        OpDecorate %product NoContraction;
        result:$$float = OpCopyObject %product
    };
}

// The rounded sum, and what the rounding lost.
float2 sum_and_error(float left, float right) {
    float sum = exact_add(left, right);
    float right_part = exact_subtract(sum, left);
    float left_part = exact_subtract(sum, right_part);
    return float2(sum, exact_add(exact_subtract(left, left_part), exact_subtract(right, right_part)));
}

// Two halves of 12 bits, whose products are exact whether or not the device fuses multiply-adds.
float2 halves(float value) {
    float upper = asfloat(asuint(value) + 0x800 & 0xfffff000);
    return float2(upper, exact_subtract(value, upper));
}

// (high + low) * 2^exponent. A sum keeps the exponent of its largest term.
public struct Wide {
    public float high;
    public float low;
    public int exponent;

    public static Wide zero() { return Wide(0, 0, ZERO_EXPONENT); }

    // By its bits, since float operations may flush a subnormal to zero. `value` must be finite.
    public static Wide of(float value) {
        uint bits = asuint(value), field = bits >> 23 & 0xff;
        float magnitude = float(bits & 0x7fffff | min(field, 1) << 23);
        return Wide(asfloat(asuint(magnitude) | bits & 0x80000000), 0, int(max(field, 1)) - 150);
    }

    public Wide negated() { return Wide(-high, -low, exponent); }

    // The same number with |high| in [1, 2).
    Wide normalized() {
        int shift = exponent_of(high);
        float factor = power_of_two(-shift);
        return Wide(high * factor, low * factor, high == 0 ? ZERO_EXPONENT : exponent + shift);
    }

    public Wide plus(Wide other) {
        int common = max(exponent, other.exponent);
        float own_factor = power_of_two(exponent - common), other_factor = power_of_two(other.exponent - common);
        float2 sum = sum_and_error(high * own_factor, other.high * other_factor);
        sum = sum_and_error(sum.x, exact_add(sum.y, low * own_factor + other.low * other_factor));
        return Wide(sum.x, sum.y, common);
    }

    public Wide times(Wide other) {
        float2 left = halves(high), right = halves(other.high);
        float product = exact_multiply(high, other.high);
        float error = exact_subtract(left.x * right.x, product);
        error = exact_add(exact_add(exact_add(error, left.x * right.y), left.y * right.x), left.y * right.y);
        error = exact_add(error, high * other.low + low * other.high);
        return Wide(product, error, exponent + other.exponent).normalized();
    }

    // Of a positive number: the device's estimate, and one step of Newton's method.
    public Wide inverse_root() {
        Wide guess = Wide(rsqrt(high * float(1 + (exponent & 1))), 0, -(exponent >> 1));
        Wide shortfall = Wide(1, 0, 0).plus(times(guess).times(guess).negated());
        return guess.plus(guess.times(Wide(shortfall.high, shortfall.low, shortfall.exponent - 1)));
    }

    // Whether it is less than `other` by more than a tie.
    public bool is_below(Wide other) {
        Wide difference = plus(other.negated());
        return difference.high < -TIE * max(1, abs(high) * power_of_two(exponent - difference.exponent));
    }

    // The nearest f32: infinite above its range, and zero below its normal range.
    public float rounded() {
        Wide normal = normalized();
        if (normal.exponent > 127) return asfloat(asuint(high) & 0x80000000 | 0x7f800000);
        return normal.high * power_of_two(normal.exponent);
    }
}
