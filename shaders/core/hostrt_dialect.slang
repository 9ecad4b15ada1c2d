// What Slang lacks, mostly of HLSL. hostrt's compiler imports this into the sources that need it.
module hostrt_dialect;

// `#pragma pack_matrix` makes each matrix type one of these. The last argument is a SlangMatrixLayoutMode.
public typealias hostrt_row_major<T = float, let R : int = 4, let C : int = 4> = matrix<T, R, C, 1>;
public typealias hostrt_column_major<T = float, let R : int = 4, let C : int = 4> = matrix<T, R, C, 2>;

// The value's type decides how words are compared. Slang's own methods take only `uint`.
#define EXTREME(Name) \
    [ForceInline] public void Name(uint at, int value, out int original) { \
        ::Name(__getEquivalentStructuredBuffer<int>(this)[at / 4], value, original); \
    } \
    [ForceInline] public void Name(uint at, int value) { int word; Name(at, value, word); } \
    [ForceInline] public void Name(uint at, int value, out uint original) { \
        int word; Name(at, value, word); original = uint(word); \
    } \
    [ForceInline] public void Name(uint at, uint value, out int original) { \
        uint word; Name(at, value, word); original = int(word); \
    }

public extension RWByteAddressBuffer {
    EXTREME(InterlockedMax)
    EXTREME(InterlockedMin)
}

// Slang's `pow` has a derivative of 0 wherever the base is below 1e-6, as in half of all `pow(a - b, 2)`.
[ForceInline] [ForwardDerivative(pow_forward)] [BackwardDerivative(pow_backward)] [PreferRecompute]
public T hostrt_pow<T : __BuiltinFloatingPointType>(T x, T y) { return pow(x, y); }

[Differentiable] [ForceInline]
public vector<T, N> hostrt_pow<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x, vector<T, N> y) {
    vector<T, N> result;
    [ForceUnroll] for (int at = 0; at < N; at++) result[at] = hostrt_pow(x[at], y[at]);
    return result;
}

[Differentiable] [ForceInline]
public matrix<T, R, C> hostrt_pow<T : __BuiltinFloatingPointType, let R : int, let C : int>(
    matrix<T, R, C> x, matrix<T, R, C> y) {
    matrix<T, R, C> result;
    [ForceUnroll] for (int at = 0; at < R; at++) result[at] = hostrt_pow(x[at], y[at]);
    return result;
}

// By the base and by the exponent. One that would be infinite, at a base of 0, is 0.
[Differentiable]
vector<T, 2> pow_slopes<T : __BuiltinFloatingPointType>(T x, T y) {
    if (x == T(0)) return vector<T, 2>(y == T(1) ? y : y == T(2) ? y * x : T(0), T(0));
    T slope = y * pow(abs(x), y - T(1));
    if (x > T(0)) return vector<T, 2>(slope, pow(x, y) * log(x));
    return vector<T, 2>(frac(y * T(0.5)) == T(0) ? -slope : slope, T(0));
}

[Differentiable]
DifferentialPair<T> pow_forward<T : __BuiltinFloatingPointType>(DifferentialPair<T> x, DifferentialPair<T> y) {
    let slopes = pow_slopes(x.p, y.p);
    return diffPair(hostrt_pow(x.p, y.p), T.dadd(__mul_p_d(slopes.x, x.d), __mul_p_d(slopes.y, y.d)));
}

void pow_backward<T : __BuiltinFloatingPointType>(
    inout DifferentialPair<T> x, inout DifferentialPair<T> y, T.Differential term) {
    let slopes = pow_slopes(x.p, y.p);
    x = diffPair(x.p, __mul_p_d(slopes.x, term));
    y = diffPair(y.p, __mul_p_d(slopes.y, term));
}

// Slang's `sqrt` has the slope of 1e-7 for all that is smaller, which spoils the gradients of short vectors too.
[ForceInline] [ForwardDerivative(sqrt_forward)] [BackwardDerivative(sqrt_backward)] [PreferRecompute]
public T hostrt_sqrt<T : __BuiltinFloatingPointType>(T x) { return sqrt(x); }

[Differentiable] [ForceInline]
public vector<T, N> hostrt_sqrt<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x) {
    vector<T, N> result;
    [ForceUnroll] for (int at = 0; at < N; at++) result[at] = hostrt_sqrt(x[at]);
    return result;
}

[Differentiable] [ForceInline]
public matrix<T, R, C> hostrt_sqrt<T : __BuiltinFloatingPointType, let R : int, let C : int>(matrix<T, R, C> x) {
    matrix<T, R, C> result;
    [ForceUnroll] for (int at = 0; at < R; at++) result[at] = hostrt_sqrt(x[at]);
    return result;
}

// As for `pow`, the infinite one at 0 is 0.
[Differentiable]
T sqrt_slope<T : __BuiltinFloatingPointType>(T x) { return x == T(0) ? T(0) : T(0.5) / hostrt_sqrt(x); }

[Differentiable]
DifferentialPair<T> sqrt_forward<T : __BuiltinFloatingPointType>(DifferentialPair<T> x) {
    return diffPair(hostrt_sqrt(x.p), __mul_p_d(sqrt_slope(x.p), x.d));
}

void sqrt_backward<T : __BuiltinFloatingPointType>(inout DifferentialPair<T> x, T.Differential term) {
    x = diffPair(x.p, __mul_p_d(sqrt_slope(x.p), term));
}

[Differentiable] [ForceInline]
public T hostrt_length<T : __BuiltinFloatingPointType>(T x) { return abs(x); }

[Differentiable] [ForceInline]
public T hostrt_length<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x) { return hostrt_sqrt(dot(x, x)); }

[Differentiable] [ForceInline]
public T hostrt_distance<T : __BuiltinFloatingPointType>(T x, T y) { return abs(x - y); }

[Differentiable] [ForceInline]
public T hostrt_distance<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x, vector<T, N> y) {
    return hostrt_length(x - y);
}

[Differentiable] [ForceInline]
public T hostrt_normalize<T : __BuiltinFloatingPointType>(T x) { return x / abs(x); }

[Differentiable] [ForceInline]
public vector<T, N> hostrt_normalize<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> x) {
    return x / hostrt_length(x);
}
