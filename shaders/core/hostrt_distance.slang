// Slang's `distance`, with the right derivative. See hostrt_dialect.slang.
module hostrt_distance;

import hostrt_dialect;

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public T distance<T : __BuiltinFloatingPointType>(T x, T y) { return abs(x - y); }

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public T distance<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x, vector<T, N> y) {
    return hostrt_root(dot(x - y, x - y));
}
