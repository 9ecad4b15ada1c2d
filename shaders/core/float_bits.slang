// Taking a float or a double apart, and putting one together, with 32-bit integers alone. No driver can then lose a
// NaN, an infinity, the sign of a zero or a subnormal.
module float_bits;

import numbers;

public interface IReal : IFloat {
    static const bool IS_WIDE;
    static const int FRACTION;  // the bits after the leading one
    static const int BIAS;      // the largest exponent
    static This constant(double value);
    static This of_words(uint2 words);
    uint2 words();
}

public extension float : IReal {
    public static const bool IS_WIDE = false;
    public static const int FRACTION = 23;
    public static const int BIAS = 127;
    [ForceInline] public static float constant(double value) { return float(value); }
    public static float of_words(uint2 words) { return asfloat(words.x); }
    public uint2 words() { return uint2(asuint(this), 0); }
}

public extension double : IReal {
    public static const bool IS_WIDE = true;
    public static const int FRACTION = 52;
    public static const int BIAS = 1023;
    [ForceInline] public static double constant(double value) { return value; }
    public static double of_words(uint2 words) { return double_of(words); }
    public uint2 words() { return bits_of(this); }
}

// A kernel that imports `exact` or `elementary` may have these names for things of its own.
public namespace float_bits {

// An unsigned integer as wide as T, which wraps.
public struct Bits<T : IReal> {
    public uint low;
    public uint high;

    public __init(uint low, uint high) {
        this.low = low;
        this.high = T.IS_WIDE ? high : 0;
    }

    public static This of(int value) { return This(uint(value), uint(value >> 31)); }
    public static This bit(int place) { return of(1) << place; }

    public uint top() { return T.IS_WIDE ? high : low; }
    public bool is_zero() { return (low | high) == 0; }
    public bool is_negative() { return int(top()) < 0; }
    public int highest_bit() { return int(select(high != 0, 32 + firstbithigh(high), firstbithigh(low))); }
    public T real() { return T.of_words(uint2(low, high)); }
}

public Bits<T> operator+<T : IReal>(Bits<T> a, Bits<T> b) {
    return Bits<T>(a.low + b.low, a.high + b.high + uint(a.low + b.low < a.low));
}

public Bits<T> operator-<T : IReal>(Bits<T> a, Bits<T> b) {
    return Bits<T>(a.low - b.low, a.high - b.high - uint(a.low < b.low));
}

public Bits<T> operator*<T : IReal>(Bits<T> a, Bits<T> b) {
    uint left = a.low, right = b.low;
    uint carry = spirv_asm {
        %pair = OpTypeStruct $$uint $$uint;
        %product:%pair = OpUMulExtended $left $right;
        result:$$uint = OpCompositeExtract %product 1
    };
    return Bits<T>(left * right, carry + left * b.high + a.high * right);
}

__generic<T : IReal>
public Bits<T> operator<<(Bits<T> a, int count) {
    if (T.IS_WIDE && count >= 32) return Bits<T>(0, a.low << count - 32);
    return Bits<T>(a.low << count, a.high << count | a.low >> 1 >> 31 - count);
}

__generic<T : IReal>
public Bits<T> operator>>(Bits<T> a, int count) {
    if (T.IS_WIDE && count >= 32) return Bits<T>(a.high >> count - 32, 0);
    return Bits<T>(a.low >> count | a.high << 1 << 31 - count, a.high >> count);
}

public bool is_less<T : IReal>(Bits<T> a, Bits<T> b) {
    return select(a.high == b.high, a.low < b.low, a.high < b.high);
}

public Bits<T> bits<T : IReal>(T x) { return Bits<T>(x.words().x, x.words().y); }

// The word with the sign and the exponent.
public uint top_of<T : IReal>(T x) { return bits(x).top(); }
public T with_top<T : IReal>(T x, uint top) { return T.of_words(T.IS_WIDE ? uint2(x.words().x, top) : uint2(top, 0)); }

public bool has_sign<T : IReal>(T x) { return bits(x).is_negative(); }
public T magnitude_of<T : IReal>(T x) { return with_top(x, top_of(x) & 0x7fffffff); }
public T negated_if<T : IReal>(T x, bool condition) { return with_top(x, top_of(x) ^ uint(condition) << 31); }
public T with_sign_of<T : IReal>(T x, T y) { return with_top(x, top_of(x) & 0x7fffffff | top_of(y) & 0x80000000); }

// One past the largest exponent gives infinity, and one below the least gives zero.
public T power_of_two<T : IReal>(int exponent) { return with_top(T(0), uint(exponent + T.BIAS) << T.FRACTION % 32); }
public int exponent_of<T : IReal>(T x) { return int(top_of(magnitude_of(x)) >> T.FRACTION % 32) - T.BIAS; }
public T infinity<T : IReal>() { return power_of_two<T>(T.BIAS + 1); }
public T not_a_number<T : IReal>() { return with_top(T(0), top_of(infinity<T>()) | 1u << T.FRACTION % 32 - 1); }

// Whether the magnitude is less than 2 to the `power`. That of NaN never is.
public bool is_below<T : IReal>(T x, int power) { return top_of(magnitude_of(x)) < top_of(power_of_two<T>(power)); }
public bool is_same<T : IReal>(T a, T b) { return all(a.words() == b.words()); }
public bool is_zero<T : IReal>(T x) { return bits(magnitude_of(x)).is_zero(); }
public bool is_number<T : IReal>(T x) { return !is_less(bits(infinity<T>()), bits(magnitude_of(x))); }
public bool is_infinite<T : IReal>(T x) { return is_same(magnitude_of(x), infinity<T>()); }
public bool is_bounded<T : IReal>(T x) { return is_below(x, T.BIAS + 1); }

public bool is_positive_normal<T : IReal>(T x) {
    uint least = top_of(power_of_two<T>(1 - T.BIAS));
    return top_of(x) - least < top_of(infinity<T>()) - least;
}

// Whether x is so far from overflow and from the subnormals that a product or quotient of three such numbers is too.
public bool is_moderate<T : IReal>(T x) {
    uint least = top_of(power_of_two<T>(-T.BIAS / 4)), most = top_of(power_of_two<T>(T.BIAS / 4));
    return 2 * (top_of(x) - least) < 2 * (most - least);
}

// The exponent that Parts gives to infinity and NaN, and its negative to zero. Most of their rules follow from that.
public static const int FAR = 8192;

// A magnitude as `fraction()`, which is at least 1 and less than 2, times 2 to the `exponent`.
public struct Parts<T : IReal> {
    public Bits<T> digits;  // with the leading one at bit FRACTION
    public int exponent;

    // A caller that knows x to be normal saves a test.
    public __init(T x, bool is_normal = false) {
        uint one = 1u << T.FRACTION % 32;
        digits = bits(with_top(x, top_of(x) & one - 1 | one));
        exponent = exponent_of(x);
        if (!is_normal && uint(exponent + T.BIAS - 1) >= 2 * T.BIAS) {
            if (exponent > 0) exponent = FAR;
            else if (is_zero(x)) exponent = -FAR;
            else {
                let own = bits(magnitude_of(x));
                int shift = T.FRACTION - own.highest_bit();
                digits = own << shift;
                exponent += 1 - shift;
            }
        }
    }

    public T fraction() { return composed(digits, 0); }
}

// The reverse, for a normal number.
public T composed<T : IReal>(Bits<T> digits, int exponent) {
    return (digits + bits(power_of_two<T>(exponent - 1))).real();
}

// The number nearest to `digits`, whose leading one is at bit FRACTION + 2 and stands for 2 to the `exponent`. Their
// last bit is set if any after it was.
public T rounded<T : IReal>(Bits<T> digits, int exponent) {
    int field = exponent + T.BIAS - 1;
    if (uint(field) >= 2 * T.BIAS) {
        int shift = clamp(-field, 0, T.FRACTION + 3);
        let kept = digits >> shift;
        digits = Bits<T>(kept.low | uint(is_less(kept << shift, digits)), kept.high);
        if (field > 0) digits = Bits<T>.of(0);
        field = field > 0 ? 2 * T.BIAS + 1 : 0;
    }
    return composed(digits + Bits<T>(1 + (digits.low >> 2 & 1), 0) >> 2, field + 1 - T.BIAS);
}

// A finite x times 2 to the `exponent`, which is less than FAR / 2 in magnitude unless x is normal.
public T scaled<T : IReal>(T x, int exponent) {
    int field = exponent_of(x) + T.BIAS;
    if (field != 0 && uint(field + exponent - 1) < 2 * T.BIAS)
        return with_top(x, top_of(x) + (uint(exponent) << T.FRACTION % 32));
    let parts = Parts<T>(x);
    return with_sign_of(rounded(parts.digits << 2, parts.exponent + exponent), x);
}

}
