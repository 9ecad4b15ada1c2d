// NumPy's arithmetic on floats.
module float_operations;

import elementary;
import operations;
import summation;

using namespace float_bits;

public struct FloatOperations<T : IReal> : IOperations<T> {
    static T truth(bool value) { return value ? T(1) : T(0); }

    public static T apply(Operation operation, T a, T b, T c) {
        switch (operation) {
        case Operation.WHERE: return is_zero(a) ? c : b;
        case Operation.CLIP: return exact::minimum(exact::maximum(a, b), c);
        case Operation.ARANGE: return strict_add(b, strict_multiply(a, c));
        case Operation.ADD: return a + b;
        case Operation.SUBTRACT: return a - b;
        case Operation.MULTIPLY: return a * b;
        case Operation.FLOOR_DIVIDE: return exact::floor_divide(a, b);
        case Operation.REMAINDER: return exact::remainder(a, b);
        case Operation.FMOD: return exact::fmod(a, b);
        case Operation.POWER: return elementary::power(a, b);
        case Operation.MINIMUM: return exact::minimum(a, b);
        case Operation.MAXIMUM: return exact::maximum(a, b);
        case Operation.EQUAL: return truth(exact::equal(a, b));
        case Operation.NOT_EQUAL: return truth(!exact::equal(a, b));
        case Operation.LESS: return truth(exact::less(a, b));
        case Operation.LESS_EQUAL: return truth(exact::less_equal(a, b));
        case Operation.GREATER: return truth(exact::less(b, a));
        case Operation.GREATER_EQUAL: return truth(exact::less_equal(b, a));
        case Operation.NEGATIVE: return negated_if(a, true);
        case Operation.ABS: return magnitude_of(a);
        case Operation.SIGN: return exact::sign(a);
        case Operation.SQUARE: return a * a;
        case Operation.FLOOR: return exact::floor(a);
        case Operation.CEIL: return exact::ceil(a);
        case Operation.TRUNC: return exact::trunc(a);
        case Operation.RINT: return exact::rint(a);
        case Operation.ISNAN: return truth(!is_number(a));
        case Operation.ISINF: return truth(is_infinite(a));
        case Operation.ISFINITE: return truth(is_bounded(a));
        case Operation.SIGNBIT: return truth(has_sign(a));
        case Operation.DIVIDE: return exact::divide(a, b);
        case Operation.RECIPROCAL: return exact::divide(T(1), a);
        case Operation.COPYSIGN: return with_sign_of(a, b);
        case Operation.SQRT: return exact::sqrt(a);
        case Operation.HYPOT: return elementary::hypot(a, b);
        case Operation.EXP: return elementary::exp(a);
        case Operation.EXP2: return elementary::exp2(a);
        case Operation.EXPM1: return elementary::expm1(a);
        case Operation.LOG: return elementary::log(a);
        case Operation.LOG2: return elementary::log2(a);
        case Operation.LOG10: return elementary::log10(a);
        case Operation.LOG1P: return elementary::log1p(a);
        case Operation.SIN: return elementary::sin(a);
        case Operation.COS: return elementary::cos(a);
        case Operation.TAN: return elementary::tan(a);
        case Operation.SINH: return elementary::sinh(a);
        case Operation.COSH: return elementary::cosh(a);
        case Operation.TANH: return elementary::tanh(a);
        case Operation.ARCSIN: return elementary::arcsin(a);
        case Operation.ARCCOS: return elementary::arccos(a);
        case Operation.ARCTAN: return elementary::arctan(a);
        case Operation.ARCTAN2: return elementary::arctan2(a, b);
        case Operation.ERF: return elementary::erf(a);
        case Operation.SIGMOID: return elementary::sigmoid(a);
        default: return a;
        }
    }
}
