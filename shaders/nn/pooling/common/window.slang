// Where the pooling windows lie along one axis. Every rank, layout and direction uses this.
module window;

__exported import division;

// Off, these let the driver drop a division from every window.
[SpecializationConstant] public const bool adaptive = false;
[SpecializationConstant] public const bool dilated = false;
// Whether an average's divisor counts the padding. It never counts what ceil_mode adds.
[SpecializationConstant] public const bool counts_padding = false;

public struct Span {
    public uint first;
    public uint count;

    public uint end() { return first + count; }
    public bool holds(uint position) { return position - first < count; }

    // The part that lies from `start` up to `end`.
    public Span within(uint start, uint end) {
        uint low = max(first, start), high = min(first + count, end);
        return { low, max(high, low) - low };
    }
}

// Counted from the start of the padding, window o covers
//     o * stride / parts  up to  (o * stride + extent) / parts.
// A fixed window has parts = 1. Adaptive bins have stride = inputs, parts = outputs and
// extent = inputs + outputs - 1, which rounds their ends up.
public struct Axis<Divisor : IDivisor> {
    public uint inputs;
    public uint outputs;
    public Divisor stride;
    public Divisor parts;
    public uint extent;
    public uint dilation;
    public uint padding;  // before the input
    public uint padded;  // the length with the padding on both sides

    // The distance between a window's taps.
    public uint spacing() { return dilated ? dilation : 1; }

    // The taps of a window that fall on the input, as input positions.
    public Span taps(uint output) {
        Span span = clip(output, padding, padding + inputs);
        return { span.first - padding, span.count };
    }

    // This axis's factor in the divisor of an average. An empty window sums to 0, so it may say 1.
    public float counted(uint output) {
        return float(max(counts_padding ? clip(output, 0, padded).count : taps(output).count, 1));
    }

    // The outputs whose windows span an input position. With dilation, see `hits`.
    public Span windows(uint input) {
        uint position = input + padding, factor = adaptive ? parts.get() : 1;
        int lag = int(extent + 1 - stride.get() - factor);
        uint first = int(position) > lag ? stride.scale(position - lag, factor, 0) : 0;
        uint end = min(stride.scale(position, factor, factor - 1) + 1, outputs);
        return { first, end > first ? end - first : 0 };
    }

    // The outputs whose windows span any position from `first` to `last`.
    public Span windows(uint first, uint last) {
        uint end = min(windows(last).end(), outputs), start = min(windows(first).first, end);
        return { start, end - start };
    }

    // Whether a window spans an input position.
    public bool covers(uint output, uint input) {
        uint position = adaptive ? (input + padding + 1) * parts.get() - 1 : input + padding;
        return position - output * stride.get() < extent;
    }

    // Whether one of `windows(input)` has a tap on that position.
    public bool hits(uint output, uint input) {
        return !dilated || (input + padding - edge(output, 0)) % dilation == 0;
    }

    uint edge(uint output, uint offset) {
        return adaptive ? parts.scale(output, stride.get(), offset) : output * stride.get() + offset;
    }

    uint steps(uint distance) { return dilated ? (distance + dilation - 1) / dilation : distance; }

    Span clip(uint output, uint low, uint high) {
        uint start = edge(output, 0), end = min(edge(output, extent), high);
        if (start < low) start += steps(low - start) * spacing();
        return { start, end > start ? steps(end - start) : 0 };
    }
}

public typealias ExactAxis = Axis<ExactDivisor>;
public typealias FastAxis = Axis<FastDivisor>;

// An axis without dilation in fewer push constants, so that three fit. If one of them is `adaptive`, all are bins.
public struct DenseAxis {
    public uint inputs;
    public FastDivisor outputs;
    public FastDivisor stride;
    public uint extent;
    public uint padding;
    public uint padded;

    public FastAxis get() { return { inputs, outputs.value, stride, outputs, extent, 1, padding, padded }; }
}

public ExactAxis fixed_axis(uint inputs, uint outputs, uint kernel, uint stride, uint padding, uint padded) {
    return { inputs, outputs, { stride }, { 1 }, kernel, 1, padding, padded };
}

// The factor that turns a window's sum into its average. An override of 0 means none.
public float average_weight(float divisor_override, float counted) {
    return 1.0 / (divisor_override != 0 ? divisor_override : counted);
}
