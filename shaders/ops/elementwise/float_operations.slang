// NumPy's arithmetic on floats.
module float_operations;

import operations;

public struct FloatOperations<T : __BuiltinFloatingPointType> : IOperations<T> {
    static T truth(bool value) { return value ? T(1) : T(0); }

    public static T apply(Operation operation, T a, T b, T c) {
        switch (operation) {
        case Operation.WHERE: return a != T(0) ? b : c;
        case Operation.CLIP: return min(max(a, b), c);
        case Operation.ARANGE: return b + a * c;
        case Operation.ADD: return a + b;
        case Operation.SUBTRACT: return a - b;
        case Operation.MULTIPLY: return a * b;
        case Operation.DIVIDE: return a / b;
        case Operation.MINIMUM: return min(a, b);
        case Operation.MAXIMUM: return max(a, b);
        case Operation.EQUAL: return truth(a == b);
        case Operation.NOT_EQUAL: return truth(a != b);
        case Operation.LESS: return truth(a < b);
        case Operation.LESS_EQUAL: return truth(a <= b);
        case Operation.GREATER: return truth(a > b);
        case Operation.GREATER_EQUAL: return truth(a >= b);
        case Operation.NEGATIVE: return -a;
        case Operation.ABS: return abs(a);
        default: return a;
        }
    }
}
