// What the elementwise kernel computes. `hostrt/ops/mapping.py` names the same operations in the same order.
module operations;

import numbers;

public enum Operation : uint {
    COPY, ARANGE, WHERE, CLIP,
    ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, REMAINDER, FMOD, POWER, MINIMUM, MAXIMUM,
    EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL,
    NEGATIVE, ABS, SIGN, SQUARE, FLOOR, CEIL, TRUNC, RINT, ISNAN, ISINF, ISFINITE, SIGNBIT,
    BITWISE_AND, BITWISE_OR, BITWISE_XOR, INVERT, LEFT_SHIFT, RIGHT_SHIFT,
    DIVIDE, RECIPROCAL, COPYSIGN, SQRT, HYPOT, EXP, EXP2, EXPM1, LOG, LOG2, LOG10, LOG1P,
    SIN, COS, TAN, SINH, COSH, TANH, ARCSIN, ARCCOS, ARCTAN, ARCTAN2, ERF, SIGMOID,
}

// A comparison gives 0 or 1.
public interface IOperations<T> {
    static T apply(Operation operation, T a, T b, T c);
}
