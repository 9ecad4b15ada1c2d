// For kernels that give each window's gradient to the input that its index names, over [outer, height, width].
//
// The result is cut into regions of equal length, which need not be whole rows. The windows that
// reach a region are one range of memory, even across planes.
module regions;

import window;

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
    public FastDivisor output_rows;
    public FastDivisor output_columns;
    public FastAxis y;
    public FastAxis x;

    public bool has(uint number) { return number * length < result_count; }

    public Region get(uint number) {
        uint start = number * length, end = min(start + length, result_count);
        if (whole_planes > 0) {
            uint count = whole_planes * y.outputs * x.outputs, plane_size = y.inputs * x.inputs;
            uint present = count;
            [branch] if (end - start < length) present = (end - start) / plane_size * y.outputs * x.outputs;
            return { { start, end - start }, { number * count, present } };
        }
        uint first = first_window(start, false);
        return { { start, end - start }, { first, first_window(end - 1, true) - first } };
    }

    // A window's column, row and plane.
    public uint3 locate(uint window) {
        uint column = output_columns.split(window), row = output_rows.split(window);
        return uint3(column, row, window);
    }

    // Where the gradient of the window at `output` goes.
    public uint entry_of(Region region, uint3 output, uint index) {
        uint plane_size = y.inputs * x.inputs, row = index, column = input_columns.split(row);
        uint element = output.z * plane_size + index;
        bool2 is_held = bool2(y.covers(output.y, row), x.covers(output.x, column));
        bool4 counts = bool4(is_held, index < plane_size, region.results.holds(element));
        return all(counts) ? element - (region.results.first & ~3) : NO_ENTRY;
    }

    // The first window that reaches the row of an element, or the first `after` those that do.
    uint first_window(uint element, bool after) {
        uint plane = input_columns.divide(element);
        Span rows = y.windows(input_rows.split(plane));
        return (plane * y.outputs + min(rows.first + (after ? rows.count : 0), y.outputs)) * x.outputs;
    }
}
