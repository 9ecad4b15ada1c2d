module hashing;

// A permutation of the words, in which each bit of the result depends on every bit of the argument.
public uint scrambled(uint word) {
    word = (word ^ (word >> 16)) * 0x85ebca6bu;
    word = (word ^ (word >> 13)) * 0xc2b2ae35u;
    return word ^ (word >> 16);
}

// A standard exponential variate, from a random word.
public float exponential(uint word) {
    float share = min((float(word) + 0.5) / 4294967296.0, 0.9999999);
    // The smallest values win a draw, and there a device's logarithm has no precision.
    return share < 1.0 / 256 ? share * (1 + share / 2) : -log(1 - share);
}
