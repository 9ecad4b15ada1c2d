// Deciding between codes by their distances from a row, taken directly from the caller's values:
// in f32 where that leaves no doubt, and in double floats otherwise.
module distance;

import vectors;
import double_float;
import storage;
import summation;
import team;

// 32 roundings, or twice that for a team. An estimate makes at most 10 for l2 and dot, and 28 for cosine. A team's
// tree adds at most 7 and 14. On a device that does not round to nearest, each counts twice, so cosine gets twice this.
static const float ESTIMATE_ERROR = 1.0 / 524288;
static const float UNDERFLOW_ERROR = 1e-30;
// The error of an estimate that says nothing, as its vectors are huge, tiny or not finite.
static const float UNKNOWN = 1e38;

// A code, and what is known of its distance from one row.
public struct Candidate {
    public uint code;
    public float estimate;
    public float error;
    public bool is_resolved;  // whether `distance` has been computed
    public DoubleFloat distance;

    public static Candidate of(uint code, float estimate, float error) {
        return Candidate(code, estimate, error, false, DoubleFloat.zero());
    }

    public static Candidate none() { return of(NO_CODE, 0, UNKNOWN); }
}

public struct DistanceComparer<Team : ITeam, Codes : IVectors = Vectors> {
    public Vectors rows;
    public Codes codes;
    public uint metric;

    public Candidate estimate(uint row, uint code) {
        static const uint LOADS = Team.LOADS;
        static const float ERROR = (Team.IS_ALONE ? 1 : 2) * ESTIMATE_ERROR;
        CompensatedSum total = {}, row_square = {}, code_square = {};
        for (uint first = 0; first < rows.code_dim; first += 4 * LOADS * Team.size()) {
            float4 terms = 0, row_terms = 0, code_terms = 0;
            [ForceUnroll] for (uint load = 0; load < LOADS; load++) {
                uint offset = first + 4 * (load * Team.size() + Team.lane());
                float4 x = rows.load(row, offset), c = codes.load(code, offset);
                terms += metric == METRIC_L2 ? (x - c) * (x - c) : x * c;
                row_terms += x * x;
                code_terms += c * c;
            }
            total.add(sum_of(terms));
            row_square.add(sum_of(row_terms));
            code_square.add(sum_of(code_terms));
        }
        float4 sums = team_sum<Team>(float4(total.total(), row_square.total(), code_square.total(), 0));
        float sum = sums.x;
        if (metric == METRIC_L2) {
            if (!is_finite(sum) || sum > 1e36) return Candidate.of(code, 0, UNKNOWN);
            return Candidate.of(code, sum, ERROR * sum + UNDERFLOW_ERROR);
        }
        if (!is_safe_square(sums.y) || !is_safe_square(sums.z)) return Candidate.of(code, 0, UNKNOWN);
        float inverse_norms = strict_multiply(rsqrt(sums.y), rsqrt(sums.z));
        if (metric == METRIC_DOT) return Candidate.of(code, -sum, ERROR / inverse_norms);
        return Candidate.of(code, 1 - sum * inverse_norms, 2 * ERROR);
    }

    // The sum of the team's parts. `largest` becomes the largest of theirs.
    static DoubleFloat whole(DoubleFloat part, inout uint largest) {
        if (Team.IS_ALONE) return part;
        // The last round takes lane 0's, so that all have the same bits.
        for (uint reach = 1; reach <= Team.size(); reach *= 2) {
            uint4 own = uint4(asuint(part.high), asuint(part.low), asuint(part.exponent), largest);
            uint4 words = Team.words_of(reach < Team.size() ? Team.lane() ^ reach : 0, own);
            let other = DoubleFloat(asfloat(words.x), asfloat(words.y), asint(words.z));
            part = reach < Team.size() ? part.plus(other) : other;
            largest = max(largest, words.w);
        }
        return part;
    }

    // Computes the distance in double floats. If the row or the code is not finite, the code becomes NO_CODE.
    public void resolve(uint row, inout Candidate candidate) {
        Pairs total = {}, row_square = {}, code_square = {};
        Range row_range = {}, code_range = {};
        uint largest = 0;
        for (uint first = 0; first < rows.code_dim; first += 4 * Team.size()) {
            uint offset = first + 4 * Team.lane();
            float4 x = rows.load(row, offset), c = codes.load(candidate.code, offset);
            largest = max(largest, max(largest_bits(x), largest_bits(c)));
            if (metric == METRIC_L2) {
                // Equal values are left out, so that huge ones cannot hide a tiny difference elsewhere.
                bool4 differs = asuint(x) != asuint(c);
                x = asfloat(select(differs, asuint(x), uint4(0)));
                c = asfloat(select(differs, asuint(c), uint4(0)));
                int shift = row_range.widen(max(largest_bits(x), largest_bits(c)));
                Pairs difference = Pairs.sum(row_range.scale(x), flip_sign(row_range.scale(c)));
                total = total.shifted(2 * shift).plus(difference.times(difference));
            } else {
                int row_shift = row_range.widen(largest_bits(x)), code_shift = code_range.widen(largest_bits(c));
                x = row_range.scale(x);
                c = code_range.scale(c);
                total = total.shifted(row_shift + code_shift).plus(Pairs.product(x, flip_sign(c)));
                row_square = row_square.shifted(2 * row_shift).plus(Pairs.product(x, x));
                code_square = code_square.shifted(2 * code_shift).plus(Pairs.product(c, c));
            }
        }
        int exponent = row_range.exponent + (metric == METRIC_L2 ? row_range : code_range).exponent;
        DoubleFloat distance = whole(total.total(exponent), largest);
        if (metric == METRIC_COSINE && distance.high != 0) {
            DoubleFloat squares = whole(row_square.total(2 * row_range.exponent), largest)
                                      .times(whole(code_square.total(2 * code_range.exponent), largest));
            distance = distance.times(squares.inverse_root());
        }
        candidate.distance =
            metric == METRIC_COSINE ? distance.coarsened().plus(DoubleFloat.one()) : distance.coarsened();
        candidate.is_resolved = true;
        if (!is_finite(asfloat(largest))) candidate.code = NO_CODE;
    }

    // Leaves the nearer of the two in `best`, or the lower code if they tie.
    public void offer(uint row, inout Candidate best, Candidate challenger) {
        bool is_first = best.code == NO_CODE;
        float advantage = best.estimate - challenger.estimate, doubt = best.error + challenger.error;
        if (challenger.code == NO_CODE || (!is_first && advantage < -doubt)) return;
        if (is_first ? challenger.error < UNKNOWN : advantage > doubt) {
            best = challenger;
            return;
        }
        // A loop, so that the driver compiles one copy of `resolve`.
        while (!challenger.is_resolved) {
            bool is_bests_turn = !is_first && !best.is_resolved;
            Candidate candidate = is_bests_turn ? best : challenger;
            resolve(row, candidate);
            if (is_bests_turn) best = candidate;
            else challenger = candidate;
        }
        if (challenger.code == NO_CODE) return;
        if (is_first || challenger.distance.is_below(best.distance) ||
            (challenger.code < best.code && !best.distance.is_below(challenger.distance)))
            best = challenger;
    }
}
