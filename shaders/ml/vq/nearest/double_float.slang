// Arithmetic with about 46 bits and an unbounded exponent, from f32 and integer operations alone.
// It stands in for float64, which is an optional device feature.
module double_float;

import summation;

static const int ZERO_EXPONENT = -100000;
static const int COARSE_BITS = 30;

// Zero below the normal range. `exponent` must be at most 127.
public float power_of_two(int exponent) { return asfloat(uint(max(exponent + 127, 0)) << 23); }

float4 times_power_of_two(float4 value, int exponent) { return strict_multiply(value, float4(power_of_two(exponent))); }

float4 add_product(float4 sum, float4 left, float4 right) { return strict_add(sum, strict_multiply(left, right)); }

public float4 flip_sign(float4 value) { return asfloat(asuint(value) ^ 0x80000000); }

public int exponent_of(float value) { return int(asuint(value) >> 23 & 0xff) - 127; }

// Four numbers, each high + low.
public struct Pairs {
    public float4 high;
    public float4 low;

    // Exactly, by Knuth's two-sum.
    public static Pairs sum(float4 left, float4 right) {
        float4 sum = strict_add(left, right), right_part = strict_subtract(sum, left);
        float4 left_error = strict_subtract(left, strict_subtract(sum, right_part));
        return Pairs(sum, strict_add(left_error, strict_subtract(right, right_part)));
    }

    // Halves of 12 bits, whose products are exact whether or not the device fuses multiply-adds.
    static Pairs halves(float4 value) {
        float4 upper = asfloat(asuint(value) + 0x800 & 0xfffff000);
        return Pairs(upper, strict_subtract(value, upper));
    }

    // Exactly, by Dekker's method.
    public static Pairs product(float4 left, float4 right) {
        Pairs a = halves(left), b = halves(right);
        float4 product = strict_multiply(left, right);
        float4 error = add_product(strict_subtract(strict_multiply(a.high, b.high), product), a.high, b.low);
        return Pairs(product, add_product(add_product(error, a.low, b.high), a.low, b.low));
    }

    public Pairs plus(Pairs other) {
        Pairs highs = sum(high, other.high);
        return sum(highs.high, strict_add(highs.low, strict_add(low, other.low)));
    }

    public Pairs times(Pairs other) {
        Pairs highs = product(high, other.high);
        return Pairs(highs.high, add_product(add_product(highs.low, high, other.low), low, other.high));
    }

    public Pairs shifted(int exponent) {
        return Pairs(times_power_of_two(high, exponent), times_power_of_two(low, exponent));
    }

    // The sum of the four, times 2^exponent.
    public DoubleFloat total(int exponent) {
        Pairs two = plus(Pairs(high.zwxy, low.zwxy));
        return DoubleFloat.of(two.plus(Pairs(two.high.yxwz, two.low.yxwz)), exponent);
    }
}

// A power of two that follows the largest of the values seen so far, and brings them all below 4.
public struct Range {
    public int exponent = -127;

    // Takes in a magnitude, given as bits, and gives the shift that values scaled before now need.
    [mutating]
    public int widen(uint magnitude) {
        int before = exponent;
        exponent = max(exponent, int(magnitude >> 23) - 128);
        return before - exponent;
    }

    // values / 2^exponent. A subnormal is read by its bits, since a float operation may flush it.
    public float4 scale(float4 values) {
        uint4 bits = asuint(values), one = bits & 0x80000000 | 0x3f800000;
        float4 subnormals = times_power_of_two(strict_subtract(asfloat(bits | one), asfloat(one)), -126 - exponent);
        return select((bits & 0x7f800000) == 0, subnormals, times_power_of_two(values, -exponent));
    }
}

// (high + low) * 2^exponent, with |high| in [1, 2) or zero.
public struct DoubleFloat {
    public float high;
    public float low;
    public int exponent;

    public static DoubleFloat zero() { return DoubleFloat(0, 0, ZERO_EXPONENT); }
    public static DoubleFloat one() { return DoubleFloat(1, 0, 0); }

    // The first of the four numbers, times 2^exponent.
    public static DoubleFloat of(Pairs pairs, int exponent) {
        int shift = exponent_of(pairs.high.x);
        Pairs normal = pairs.shifted(-shift);
        return DoubleFloat(normal.high.x, normal.low.x, shift == -127 ? ZERO_EXPONENT : exponent + shift);
    }

    Pairs pairs() { return Pairs(float4(high), float4(low)); }

    public DoubleFloat negated() { return DoubleFloat(flip_sign(high).x, flip_sign(low).x, exponent); }

    public DoubleFloat plus(DoubleFloat other) {
        int common = max(exponent, other.exponent);
        return of(pairs().shifted(exponent - common).plus(other.pairs().shifted(other.exponent - common)), common);
    }

    public DoubleFloat times(DoubleFloat other) { return of(pairs().times(other.pairs()), exponent + other.exponent); }

    // Of a positive number: the device's estimate, and one step of Newton's method.
    public DoubleFloat inverse_root() {
        Pairs value = pairs().shifted(exponent & 1);
        float4 guess = rsqrt(value.high);
        Pairs near_one = value.times(Pairs.product(guess, guess));
        float4 shortfall = strict_subtract(strict_subtract(float4(1), near_one.high), near_one.low);
        return of(Pairs.sum(guess, strict_multiply(guess / 2, shortfall)), -(exponent >> 1));
    }

    // Rounded to 31 bits, which drops the errors that would tell two equal sums apart.
    // Comparing with a tolerance instead would not be transitive.
    public DoubleFloat coarsened() {
        float4 steps = round(times_power_of_two(low, COARSE_BITS));
        return of(Pairs.sum(high, times_power_of_two(steps, -COARSE_BITS)), exponent);
    }

    public bool is_below(DoubleFloat other) { return plus(other.negated()).high < 0; }

    // The nearest f32: infinite above its range, and zero below its normal range.
    public float rounded() {
        return exponent > 127 ? asfloat(asuint(high) & 0x80000000 | 0x7f800000) : high * power_of_two(exponent);
    }
}
