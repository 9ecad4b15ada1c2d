// The rows of an f32 matrix [rows, dim], four columns at a time.
module quads;

import storage;

public uint quads_in(uint dim) { return (dim + 3) / 4; }

// `aligned` says that dim is a multiple of four. Columns past the row's end read as zero.
public float4 load_quad(RWByteAddressBuffer matrix, uint row, uint quad, uint dim, bool aligned) {
    uint first = row * dim + quad * 4;
    if (aligned) return load_f32x4(matrix, first);
    float4 value = 0;
    [ForceUnroll] for (uint column = 0; column < 4; column++) {
        if (quad * 4 + column < dim) value[column] = load_f32(matrix, first + column);
    }
    return value;
}

public void store_quad(RWByteAddressBuffer matrix, uint row, uint quad, uint dim, bool aligned, float4 value) {
    uint first = row * dim + quad * 4;
    if (aligned) {
        store_f32x4(matrix, first, value);
        return;
    }
    [ForceUnroll] for (uint column = 0; column < 4; column++) {
        if (quad * 4 + column < dim) store_f32(matrix, first + column, value[column]);
    }
}
