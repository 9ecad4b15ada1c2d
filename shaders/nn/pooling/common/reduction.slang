// Reducing the taps of a window to a sum or a maximum.
// Maxima are found on integers, since devices may flush denormals and ignore NaN in float comparisons.
// Their values are `verbatim`, in the source's format.
module reduction;

import elements;
import storage;

// MAX is about twice as fast as ARGMAX, but ranks +0 above -0 where PyTorch keeps the first.
// A kernel that uses it must settle a result of +0 if it may have met a -0.
// FIRST_MAX is MAX with the position of the first greatest key. It must also settle a result that is not finite,
// since the last NaN wins, and since -inf ties with the padding.
public static const uint SUM = 0, MAX = 1, ARGMAX = 2, FIRST_MAX = 3;

// Whether keys and positions both have 16 bits. FIRST_MAX then keeps them in one word, and is as fast as MAX.
[SpecializationConstant] public const bool packs_positions = false;

public static const int NO_POSITION = -1;
public static const int NEGATIVE_ZERO = int(0x80000000);
static const int LOWEST = int(0x80000000), NAN_RANK = 0x7fffffff;

uint value_mask() { return source_format == WORD ? 0xffffffff : 0xffff0000; }
public uint infinity_bits() { return source_format == HALF ? 0x7c000000 : 0x7f800000; }

// MAX compares unsigned keys. Flipping the negative values puts them in order, and subtracting the flipped -inf
// then makes that 0, and wraps the negative NaNs round to the top. What lies below a 16-bit key does not matter.
int flip_negative(int bits) { return bits ^ ((bits >> 31) & 0x7fffffff); }
uint flipped_lowest() { return ~infinity_bits() & value_mask(); }

// The same for both halves of a word, in two steps.
public uint flip_pair(uint word) { return word ^ (((word >> 15) & 0x10001) * 0x7fff); }
public int2 keys_of_pair(uint flipped) { return int2(uint2(flipped * 0x10000, flipped) - flipped_lowest()); }

// An order in which both zeros are equal, and all NaNs are equal and highest.
int rank(float value) {
    int magnitude = asint(value) & 0x7fffffff;
    return magnitude > infinity_bits() ? NAN_RANK : asint(value) < 0 ? -magnitude : magnitude;
}

public bool has_keys(uint operation) { return operation == MAX || operation == FIRST_MAX; }

// The `bits` of the taps in one access.
public int4 tap_bits(uint operation, Elements source, uint4 words, uint element, uint width) {
    if (has_keys(operation) && source.format != WORD && width > 1)
        return int4(keys_of_pair(flip_pair(words.x)), keys_of_pair(flip_pair(words.y)));
    float4 values = source.decode(words, element, width);
    int4 bits;
    [ForceUnroll] for (uint part = 0; part < 4; part++)
        bits[part] = Partial.of(has_keys(operation) ? MAX : operation, values[part], 0, true).bits;
    return bits;
}

// Numbers for the taps in one access, whose least `shows_negative_zero` if any tap is one.
public int4 zero_probes(Elements source, uint4 words, uint element, uint width) {
    int4 bits = asint(source.decode(words, element, width));
    if (source.format != WORD && width > 1) bits.yw = words.xy;
    return bits;
}

public bool shows_negative_zero(int least) { return (least & value_mask()) == NEGATIVE_ZERO; }

// Some taps of a window, reduced. Every method takes the same `operation`.
public struct Partial {
    public int bits;  // SUM: the sum. MAX and FIRST_MAX: the key. ARGMAX: its rank.
    public int position;  // ARGMAX, and FIRST_MAX unless it `packs_positions`

    public static Partial empty(uint operation) { return { operation == ARGMAX ? LOWEST : 0, NO_POSITION }; }

    // One tap. Padding has the value 0 in a sum and -inf in a maximum, and is not `real`.
    public static Partial of(uint operation, float value, int position, bool real) {
        if (operation == SUM) return { asint(value), position };
        if (operation == MAX) return { int(flip_negative(asint(value)) - flipped_lowest()), position };
        return { real ? rank(value) : LOWEST, position };
    }

    // The same, from `tap_bits`.
    public static Partial of_bits(uint operation, int bits, int position, bool real) {
        if (operation == FIRST_MAX)
            return { int(bits & value_mask() | (packs_positions ? ~position & 0xffff : 0)), position };
        return { operation != ARGMAX || real ? bits : LOWEST, position };
    }

    // Takes in taps that come later: the first of equal maxima wins, and the last NaN.
    [mutating]
    public void append(uint operation, Partial later) {
        if (operation == SUM) {
            bits = asint(asfloat(bits) + asfloat(later.bits));
        } else if (has_keys(operation)) {
            position = uint(later.bits) > uint(bits) ? later.position : position;
            bits = max(uint(bits), uint(later.bits));
        } else {
            bool wins = bool(uint(later.bits > bits) | uint(later.bits == NAN_RANK));
            position = wins ? later.position : position;
            bits = max(bits, later.bits);
        }
    }

    public Partial followed_by(uint operation, Partial later) {
        Partial both = this;
        both.append(operation, later);
        return both;
    }

    // Takes in taps from anywhere in the window.
    [mutating]
    public void merge(uint operation, Partial other) {
        if (operation == FIRST_MAX && other.bits == bits) position = min(position, other.position);
        if (operation != ARGMAX) return append(operation, other);
        bool wins_tie = (other.position > position) == (bits == NAN_RANK);
        bool wins = bool(uint(other.bits > bits) | uint(other.bits == bits) & uint(wins_tie));
        position = wins ? other.position : position;
        bits = max(bits, other.bits);
    }

    // The same taps, were they further on by `positions`.
    public Partial moved(uint operation, uint positions) {
        return { bits - int(operation == FIRST_MAX && packs_positions ? positions : 0), position + int(positions) };
    }

    // After FIRST_MAX: the maximum's position.
    public int winner() { return packs_positions ? ~bits & 0xffff : position; }

    // After ARGMAX: whether it is a zero or a NaN, whose bits only the tap at `position` still has.
    public bool is_ambiguous() { return any(bits == int2(0, NAN_RANK)); }

    // The sum or the maximum.
    public float value(uint operation) {
        if (operation == ARGMAX) return asfloat(abs(bits) | bits & NEGATIVE_ZERO);
        return asfloat(operation == SUM ? bits : flip_negative(bits + flipped_lowest()) & int(value_mask()));
    }
}

// For a tap of a window whose maximum is +0. LLVM turns a test of all bits but the sign into a float comparison,
// which takes a denormal for a zero.
public bool ties_with_zero(float tap) { return asuint(tap) <= uint(NEGATIVE_ZERO); }

public bool is_finite_tap(float tap) { return (asuint(tap) & 0x7fffffff) < infinity_bits(); }

// Whether a result of MAX or FIRST_MAX may be wrong until it is settled.
public bool is_unsettled(uint operation, float maximum) {
    return any(bool2(asuint(maximum) == 0, operation == FIRST_MAX && !is_finite_tap(maximum)));
}

// The taps of a window that fall on the input.
public struct Box {
    public uint origin;  // the element at position 0
    public uint inner;  // elements from one position to the next
    public uint corner;  // a position
    public uint3 size;  // across, down and in depth
    public uint2 pitches;  // positions to the next row, and to the next slice

    // Gives an unsettled maximum the bits of the tap that wins, and returns that tap's position.
    public uint settle(Elements source, inout float maximum) {
        bool is_nan = rank(maximum) == NAN_RANK, is_zero = asuint(maximum) == 0;
        uint taps = size.x * size.y * size.z, position = corner;
        [loop] for (uint step = 0; step < taps; step++) {
            uint tap = is_nan ? taps - 1 - step : step, line = tap / size.x;
            position = corner + tap % size.x + line % size.y * pitches.x + line / size.y * pitches.y;
            float value = source.load(origin + position * inner);
            if (is_nan ? rank(value) == NAN_RANK : is_zero ? ties_with_zero(value) : asuint(value) == asuint(maximum)) {
                maximum = value;
                break;
            }
        }
        return position;
    }
}
