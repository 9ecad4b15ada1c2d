// The words in which Lloyd's iterations on the device say how far they are. hostrt/vq/kmeans/iterations.py reads them.
module progress;

import storage;

public static const uint STATUS = 0, ITERATIONS = 1, EMPTY_CLUSTERS = 2;
public static const uint IS_CALM = 3;  // whether the last shifts were within the tolerance

// Iterations that were queued beyond the last one that was needed, or before a refill, change nothing.
public static const uint RUNNING = 0, SETTLED = 1, AWAITING_REFILL = 2;

// After this shift no row is passed over: it is UNBOUNDED_SHIFT of `vq_select_rows`.
public static const float FAR = 1e30;

public bool is_running(RWByteAddressBuffer progress) { return load_u32(progress, STATUS) == RUNNING; }
