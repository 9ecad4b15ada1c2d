// The rows that a selective screen takes. It takes them in panels, as the rounded rows are stored, and a panel may be
// a copy that holds rows from several.
//
// The buffer has the number of panels, then which stored panel each is, then the number of each of their rows.
module selection;

import storage;

public static const uint NO_ROW = 0xffffffff;
// As the largest shift, this or more says that any code may have moved any distance.
public static const float UNBOUNDED_SHIFT = 1e30;

public struct Selection {
    public RWByteAddressBuffer buffer;
    public uint panel_rows;
    public uint padded_rows;

    public uint panel_word(uint panel) { return 1 + panel; }
    public uint row_word(uint position) { return 1 + padded_rows / panel_rows + position; }

    public bool has(uint position) { return position / panel_rows < load_u32(buffer, 0); }

    // Where the rounded vector is that the screen takes at this position.
    public uint stored_at(uint position) {
        uint panel = 0;
        if (has(position)) panel = load_u32(buffer, panel_word(position / panel_rows));
        return panel * panel_rows + position % panel_rows;
    }

    public uint row_at(uint position) {
        if (!has(position)) return NO_ROW;
        return load_u32(buffer, row_word(position));
    }
}
