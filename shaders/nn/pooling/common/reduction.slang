// Reducing the taps of a window to a sum or a maximum.
// Maxima are found on integers, since devices may flush denormals and ignore NaN in float comparisons.
module reduction;

import elements;
import storage;

// MAX is about twice as fast as ARGMAX, but ranks +0 above -0 where PyTorch keeps the first.
// A kernel that uses it must settle a result of +0 if it may have met a -0.
public static const uint SUM = 0, MAX = 1, ARGMAX = 2;

public static const int NO_POSITION = -1;
public static const int NEGATIVE_ZERO = int(0x80000000);
static const int LOWEST = int(0x80000000), NAN_RANK = 0x7fffffff;
// Subtracting this puts -inf lowest, and wraps the negative NaNs round to the top.
static const int NEGATIVE_NANS = 0x7fffff;

int flip_negative(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

// An order in which both zeros are equal, and all NaNs are equal and highest.
int rank(float value) {
    int magnitude = asint(value) & 0x7fffffff;
    return is_nan(value) ? NAN_RANK : asint(value) < 0 ? -magnitude : magnitude;
}

// Some taps of a window, reduced. Every method takes the same `operation`.
public struct Partial {
    public int bits;  // SUM: the sum. MAX: the value, reordered. ARGMAX: its rank.
    public int position;  // ARGMAX only

    public static Partial empty(uint operation) { return { operation == SUM ? 0 : LOWEST, NO_POSITION }; }

    // One tap. Padding has the value 0 in a sum and -inf in a maximum, and is not `real`.
    public static Partial of(uint operation, float value, int position, bool real) {
        if (operation == SUM) return { asint(value), position };
        if (operation == MAX) return { flip_negative(asint(value)) - NEGATIVE_NANS, position };
        return { real ? rank(value) : LOWEST, position };
    }

    // Takes in taps that come later: the first of equal maxima wins, and the last NaN.
    [mutating]
    public void append(uint operation, Partial later) {
        if (operation == SUM) {
            bits = asint(asfloat(bits) + asfloat(later.bits));
        } else if (operation == MAX) {
            bits = max(bits, later.bits);
        } else {
            bool wins = bool(uint(later.bits > bits) | uint(later.bits == NAN_RANK));
            position = wins ? later.position : position;
            bits = max(bits, later.bits);
        }
    }

    // Takes in taps from anywhere in the window.
    [mutating]
    public void merge(uint operation, Partial other) {
        if (operation != ARGMAX) return append(operation, other);
        bool wins_tie = (other.position > position) == (bits == NAN_RANK);
        bool wins = bool(uint(other.bits > bits) | uint(other.bits == bits) & uint(wins_tie));
        position = wins ? other.position : position;
        bits = max(bits, other.bits);
    }

    // After ARGMAX: whether it is a zero or a NaN, whose bits only the tap at `position` still has.
    public bool is_ambiguous() { return any(bits == int2(0, NAN_RANK)); }

    // The sum or the maximum.
    public float value(uint operation) {
        if (operation == ARGMAX) return asfloat(abs(bits) | bits & NEGATIVE_ZERO);
        return asfloat(operation == SUM ? bits : flip_negative(bits + NEGATIVE_NANS));
    }
}

// The first zero of a window, with its sign. `size` and the `steps` between taps are down, then across.
public float first_zero(Elements source, uint corner, uint2 size, uint2 steps) {
    [loop] for (uint tap = 0; tap < size.x * size.y; tap++) {
        float value = source.load(corner + tap / size.y * steps.x + tap % size.y * steps.y);
        if (asuint(value) << 1 == 0) return value;
    }
    return 0;
}
