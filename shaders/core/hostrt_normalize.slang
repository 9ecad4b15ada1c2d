// Slang's `normalize`, with the right derivative. See hostrt_dialect.slang.
module hostrt_normalize;

import hostrt_dialect;

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public T normalize<T : __BuiltinFloatingPointType>(T x) { return x / abs(x); }

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public vector<T, N> normalize<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x) {
    return x / hostrt_root(dot(x, x));
}
