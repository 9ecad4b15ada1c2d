// The operations on float and double that have one right result, which these give on any driver. They have NumPy's
// names. Vulkan's own may be some ULP off, and need not heed NaN, infinities, the sign of zero or subnormals.
module exact;

__exported import float_bits;
import summation;

using namespace float_bits;

public namespace float_bits {

// These are within a ULP or two, if the divisor or the square is well inside the range of float. Vulkan promises
// doubles no more than a float's accuracy, so both start from a float's estimate.

public T near_quotient<T : IReal>(T a, T b) {
    T inverse = T(1.0f / b.toFloat());
    if (T.IS_WIDE) inverse = inverse + inverse * (T(1) - b * inverse);
    T estimate = strict_multiply(a, inverse);
    return strict_add(estimate, inverse * (a - estimate * b));
}

public T near_root<T : IReal>(T square) {
    T inverse = T(rsqrt(max(square.toFloat(), 0x1p-100f)));
    if (T.IS_WIDE) inverse = inverse + inverse * (T(0.5f) - T(0.5f) * square * inverse * inverse);
    T estimate = strict_multiply(square, inverse);
    return strict_add(estimate, T(0.5f) * inverse * (square - estimate * estimate));
}

}

// An estimate from about 1 to about 2, in units of the last place of those between.
Bits<T> digits_of<T : IReal>(T estimate) { return bits(estimate) - bits(T(0.5f)); }

// -1 for a negative integer, and otherwise 0.
int borrow<T : IReal>(Bits<T> value) { return int(value.top()) >> 31; }

// About the whole number nearest to a signed `rest`, over the digits of a number whose fraction is `divisor`.
Bits<T> multiples<T : IReal>(Bits<T> rest, T divisor, float scale = 1) {
    float unit = scale * power_of_two<float>(-(T.FRACTION % 32));
    return Bits<T>.of(int(round(float(int(rest.top())) * unit / divisor.toFloat())));
}

// Of magnitudes. An estimate may be tens of ULP off, and still leave a remainder so small that integers which wrap give
// it exactly. That brings it within one, and its new remainder shows whether a neighbour is nearer. So too for a root.
T quotient<T : IReal>(Parts<T> a, Parts<T> b, bool is_normal) {
    bool is_doubled = is_less(a.digits, b.digits);
    T fraction = is_doubled ? T(2) * a.fraction() : a.fraction();
    let dividend = (is_doubled ? a.digits << 1 : a.digits) << T.FRACTION;
    var digits = digits_of(T.IS_WIDE ? near_quotient(fraction, b.fraction()) : fraction / b.fraction());
    digits = digits + multiples(dividend - digits * b.digits, b.fraction());
    let twice_rest = dividend - digits * b.digits << 1;
    digits = digits + Bits<T>.of(borrow(b.digits + twice_rest) - borrow(b.digits - twice_rest));
    int exponent = a.exponent - b.exponent - int(is_doubled);
    if (is_normal) return composed(digits, exponent);
    let rest = dividend - digits * b.digits;
    return rounded((digits << 2) + Bits<T>.of(borrow(rest) | int(!rest.is_zero())), exponent);
}

T root<T : IReal>(Parts<T> parts) {
    bool is_doubled = (parts.exponent & 1) != 0;
    T fraction = is_doubled ? T(2) * parts.fraction() : parts.fraction();
    T estimate = T.IS_WIDE ? near_root(fraction) : T(sqrt(fraction.toFloat()));
    let square = (is_doubled ? parts.digits << 1 : parts.digits) << T.FRACTION;
    var digits = digits_of(estimate);
    digits = digits + multiples(square - digits * digits, estimate, 0.5f);
    let rest = square - digits * digits;
    int step = borrow(digits + rest - Bits<T>.of(1)) - borrow(digits - rest);
    return composed(digits + Bits<T>.of(step), parts.exponent >> 1);
}

// Unsigned integers in the order of the numbers. Both zeros have the same.
Bits<T> rank<T : IReal>(T x) {
    Bits<T> middle = bits(negated_if(T(0), true)), size = bits(magnitude_of(x));
    return has_sign(x) ? middle - size : middle + size;
}

// Either answer may come for the same bits.
bool precedes<T : IReal>(T a, T b) { return is_less(bits(a), bits(b)) != (has_sign(a) || has_sign(b)); }

enum Rounding { TOWARD_ZERO, AWAY_FROM_ZERO, TO_EVEN }

T whole<T : IReal>(T x, Rounding rounding) {
    int places = T.FRACTION - exponent_of(x);
    if (places <= 0) return x;
    if (places > T.FRACTION) {
        bool is_one = is_less(bits(T(rounding == Rounding.TO_EVEN ? 0.5f : 0.0f)), bits(magnitude_of(x)));
        return with_sign_of(T(float(is_one && rounding != Rounding.TOWARD_ZERO)), x);
    }
    var own = bits(x);
    if (rounding == Rounding.AWAY_FROM_ZERO) own = own + Bits<T>.bit(places) - Bits<T>.of(1);
    if (rounding == Rounding.TO_EVEN) own = own + Bits<T>.bit(places - 1) - Bits<T>(~(own >> places).low & 1, 0);
    return (own >> places << places).real();
}

// Of finite numbers. Where a subnormal could count, they are added at a larger scale.
T sum<T : IReal>(T a, T b) {
    int small = T.FRACTION + 4 - T.BIAS;
    if (!is_below(a, small) || !is_below(b, small)) return strict_add(a, b);
    return scaled(strict_add(scaled(a, T.BIAS), scaled(b, T.BIAS)), -T.BIAS);
}

public namespace exact {

public bool equal<T : IReal>(T a, T b) { return is_number(a) && (rank(a) - rank(b)).is_zero(); }
public bool less<T : IReal>(T a, T b) { return is_number(a) && is_number(b) && is_less(rank(a), rank(b)); }
public bool less_equal<T : IReal>(T a, T b) { return is_number(a) && is_number(b) && !is_less(rank(b), rank(a)); }

// These give NaN if either is, and take -0 for less than 0.
public T minimum<T : IReal>(T a, T b) { return !is_number(a) || (is_number(b) && precedes(a, b)) ? a : b; }
public T maximum<T : IReal>(T a, T b) { return !is_number(a) || (is_number(b) && precedes(b, a)) ? a : b; }

public T sign<T : IReal>(T x) { return is_zero(x) ? T(0) : is_number(x) ? with_sign_of(T(1), x) : x; }

public T trunc<T : IReal>(T x) { return whole(x, Rounding.TOWARD_ZERO); }
public T floor<T : IReal>(T x) { return whole(x, has_sign(x) ? Rounding.AWAY_FROM_ZERO : Rounding.TOWARD_ZERO); }
public T ceil<T : IReal>(T x) { return whole(x, has_sign(x) ? Rounding.TOWARD_ZERO : Rounding.AWAY_FROM_ZERO); }
public T rint<T : IReal>(T x) { return whole(x, Rounding.TO_EVEN); }

public T divide<T : IReal>(T x, T y) {
    T size = not_a_number<T>();
    if (is_moderate(x) && is_moderate(y)) size = quotient(Parts<T>(x, true), Parts<T>(y, true), true);
    else if (is_number(x) && is_number(y) && !(is_zero(x) && is_zero(y)) && (is_bounded(x) || is_bounded(y)))
        size = quotient(Parts<T>(x), Parts<T>(y), false);
    return negated_if(size, has_sign(x) != has_sign(y));
}

public T sqrt<T : IReal>(T x) {
    if (is_positive_normal(x)) return root(Parts<T>(x, true));
    if (is_zero(x) || is_same(x, infinity<T>())) return x;
    return has_sign(x) || !is_number(x) ? not_a_number<T>() : root(Parts<T>(x));
}

// With the sign of x. This is a long division, of 16 bits at a time, whose rest may be negative until the end.
public T fmod<T : IReal>(T x, T y) {
    if (!is_bounded(x) || !is_number(y) || is_zero(y)) return not_a_number<T>();
    if (is_less(bits(magnitude_of(x)), bits(magnitude_of(y)))) return x;
    Parts<T> a = Parts<T>(x), b = Parts<T>(y);
    var rest = a.digits;
    int left = a.exponent - b.exponent;
    do {
        int shift = min(left, 16);
        rest = (rest << shift) - multiples(rest, b.fraction(), power_of_two<float>(shift)) * b.digits;
        left -= shift;
    } while (left > 0);
    if (rest.is_negative()) rest = rest + b.digits;
    if (rest.is_zero()) return with_sign_of(T(0), x);
    int zeros = T.FRACTION - rest.highest_bit();
    return with_sign_of(rounded(rest << zeros + 2, b.exponent - zeros), x);
}

// With the sign of y.
public T remainder<T : IReal>(T x, T y) {
    T rest = exact::fmod(x, y);
    if (is_zero(rest) || !is_number(rest) || has_sign(x) == has_sign(y)) return with_sign_of(rest, y);
    return is_bounded(y) ? sum(rest, y) : y;
}

// The multiple of y that goes with that remainder. So 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
public T floor_divide<T : IReal>(T x, T y) {
    T rest = exact::fmod(x, y);
    if (!is_number(rest) && !is_zero(y)) return rest;
    T count = divide(is_zero(y) ? x : sum(x, negated_if(rest, true)), y);
    if (!is_bounded(count)) return count;
    bool is_negative = has_sign(x) != has_sign(y);
    if (is_negative && !is_zero(rest)) count = strict_subtract(count, T(1));
    T below = exact::floor(count);
    return negated_if(magnitude_of(strict_subtract(count, below) > T(0.5f) ? below + T(1) : below), is_negative);
}

}
