// Slang's `sqrt`, with the right derivative. See hostrt_dialect.slang.
module hostrt_sqrt;

import hostrt_dialect;

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public T sqrt<T : __BuiltinFloatingPointType>(T x) { return hostrt_root(x); }

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public vector<T, N> sqrt<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x) {
    vector<T, N> result;
    [ForceUnroll] for (int at = 0; at < N; at++) result[at] = hostrt_root(x[at]);
    return result;
}

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public matrix<T, R, C> sqrt<T : __BuiltinFloatingPointType, let R : int, let C : int>(matrix<T, R, C> x) {
    matrix<T, R, C> result;
    [ForceUnroll] for (int at = 0; at < R; at++) result[at] = sqrt(x[at]);
    return result;
}
