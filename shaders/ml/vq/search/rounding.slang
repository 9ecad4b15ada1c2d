// What vq_search_round_queries leaves for a cooperative sweep, and what rounding to f16 does to a product.
module rounding;

import keys;
import storage;

// The length of a scaled query, and about that of a typical scaled row.
public static const float SCALED_LENGTH = 256;
// Of a scaled row that f16 surely holds.
public static const float LARGEST_SQUARE = 4e9;
// Rounded queries are stored in squares of this many queries and values.
public static const uint PANEL = 16;

public uint rounded_at(uint query, uint offset, uint padded_dim) {
    return (query / PANEL * padded_dim + offset / PANEL * PANEL + query % PANEL) * PANEL + offset % PANEL;
}

// Of the product of a unit query and a row of this length. A query is rounded to nearest, and a row as the driver
// likes. Either may lose its values below f16's normal range.
public float product_error(float length, float scale, uint padded_dim) {
    float flushed = sqrt(float(padded_dim)) / 16384;
    return 1.01 * ((3.0 / 2048 + flushed / SCALED_LENGTH + sum_error(padded_dim)) * length + flushed / scale);
}

// The rows' scale, in a quad of its own; their centre, scaled; and a quad for each query.
public struct Terms {
    public RWByteAddressBuffer buffer;
    public uint padded_dim;

    public float scale() { return load_f32(buffer, 0); }
    public float4 centre(uint offset) { return load_f32x4(buffer, 4 + offset); }

    public QueryTerms query(uint number) {
        float4 terms = load_f32x4(buffer, 4 + padded_dim + 4 * number);
        return QueryTerms(terms.x, terms.y, terms.z);
    }

    public void set_scale(float scale) { store_f32(buffer, 0, scale); }
    public void set_centre(uint offset, float4 values) { store_f32x4(buffer, 4 + offset, values); }

    public void set_query(uint number, QueryTerms terms) {
        store_f32x4(buffer, 4 + padded_dim + 4 * number, float4(terms.bias, terms.scale, terms.length, 0));
    }
}
