// What `max_pool_2d` and its backward share: square windows over NCHW, with a thread for each result.
module square_window;

import "../common/gather";
import storage;
import "../common/reduction_group";
import "../common/window";

// A result with more windows or taps than this along an axis gets a whole workgroup, which keeps
// each thread within the loop iterations that some drivers allow. The kernels' grids must agree with
// this, and with the default of `group_size`.
static const uint LONGEST_FOR_ONE_THREAD = 128;

public Geometry square_geometry(uint2 inputs, uint2 outputs, uint kernel, uint stride, uint padding) {
    uint2 padded = inputs + 2 * padding;
    return {
        fixed_axis(1, 1, 1, 1, 0, 1),
        fixed_axis(inputs.y, outputs.y, kernel, stride, padding, padded.y),
        fixed_axis(inputs.x, outputs.x, kernel, stride, padding, padded.x),
        1
    };
}

// Which result a thread works on, and with how many others.
public struct Share {
    public uint element;
    public uint member;
    public uint threads_per_output;

    public static Share of(uint3 id, uint reach) {
        uint threads_per_output = reach > LONGEST_FOR_ONE_THREAD ? group_size : 1, thread = folded_index(id);
        return { thread / threads_per_output, thread % threads_per_output, threads_per_output };
    }
}
