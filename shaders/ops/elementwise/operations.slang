// What the elementwise kernel computes. `hostrt/ops/elementwise.py` names the same operations in the same order.
module operations;

import numbers;

public enum Operation : uint {
    COPY, ARANGE, WHERE, CLIP,
    ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, REMAINDER, POWER, MINIMUM, MAXIMUM,
    EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL,
    NEGATIVE, ABS, SIGN, SQUARE, FLOOR, CEIL, TRUNC, RINT, ISNAN, ISINF, ISFINITE,
    BITWISE_AND, BITWISE_OR, BITWISE_XOR, INVERT, LEFT_SHIFT, RIGHT_SHIFT,
    DIVIDE,
}

// A comparison gives 0 or 1.
public interface IOperations<T> {
    static T apply(Operation operation, T a, T b, T c);
}
