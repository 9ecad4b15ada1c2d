// For kernels that give each window's gradient to the input that its index names, over [outer, depth, height, width].
//
// The result is cut into regions of equal length, which need not be whole rows. The windows that
// reach a region are one range of memory, even across planes.
module regions;

import window;

[SpecializationConstant] public const bool volumetric = false;

public static const uint NO_ENTRY = 0xffffffff;

public struct Region {
    public Span results;  // the first is in the entry `first & 3`
    public Span windows;
}

public struct Regions {
    public uint result_count;
    public uint length;
    public uint whole_planes;  // in a region, or 0
    public FastDivisor input_rows;
    public FastDivisor input_columns;
    public DenseAxis z;
    public DenseAxis y;
    public DenseAxis x;

    public bool has(uint number) { return number * length < result_count; }

    public Region get(uint number) {
        uint start = number * length, end = min(start + length, result_count);
        if (whole_planes > 0) {
            uint count = whole_planes * plane_windows(), present = count;
            [branch] if (end - start < length) present = (end - start) / plane_size() * plane_windows();
            return { { start, end - start }, { number * count, present } };
        }
        uint first = first_window(start, false);
        return { { start, end - start }, { first, first_window(end - 1, true) - first } };
    }

    // A window's column, row, slice and plane.
    public uint4 locate(uint window) {
        uint column = x.outputs.split(window), row = y.outputs.split(window);
        uint slice = volumetric ? z.outputs.split(window) : 0;
        return uint4(column, row, slice, window);
    }

    // Where the gradient of the window at `output` goes.
    public uint entry_of(Region region, uint4 output, uint index) {
        uint slice = index, column = input_columns.split(slice), row = volumetric ? input_rows.split(slice) : slice;
        uint element = output.w * plane_size() + index;
        bool2 is_held = bool2(y.get().covers(output.y, row), x.get().covers(output.x, column));
        bool4 counts = bool4(is_held, index < plane_size(), region.results.holds(element));
        bool is_in_depth = !volumetric || z.get().covers(output.z, slice);
        return all(bool2(all(counts), is_in_depth)) ? element - (region.results.first & ~3) : NO_ENTRY;
    }

    uint plane_size() { return (volumetric ? z.inputs : 1) * y.inputs * x.inputs; }
    uint plane_windows() { return (volumetric ? z.outputs.value : 1) * y.outputs.value * x.outputs.value; }

    // The first window that reaches the row of an element, or in a volume its slice, or the first `after` those.
    uint first_window(uint element, bool after) {
        uint plane = input_columns.divide(element), row = input_rows.split(plane);
        Span span = volumetric ? z.get().windows(plane % z.inputs) : y.get().windows(row);
        uint line = min(span.first + (after ? span.count : 0), volumetric ? z.outputs.value : y.outputs.value);
        if (volumetric) return plane / z.inputs * plane_windows() + line * y.outputs.value * x.outputs.value;
        return plane * plane_windows() + line * x.outputs.value;
    }
}
