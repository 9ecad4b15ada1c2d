// Slang's `length`, with the right derivative. See hostrt_dialect.slang.
module hostrt_length;

import hostrt_dialect;

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public T length<T : __BuiltinFloatingPointType>(T x) { return abs(x); }

[OverloadRank(9)] [__readNone] [Differentiable] [ForceInline]
public T length<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x) { return hostrt_root(dot(x, x)); }
