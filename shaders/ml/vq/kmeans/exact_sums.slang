// The sum and the weight of each cluster's rows, as integers wide enough for any floats. Adding is exact, so it needs
// no order, and a row that leaves a cluster leaves no trace.
//
// The buffer is [clusters, WORDS, columns], with the weight after a cluster's last value and the columns padded to a
// multiple of 8. Every word is signed, and counts 2^32 times the one before, so each sum has one set of words.
module exact_sums;

import "../nearest/double_float";
import storage;
import summation;

static const uint WORDS = 11;
// Puts all values from 2^-16 to 2^16 in the same two words, so that neighbouring threads share a cache line.
static const uint SHIFT = 17;

// What is still to be added at one word, and at the next.
public struct Addend {
    public uint place;
    public int low;
    public int high;
}

// Four sums, each `value * 2^(32 * word)` in units of the first word.
public struct Totals {
    public Pairs value;
    public int4 word;

    // The first, which must be positive, as a normal float.
    public float first() {
        float root = power_of_two(16 * word.x - int(149 + SHIFT) / 2);
        return max(strict_multiply(strict_multiply(value.high.x, root), root), 1e-37);
    }
}

// What the next word gets when a word grows by this much.
int carry_of(uint before, int added) {
    uint after = before + added;
    return asint((before ^ after) & (added ^ after)) < 0 ? sign(added) : 0;
}

public struct ExactSums {
    public RWByteAddressBuffer buffer;
    public uint code_dim;

    uint pitch() { return (code_dim + 8) / 8 * 8; }

    public Addend addend(uint cluster, uint column, float value) {
        uint bits = asuint(value), exponent = max((bits >> 23) & 0xff, 1), position = exponent - 1 + SHIFT;
        int magnitude = int((bits & 0x7fffffff) - ((exponent - 1) << 23));
        int significand = (bits >> 31) != 0 ? -magnitude : magnitude, low = significand << (position % 32);
        int high = ((significand >> 1) >> (31 - position % 32)) + int(low < 0);
        return Addend((cluster * WORDS + position / 32) * pitch() + column, low, high);
    }

    // Adds one word, and leaves the rest and the carry. It is apart from `finish`, so that several can be in flight.
    public void add_word(inout Addend addend) {
        uint before = 0, low = asuint(addend.low);
        if (low != 0) buffer.InterlockedAdd(4 * addend.place, low, before);
        addend = Addend(addend.place + pitch(), addend.high + carry_of(before, addend.low), 0);
    }

    public void finish(Addend addend) {
        while ((addend.low | addend.high) != 0) add_word(addend);
    }

    // Joins an addend to one that has taken in fewer than 128 so far, which is first finished if it is for another word.
    public void gather(inout Addend pending, Addend addend) {
        if ((addend.low | addend.high) == 0) return;
        if (addend.place != pending.place) {
            finish(pending);
            pending = Addend(addend.place, 0, 0);
        }
        pending.high += addend.high + carry_of(pending.low, addend.low);
        pending.low += addend.low;
    }

    // From `column`, a multiple of four.
    public Totals totals(uint cluster, uint column) {
        Totals totals = { Pairs(float4(0), float4(0)), int4(0) };
        uint used = 0;  // a bit for each word
        [ForceUnroll] for (uint word = 0; word < WORDS; word++) {
            bool4 is_used = load_i32x4(buffer, (cluster * WORDS + word) * pitch() + column) != 0;
            totals.word = select(is_used, int4(word), totals.word);
            used |= uint(any(is_used)) << word;
        }
        for (uint word = firstbitlow(used); word < WORDS && (used >> word) != 0; word++) {
            int4 words = load_i32x4(buffer, (cluster * WORDS + word) * pitch() + column);
            let own = Pairs.sum(float4(words & ~0xff), float4(words & 0xff));
            let next = totals.value.shifted(-32).plus(own);
            totals.value.high = select(int4(word) <= totals.word, next.high, totals.value.high);
            totals.value.low = select(int4(word) <= totals.word, next.low, totals.value.low);
        }
        return totals;
    }

    // In all four places.
    public Totals weight(uint cluster) {
        let four = totals(cluster, code_dim / 4 * 4);
        uint place = code_dim % 4;
        return Totals(Pairs(float4(four.value.high[place]), float4(four.value.low[place])), int4(four.word[place]));
    }

    // Four values of a cluster's mean, with zeros past its end. A device may be 2.5 units off in a division, so a step
    // of Newton's method follows, which makes the mean of equal rows that row.
    public float4 mean(uint cluster, uint column, Totals weight) {
        let sum = totals(cluster, column);
        float4 guess = sum.value.high / weight.value.high, mean;
        guess += sum.value.plus(weight.value.times(Pairs(flip_sign(guess), float4(0)))).high / weight.value.high;
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            float root = power_of_two(16 * (sum.word[part] - weight.word[part]));
            mean[part] = column + part < code_dim ? strict_multiply(strict_multiply(guess[part], root), root) : 0;
        }
        return mean;
    }
}
