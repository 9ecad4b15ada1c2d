// The moving-average step of one code, given the count and sum of its rows in a batch.
module ema;

import "../common/quads";
import storage;
import workgroup;
import "../common/group_size";

public static const uint NO_ROW = 0xffffffff;

// The row that a dead code restarts from.
public uint revival_row(uint code, uint seed, uint rows) {
    uint hash = (code + 1) * 2654435761u ^ seed * 2246822519u ^ seed >> 15;
    hash = (hash ^ hash >> 13) * 3266489917u;
    return (hash ^ hash >> 16) % rows;
}

public struct EmaUpdate {
    public RWByteAddressBuffer latent;
    public RWByteAddressBuffer sums;  // may be embed_sum_output
    public RWByteAddressBuffer embed_sum_input;
    public RWByteAddressBuffer cluster_size_input;
    public RWByteAddressBuffer embed_sum_output;
    public RWByteAddressBuffer cluster_size_output;
    public RWByteAddressBuffer codebook_output;
    public uint code_dim;
    public uint num_codes;
    public float decay;
    public float epsilon;
    public float dead_threshold;
    public bool normalize;

    float4 load(RWByteAddressBuffer matrix, uint row, uint quad) {
        return load_quad(matrix, row, quad, code_dim, code_dim % 4 == 0);
    }

    void store(RWByteAddressBuffer matrix, uint row, uint quad, float4 value) {
        store_quad(matrix, row, quad, code_dim, code_dim % 4 == 0, value);
    }

    float4 blended_sum(uint code, uint quad) {
        return decay * load(embed_sum_input, code, quad) + (1 - decay) * load(sums, code, quad);
    }

    // `lanes` neighbouring threads share a code. The whole workgroup must call this, with any
    // idle threads on codes past the last. A dead code restarts from `spare_row` of `latent`.
    public void apply(uint code, float count, uint spare_row, uint thread, uint lanes) {
        uint quads = 0;
        float size = 0;
        if (code < num_codes) {
            quads = quads_in(code_dim);
            size = decay * load_f32(cluster_size_input, code) + (1 - decay) * count;
        }
        float divisor = max(size, epsilon), scale = 1;
        if (normalize) {
            float4 squares = 0;
            for (uint quad = thread % lanes; quad < quads; quad += lanes) {
                float4 mean = blended_sum(code, quad) / divisor;
                squares += mean * mean;
            }
            float4 totals = sum_over_lanes<GROUP_SIZE>(squares, thread, lanes);
            float root_mean_square = sqrt(dot(totals, float4(1)) / code_dim);
            if (root_mean_square > epsilon) scale = root_mean_square;
        }
        bool is_dead = size < dead_threshold && spare_row != NO_ROW;
        // A row with NaN or inf would spoil the code for good.
        for (uint quad = 0; is_dead && quad < quads; quad++) {
            is_dead = all((asuint(load(latent, spare_row, quad)) & 0x7f800000) != 0x7f800000);
        }
        for (uint quad = thread % lanes; quad < quads; quad += lanes) {
            float4 sum, value;
            if (is_dead) {
                value = sum = load(latent, spare_row, quad);
            } else {
                sum = blended_sum(code, quad);
                value = sum / divisor / scale;
            }
            store(embed_sum_output, code, quad, sum);
            store(codebook_output, code, quad, value);
            if (quad == 0) store_f32(cluster_size_output, code, is_dead ? 1 : size);
        }
    }
}
