// NumPy's arithmetic on integers. It wraps, division rounds down, and a division by zero gives zero.
module integer_operations;

import operations;

// Vulkan leaves a remainder of negative numbers undefined, so `Unsigned` is the type of the magnitudes.
public struct IntegerOperations<T : __BuiltinIntegerType, Unsigned : __BuiltinIntegerType> : IOperations<T> {
    static T truth(bool value) { return value ? T(1) : T(0); }

    static Unsigned magnitude(T value) { return bit_cast<Unsigned>(value < T(0) ? T(0) - value : value); }

    static T floor_divide(T a, T b) {
        if (b == T(0)) return T(0);
        T quotient = bit_cast<T>(magnitude(a) / magnitude(b));
        if ((a < T(0)) == (b < T(0))) return quotient;
        return T(0) - quotient - truth(magnitude(a) % magnitude(b) != Unsigned(0));
    }

    static T fmod(T a, T b) {
        if (b == T(0)) return T(0);
        T rest = bit_cast<T>(magnitude(a) % magnitude(b));
        return a < T(0) ? T(0) - rest : rest;
    }

    // A negative exponent gives the power without its fraction.
    static T power(T base, T exponent) {
        if (exponent < T(0) && magnitude(base) != Unsigned(1)) return T(0);
        T product = T(1);
        for (Unsigned left = magnitude(exponent); left != Unsigned(0); left = left >> 1) {
            if ((left & Unsigned(1)) != Unsigned(0)) product = product * base;
            base = base * base;
        }
        return product;
    }

    static bool is_shift(T count) { return bit_cast<Unsigned>(count) < Unsigned(8 * sizeof(T)); }

    public static T apply(Operation operation, T a, T b, T c) {
        switch (operation) {
        case Operation.WHERE: return a != T(0) ? b : c;
        case Operation.CLIP: return min(max(a, b), c);
        case Operation.ARANGE: return b + a * c;
        case Operation.ADD: return a + b;
        case Operation.SUBTRACT: return a - b;
        case Operation.MULTIPLY: return a * b;
        case Operation.FLOOR_DIVIDE: return floor_divide(a, b);
        case Operation.REMAINDER: return b == T(0) ? T(0) : a - floor_divide(a, b) * b;
        case Operation.FMOD: return fmod(a, b);
        case Operation.POWER: return power(a, b);
        case Operation.MINIMUM: return min(a, b);
        case Operation.MAXIMUM: return max(a, b);
        case Operation.EQUAL: return truth(a == b);
        case Operation.NOT_EQUAL: return truth(a != b);
        case Operation.LESS: return truth(a < b);
        case Operation.LESS_EQUAL: return truth(a <= b);
        case Operation.GREATER: return truth(a > b);
        case Operation.GREATER_EQUAL: return truth(a >= b);
        case Operation.NEGATIVE: return T(0) - a;
        case Operation.ABS: return bit_cast<T>(magnitude(a));
        case Operation.SIGN: return truth(a > T(0)) - truth(a < T(0));
        case Operation.SQUARE: return a * a;
        case Operation.ISNAN: case Operation.ISINF: return T(0);
        case Operation.ISFINITE: return T(1);
        case Operation.SIGNBIT: return truth(a < T(0));
        case Operation.BITWISE_AND: return a & b;
        case Operation.BITWISE_OR: return a | b;
        case Operation.BITWISE_XOR: return a ^ b;
        case Operation.INVERT: return ~a;
        case Operation.LEFT_SHIFT: return is_shift(b) ? a << b.toInt() : T(0);
        case Operation.RIGHT_SHIFT: return is_shift(b) ? a >> b.toInt() : T(0) - truth(a < T(0));
        default: return a;
        }
    }
}
