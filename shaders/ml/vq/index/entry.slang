// A row of an index and its distance from one query, in four words that sort nearest first, and then by id.
module entry;

import "../nearest/vectors";
import "../search/neighbour";

static const uint SIGN = 0x80000000;

public struct Entry {
    // xy: the distance, as a Neighbour has it. zw: the id's high word with its sign flipped, and its low word.
    public uint4 words;

    // What fills up a list.
    public static Entry none() { return Entry(uint4(~0u)); }

    public static Entry of(Neighbour neighbour, uint2 id) {
        return Entry(uint4(neighbour.words.xy, id.y ^ SIGN, id.x));
    }

    public bool is_found() { return Neighbour(words.xyz).is_found(); }
    public uint2 id() { return uint2(words.w, words.z ^ SIGN); }
    public float distance() { return Neighbour(words.xyz).distance(); }

    // As a search gives it.
    public float reported(uint metric) { return metric == METRIC_COSINE ? clamp(distance(), 0, 2) : distance(); }

    public bool is_before(Entry other) {
        uint4 theirs = other.words;
        if (words.x != theirs.x) return words.x < theirs.x;
        return words.y != theirs.y ? words.y < theirs.y : words.z != theirs.z ? words.z < theirs.z : words.w < theirs.w;
    }
}
