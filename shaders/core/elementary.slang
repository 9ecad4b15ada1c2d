// Exponentials, logarithms and trigonometry on float and double, within a few ULP for every argument, and with C's
// results for NaN, infinities and zeros. They have NumPy's names. Each reduces its argument to a short range, on which
// it sums a Taylor series. Of a driver they ask only that +, - and * round to nearest.
module elementary;

__exported import exact;
import summation;

using namespace float_bits;

// A constant in parts. Each but the last is so short that its product with a small whole number is exact.
static const float LN2_HIGH = 0.693145751953125f;
static const double LN2_LOW = 1.428606820309417232e-6L;
static const float LOG10_OF_2_HIGH = 0.301025390625f;
static const double LOG10_OF_2_LOW = 4.605038981195213739e-6L;
static const float HALF_PI_HIGH = 201 * 0x1p-7f, HALF_PI_SECOND = 127 * 0x1p-18f, HALF_PI_THIRD = -172 * 0x1p-28f;
static const double HALF_PI_LOW = 9.920935796805404416e-10L;
static const double LOG2_OF_E = 1.442695040888963407L, TWO_OVER_ROOT_PI = 1.128379167095512574L;

// The bits of 2 / pi, after 64 zeros.
static const uint TWO_OVER_PI[] = {
    0x00000000, 0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab,
    0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484,
    0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b,
    0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea,
    0x6bfb5fb1, 0x1f8d5d08, 0x56033046,
};

// Polynomials in t for log(erfc(1 + t)), up to t = 3 for float and 5 for double. Each is a least-squares fit at 120
// Chebyshev nodes, weighted by erfc, but by no less than 1e-6 and 1e-14. They put erf off by 2.4e-9 and 1.1e-17.
static const float NARROW_ERF_TAIL[] = {
    -1.84960552, -2.63896622, -0.843126522, -0.0414629927, 0.00981854551, -0.00176659562, 0.000168323755,
};
static const double WIDE_ERF_TAIL[] = {
    -1.8496055099332483L, -2.638967514234764L, -0.84310725636005889L, -0.041561098011403666L, 0.010033825031016111L,
    -1.9779002685510294e-3L, 2.3731254131645969e-4L, 2.6307180408866481e-5L, -2.7220231470616798e-5L,
    9.7013104500844078e-6L, -2.1626410256422671e-6L, 2.2785825315259278e-7L, 4.5398234838898908e-8L,
    -2.8428986414332671e-8L, 7.1555830240360512e-9L, -1.071461030115917e-9L, 9.2648924427478045e-11L,
    -3.5771343317755359e-12L,
};

// 2 to this power is lost beside 1, and 2 to its negative is still a divisor for `near_quotient`.
static const int NEGLIGIBLE = -60;

// Whether x squared is lost beside 1.
bool is_tiny<T : IReal>(T x) { return is_below(x, -T.FRACTION / 2 - 2); }

// The sum over n of x^n / (first + step n)! / (odd + 2 n), without the last divisor if `odd` is 0. It has NARROW terms
// for float, and WIDE for double. The compiler works out the coefficients.
[ForceInline]
T series<T : IReal, let NARROW : int, let WIDE : int>(T x, int first, int step, int odd = 0) {
    T divisors[WIDE], factorial = T(first == 3 ? 6 : first), total = T(0);
    [ForceUnroll] for (int n = 0; n < WIDE; n++) {
        divisors[n] = factorial * T(odd == 0 ? 1 : odd + 2 * n);
        int next = first + step * n + 1;
        factorial = factorial * T(step == 0 ? 1 : step == 1 ? next : next * (next + 1));
    }
    [ForceUnroll] for (int n = WIDE - 1; n >= 0; n--) {
        total = n >= (T.IS_WIDE ? WIDE : NARROW) - 1 ? T(1) / divisors[n] : total * x + T(1) / divisors[n];
    }
    return total;
}

int nearest<T : IReal>(T x) { return int(round(x.toFloat())); }

// e^r - 1 - r, for r up to ln(2) / 2.
T exponential_rest<T : IReal>(T r) { return r * r * series<T, 6, 12>(r, 2, 1); }

// e^x as (1 + excess) 2^exponent.
struct Exponential<T : IReal> {
    T excess;
    int exponent;

    // x is not NaN. Past these bounds every result has overflowed or vanished.
    __init(T x) {
        int bound = T.IS_WIDE ? 10 : 7;
        if (!is_below(x, bound)) x = with_sign_of(power_of_two<T>(bound), x);
        exponent = nearest(x * T.constant(LOG2_OF_E));
        T r = strict_subtract(strict_subtract(x, T(exponent) * T(LN2_HIGH)), T(exponent) * T.constant(LN2_LOW));
        excess = r + exponential_rest(r);
    }

    T fraction() { return strict_add(T(1), excess); }

    // 1 and e^x - 1, on the scale of the fraction.
    T one() { return power_of_two<T>(clamp(-exponent, NEGLIGIBLE, -NEGLIGIBLE)); }
    T less_one() { return strict_add(excess, strict_subtract(T(1), one())); }
}

// A positive, finite number as `fraction`, which is within a factor of root 2 of 1, times 2^exponent.
struct Centered<T : IReal> {
    T fraction;
    T exponent;

    __init(T x) {
        let parts = Parts<T>(x);
        bool is_high = parts.fraction() > T(1.41421356f);
        fraction = is_high ? T(0.5f) * parts.fraction() : parts.fraction();
        exponent = T(parts.exponent + int(is_high));
    }

    // With f = fraction - 1 and s = f / (2 + f), the logarithm is 2 atanh(s), and 2 s = f - s f.
    T log_of_fraction() {
        T f = strict_subtract(fraction, T(1)), s = near_quotient(f, fraction + T(1)), z = s * s;
        return strict_subtract(f, s * (f - T(2) * z * series<T, 4, 10>(z, 1, 0, 3)));
    }
}

// To the base in which 2 has the logarithm `high` + `low`, and e has `of_e`. `more` is added to the natural logarithm.
T logarithm<T : IReal>(T x, float high, T low, T of_e, T more = T(0)) {
    if (!is_positive_normal(x)) {
        if (is_zero(x)) return negated_if(infinity<T>(), true);
        if (has_sign(x) || !is_bounded(x)) return has_sign(x) ? not_a_number<T>() : x;
    }
    let centered = Centered<T>(x);
    T small = centered.log_of_fraction() * of_e + (centered.exponent * low + more);
    return strict_add(centered.exponent * T(high), small);
}

// A number with half as many digits again as T. The constructors cut the head to half of T's, so that the product
// of two heads is exact.
struct Split<T : IReal> {
    T head;
    T tail;

    static T head_of(T x) { return (bits(x) >> T.FRACTION / 2 + 1 << T.FRACTION / 2 + 1).real(); }

    // The sum of its arguments, of which `large` is 0 or has the most weight.
    __init(T large, T small) {
        head = head_of(large + small);
        tail = strict_add(strict_subtract(large, head), small);
    }

    __init(T large, T middle, T small) {
        head = head_of(large + middle + small);
        tail = strict_add(strict_add(strict_subtract(large, head), middle), small);
    }

    T value() { return strict_add(head, tail); }

    // Its head is not cut.
    Split<T> times(Split<T> other) {
        var product = this;
        product.head = head * other.head;
        product.tail = head * other.tail + tail * other.value();
        return product;
    }
}

// 2^exponent. The last addition makes nearly all of the error, so a result that T can hold is exact.
T binary_power<T : IReal>(Split<T> exponent) {
    int whole = nearest(exponent.value());
    let rest = Split<T>(strict_subtract(exponent.head, T(whole)), exponent.tail);
    let r = rest.times(Split<T>(T(LN2_HIGH), T.constant(LN2_LOW)));
    T large = strict_add(T(1), r.head), lost = strict_subtract(r.head, strict_subtract(large, T(1)));
    return scaled(strict_add(large, lost + r.tail + exponential_rest(r.value())), whole);
}

// A power magnifies the error of this. With s as in Centered, it is 2 s (3 + s^2 + 3 s^4 / 5 + ...) / (3 ln 2).
Split<T> binary_logarithm<T : IReal>(T x) {
    let centered = Centered<T>(x);
    let divisor = Split<T>(T(1), centered.fraction);
    T f = strict_subtract(centered.fraction, T(1)), inverse = near_quotient(T(1), divisor.value());
    var s = Split<T>(f * inverse, T(0));
    s.tail = strict_subtract(strict_subtract(f, s.head * divisor.head), s.head * divisor.tail) * inverse;
    let square = s.times(s);
    T z = square.value();
    let terms = Split<T>(T(3), square.head, square.tail + T(3) * z * z * series<T, 5, 11>(z, 1, 0, 5));
    let factor = Split<T>(T(0.9619140625f), T.constant(-1.173685740243950934e-4L));
    let product = s.times(terms);
    let own = Split<T>(product.head, product.tail).times(factor);
    return Split<T>(centered.exponent, own.head, own.tail);
}

// A finite magnitude as `quarters` of a turn, plus a `rest` of at most about pi / 4.
struct Angle<T : IReal> {
    uint quarters = 0;
    T rest = T(0);

    __init(T x) {
        if (is_below(x, 16)) {
            quarters = nearest(x * T(0.636619772f));
            T count = T(int(quarters));
            rest = strict_subtract(strict_subtract(x, count * T(HALF_PI_HIGH)), count * T(HALF_PI_SECOND));
            rest = strict_subtract(strict_subtract(rest, count * T(HALF_PI_THIRD)), count * T.constant(HALF_PI_LOW));
            if (magnitude_of(rest) >= count * T(0x1p-27f)) return;  // or else too many digits have cancelled
        }
        multiply_out(Parts<T>(x));
    }

    // Multiplies by those bits of 2 / pi that give neither whole turns nor negligible parts of one (Payne and Hanek's
    // way). The product comes a byte at a time, from the lowest, and its last byte is the whole part.
    [mutating]
    void multiply_out(Parts<T> parts) {
        uint start = uint(parts.exponent - T.FRACTION + 56), shift = start % 32;
        var carry = Bits<T>.of(0);
        T past = T(0), short_of = T(1);  // the fraction, and 1 less the fraction
        [loop] for (int at = T.IS_WIDE ? 5 : 2; at >= 0; at--) {
            uint word = TWO_OVER_PI[start / 32 + at] << shift | TWO_OVER_PI[start / 32 + at + 1] >> 1 >> 31 - shift;
            [ForceUnroll] for (uint place = 0; place < 32; place += 8) {
                T digit = T(int(carry.low & 0xff));
                past = strict_add(past, digit) * T(0x1p-8f);
                short_of = strict_add(short_of, T(255) - digit) * T(0x1p-8f);
                carry = (carry >> 8) + parts.digits * Bits<T>(word >> place & 0xff, 0);
            }
        }
        quarters = carry.low + uint(short_of < past);
        T fraction = short_of < past ? -short_of : past;
        rest = strict_add(fraction, fraction * T.constant(0.5707963267948966192L));
    }

    // Of the rest.
    T sine() { return rest - rest * (rest * rest) * series<T, 4, 8>(-rest * rest, 3, 2); }
    T cosine() { return T(1) - rest * rest * series<T, 5, 8>(-rest * rest, 2, 2); }

    // Of the whole angle, and some quarters more.
    T sine_after(uint more) {
        return negated_if(select((quarters + more & 1) != 0, cosine(), sine()), (quarters + more & 2) != 0);
    }
}

// The angle of a point from 0 to pi. x and y are magnitudes, of which the larger is from 1 / 2 to 2^61.
T angle_of<T : IReal>(T y, T x, bool is_leftward) {
    bool is_steep = y > x;
    T small = is_steep ? x : y, large = is_steep ? y : x;
    bool is_diagonal = small + small > large;
    T t = near_quotient(is_diagonal ? small - large : small, is_diagonal ? small + large : large);
    T own = t - t * (t * t) * series<T, 10, 24>(-t * t, 1, 0, 3), quarters = T(is_diagonal ? 0.5f : 0.0f);
    if (is_steep) quarters = T(1) - quarters;
    if (is_leftward) quarters = T(2) - quarters;
    T low = quarters * (T(HALF_PI_SECOND) + T(HALF_PI_THIRD) + T.constant(HALF_PI_LOW));
    return strict_add(quarters * T(HALF_PI_HIGH), is_steep != is_leftward ? low - own : low + own);
}

// The other side of a right triangle whose hypotenuse is 1.
T other_side<T : IReal>(T x) { return near_root(strict_multiply(strict_subtract(T(1), x), strict_add(T(1), x))); }

bool exceeds_one<T : IReal>(T x) { return is_less(bits(T(1)), bits(magnitude_of(x))); }

public namespace elementary {

public T exp<T : IReal>(T x) {
    if (!is_number(x)) return x;
    let e = Exponential<T>(x);
    return scaled(e.fraction(), e.exponent);
}

public T exp2<T : IReal>(T x) {
    if (!is_below(x, 12)) return !is_number(x) ? x : has_sign(x) ? T(0) : infinity<T>();
    int whole = nearest(x);
    T r = strict_subtract(x, T(whole)) * (T(LN2_HIGH) + T.constant(LN2_LOW));
    return scaled(strict_add(T(1), r + exponential_rest(r)), whole);
}

public T expm1<T : IReal>(T x) {
    if (!is_number(x) || is_below(x, NEGLIGIBLE)) return x;
    let e = Exponential<T>(x);
    return scaled(e.less_one(), max(e.exponent, NEGLIGIBLE));
}

public T sinh<T : IReal>(T x) {
    if (!is_number(x) || is_tiny(x)) return x;
    let e = Exponential<T>(magnitude_of(x));
    T twice = e.less_one() + e.one() * near_quotient(e.less_one(), e.fraction());
    return with_sign_of(scaled(twice, e.exponent - 1), x);
}

public T cosh<T : IReal>(T x) {
    if (!is_number(x)) return x;
    let e = Exponential<T>(magnitude_of(x));
    return scaled(e.fraction() + near_quotient(e.one() * e.one(), e.fraction()), e.exponent - 1);
}

public T tanh<T : IReal>(T x) {
    if (!is_number(x) || is_tiny(x)) return x;
    let e = Exponential<T>(T(2) * (is_below(x, 5) ? magnitude_of(x) : T(32)));
    bool is_large = e.exponent > 1;
    T ratio = near_quotient(is_large ? T(2) * e.one() : e.less_one(), e.less_one() + T(2) * e.one());
    return with_sign_of(is_large ? T(1) - ratio : ratio, x);
}

// 1 / (1 + e^-x).
public T sigmoid<T : IReal>(T x) {
    if (!is_number(x)) return x;
    let e = Exponential<T>(with_sign_of(x, T(-1)));
    T lesser = near_quotient(e.fraction(), T(1) + e.fraction() * power_of_two<T>(max(e.exponent, NEGLIGIBLE)));
    return has_sign(x) ? scaled(lesser, e.exponent) : T(1) - lesser * power_of_two<T>(max(e.exponent, NEGLIGIBLE));
}

public T log<T : IReal>(T x) { return logarithm(x, LN2_HIGH, T.constant(LN2_LOW), T(1)); }
public T log2<T : IReal>(T x) { return logarithm(x, 1, T(0), T.constant(LOG2_OF_E)); }

public T log10<T : IReal>(T x) {
    return logarithm(x, LOG10_OF_2_HIGH, T.constant(LOG10_OF_2_LOW), T.constant(0.4342944819032518277L));
}

public T log1p<T : IReal>(T x) {
    if (is_below(x, NEGLIGIBLE)) return x;
    T sum = x, lost = T(0);
    if (is_same(x, T(-1))) sum = T(0);
    else if (is_below(x, -NEGLIGIBLE)) {
        sum = strict_add(T(1), x);
        lost = near_quotient(strict_subtract(x, strict_subtract(sum, T(1))), sum);
    }
    return logarithm(sum, LN2_HIGH, T.constant(LN2_LOW), T(1), lost);
}

public T power<T : IReal>(T x, T y) {
    if (is_same(y, T(2)) && is_moderate(x)) return x * x;
    if (is_same(y, T(3)) && is_moderate(x)) return x * x * x;
    bool is_negative = false, is_extreme = false;
    if (!is_positive_normal(x) || !is_below(y, T.FRACTION + 12)) {
        if (is_zero(y) || is_same(x, T(1))) return T(1);
        if (!is_number(x) || !is_number(y)) return not_a_number<T>();
        is_extreme = is_zero(x) || !is_bounded(x);
        if (has_sign(x)) {
            int places = T.FRACTION - exponent_of(y);
            if (is_same(exact::trunc(y), y)) is_negative = places >= 0 && ((bits(y) >> places).low & 1) != 0;
            else if (!is_extreme) return not_a_number<T>();
        }
        if (is_same(x, T(-1))) return negated_if(T(1), is_negative);
        is_extreme = is_extreme || !is_below(y, T.FRACTION + 12);
    }
    if (!is_extreme) {
        let exponent = binary_logarithm(x).times(Split<T>(y, T(0)));
        if (is_below(exponent.head, 11)) return negated_if(binary_power(exponent), is_negative);
    }
    return negated_if(exceeds_one(x) != has_sign(y) ? infinity<T>() : T(0), is_negative);
}

public T hypot<T : IReal>(T x, T y) {
    if (!is_bounded(x) || !is_bounded(y)) return is_infinite(x) || is_infinite(y) ? infinity<T>() : not_a_number<T>();
    Parts<T> a = Parts<T>(x), b = Parts<T>(y);
    int exponent = max(a.exponent, b.exponent);
    T first = a.fraction() * power_of_two<T>(max(a.exponent - exponent, NEGLIGIBLE));
    T second = b.fraction() * power_of_two<T>(max(b.exponent - exponent, NEGLIGIBLE));
    return scaled(exact::sqrt(first * first + second * second), exponent);
}

public T sin<T : IReal>(T x) {
    if (!is_bounded(x)) return not_a_number<T>();
    return is_tiny(x) ? x : negated_if(Angle<T>(magnitude_of(x)).sine_after(0), has_sign(x));
}

public T cos<T : IReal>(T x) { return is_bounded(x) ? Angle<T>(magnitude_of(x)).sine_after(1) : not_a_number<T>(); }

public T tan<T : IReal>(T x) {
    if (!is_bounded(x)) return not_a_number<T>();
    if (is_tiny(x)) return x;
    let angle = Angle<T>(magnitude_of(x));
    return negated_if(near_quotient(angle.sine_after(0), angle.sine_after(1)), has_sign(x));
}

public T arcsin<T : IReal>(T x) {
    if (exceeds_one(x)) return not_a_number<T>();
    return is_tiny(x) ? x : with_sign_of(angle_of(magnitude_of(x), other_side(x), false), x);
}

public T arccos<T : IReal>(T x) {
    return exceeds_one(x) ? not_a_number<T>() : angle_of(other_side(x), magnitude_of(x), has_sign(x));
}

public T arctan<T : IReal>(T x) {
    if (!is_number(x) || is_tiny(x)) return x;
    T slope = is_below(x, -NEGLIGIBLE) ? magnitude_of(x) : power_of_two<T>(-NEGLIGIBLE);
    return with_sign_of(angle_of(slope, T(1), false), x);
}

public T arctan2<T : IReal>(T y, T x) {
    if (!is_number(x) || !is_number(y)) return not_a_number<T>();
    Parts<T> rise = Parts<T>(y), run = Parts<T>(x);
    int exponent = is_zero(y) ? -FAR : rise.exponent - run.exponent;
    T height = rise.fraction() * power_of_two<T>(clamp(exponent, NEGLIGIBLE, -NEGLIGIBLE));
    T angle = angle_of(height, run.fraction(), has_sign(x));
    return with_sign_of(exponent < NEGLIGIBLE && !has_sign(x) ? scaled(angle, exponent - NEGLIGIBLE) : angle, y);
}

public T erf<T : IReal>(T x) {
    T size = magnitude_of(x), slope = T.constant(TWO_OVER_ROOT_PI);
    if (is_below(x, NEGLIGIBLE)) {
        let parts = Parts<T>(x);
        size = scaled(parts.fraction() * slope, parts.exponent);
    } else if (is_below(x, 0)) {
        T rest = T.constant(TWO_OVER_ROOT_PI - 1) - slope * x * x * series<T, 9, 17>(-x * x, 1, 1, 3);
        size = strict_add(size, size * rest);
    } else if (top_of(size) < top_of(T(T.IS_WIDE ? 6 : 4))) {
        T t = strict_subtract(size, T(1)), total = T(0);
        if (T.IS_WIDE) [ForceUnroll] for (int n = 17; n >= 0; n--) total = total * t + T.constant(WIDE_ERF_TAIL[n]);
        else [ForceUnroll] for (int n = 6; n >= 0; n--) total = total * t + T(NARROW_ERF_TAIL[n]);
        let e = Exponential<T>(total);
        size = T(1) - e.fraction() * power_of_two<T>(e.exponent);
    } else if (is_number(x)) size = T(1);
    return with_sign_of(size, x);
}

}
