// Slang's `pow`, with the right derivative. See hostrt_dialect.slang.
module hostrt_pow;

import hostrt_dialect;

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public T pow<T : __BuiltinFloatingPointType>(T x, T y) { return hostrt_power(x, y); }

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public vector<T, N> pow<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x, vector<T, N> y) {
    vector<T, N> result;
    [ForceUnroll] for (int at = 0; at < N; at++) result[at] = hostrt_power(x[at], y[at]);
    return result;
}

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public matrix<T, R, C> pow<T : __BuiltinFloatingPointType, let R : int, let C : int>(
    matrix<T, R, C> x, matrix<T, R, C> y) {
    matrix<T, R, C> result;
    [ForceUnroll] for (int at = 0; at < R; at++) result[at] = pow(x[at], y[at]);
    return result;
}
