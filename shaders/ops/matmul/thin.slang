// The matrix product where memory is the limit: few rows or few columns, or batches of tiny matrices. A team of `lanes`
// threads takes a piece of `own_rows` x 4 straight from the buffers. Each thread takes four steps at a time.
#include "operands.slangh"

[SpecializationConstant] const uint own_rows = 1;  // or 4
[SpecializationConstant] const uint threads = 256;
// Whether a team's threads are neighbours, which suits a matrix that runs along the steps.
[SpecializationConstant] const bool lanes_adjoin = false;

struct Team<T : ITerm> {
    static groupshared vector<T, 4> passed[threads];

    // Its first lane gets the sums of all, whose threads are `pitch` apart.
    static vector<T, 4> total(vector<T, 4> sums, uint thread, uint lane, uint pitch) {
        for (uint kept = push.lanes / 2; kept > 0; kept /= 2) {
            if (lane >= kept && lane < 2 * kept) passed[thread] = sums;
            GroupMemoryBarrierWithGroupSync();
            if (lane < kept) {
                let others = passed[thread + kept * pitch];
                [ForceUnroll] for (uint j = 0; j < 4; j++) sums[j] = sums[j] + others[j];
            }
        }
        return sums;
    }
}

// Four steps of four lines, or of one that runs along them.
struct Block<T : ITerm> {
    vector<T, 4> runs[4];
    bool are_lines;

    [mutating]
    void load<F : IFactor<T>>(F factor, uint line, uint step, uint lines) {
        are_lines = factor.runs_along_steps();
        [unroll] for (uint next = 0; next < 4; next++)
            if (next < lines) runs[next] = factor.four(line + (are_lines ? next : 0), step + (are_lines ? 0 : next));
    }

    T at(uint line, uint step) { return are_lines ? runs[line][step] : runs[step][line]; }
}

void multiply<T : ITerm>(uint group, uint thread) {
    if (group >= push.groups) return;
    uint lanes = push.lanes, teams = threads / lanes;
    uint team = lanes_adjoin ? thread / lanes : thread % teams, lane = lanes_adjoin ? thread % lanes : thread / teams;
    let piece = Piece((push.first_group + group) * teams + team, uint2(own_rows, 4), lanes_adjoin ? 4 : 1);
    vector<T, 4> sums[4];
    [ForceUnroll] for (uint i = 0; i < 4; i++) sums[i] = vector<T, 4>(T(0));
    for (uint first = 4 * lane; first < piece.lefts.steps; first += 4 * lanes) {
        Block<T> lefts, rights;
        lefts.load(Factor<T, true>(piece.lefts), piece.corner.x, first, own_rows);
        rights.load(Factor<T, false>(piece.rights), piece.corner.y, first, 4);
        [ForceUnroll] for (uint i = 0; i < 4; i++) {
            if (i >= own_rows) continue;
            [ForceUnroll] for (uint j = 0; j < 4; j++)
                [ForceUnroll] for (uint step = 0; step < 4; step++)
                    sums[i][j] = sums[i][j] + lefts.at(i, step) * rights.at(j, step);
        }
    }
    [unroll] for (uint i = 0; i < own_rows; i++) {
        if (i > 0) GroupMemoryBarrierWithGroupSync();
        let total = Team<T>.total(sums[i], thread, lane, lanes_adjoin ? 1 : teams);
        if (lane == 0 && piece.exists) piece.store(piece.corner.x + i, piece.corner.y, encoded(total));
    }
}

#define ENTRY(name, T) \
    [kernel_name("array_matmul")] [variant("thin")] [dtype(#name)] [domain("ops")] [status("internal")] \
    [grid("fold(groups * threads)")] \
    [work("groups * threads / lanes * (part_steps + own_rows) * 4 * (right_format % 16)")] \
    [shader("compute")] [numthreads(threads, 1, 1)] \
    void thin_##name(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { \
        multiply<T>(folded_group(group, threads), thread); \
    }

ENTRY(f32, float)
ENTRY(f64, double)
ENTRY(i32, uint)
ENTRY(i64, uint64_t)
