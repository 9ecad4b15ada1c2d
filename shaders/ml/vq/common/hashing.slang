module hashing;

// A permutation of the words, in which each bit of the result depends on every bit of the argument.
public uint scrambled(uint word) {
    word = (word ^ (word >> 16)) * 0x85ebca6bu;
    word = (word ^ (word >> 13)) * 0xc2b2ae35u;
    return word ^ (word >> 16);
}
