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

// The rest is for the modules that replace `pow`, `sqrt`, `length`, `distance` and `normalize`. Each name has its own,
// since a function would clash with a user's global of that name. `OverloadRank` puts one before Slang's but not before
// the user's, and `__readNone` lets it initialize a constant.

// Slang's `pow` has a derivative of 0 wherever the base is below 1e-6, as in half of all `pow(a - b, 2)`.
[ForceInline] [ForwardDerivative(pow_forward)] [BackwardDerivative(pow_backward)] [PreferRecompute]
public T hostrt_power<T : __BuiltinFloatingPointType>(T x, T y) { return pow(x, y); }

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
    return diffPair(hostrt_power(x.p, y.p), T.dadd(__mul_p_d(slopes.x, x.d), __mul_p_d(slopes.y, y.d)));
}

void pow_backward<T : __BuiltinFloatingPointType>(
    inout DifferentialPair<T> x, inout DifferentialPair<T> y, T.Differential term) {
    let slopes = pow_slopes(x.p, y.p);
    x = diffPair(x.p, __mul_p_d(slopes.x, term));
    y = diffPair(y.p, __mul_p_d(slopes.y, term));
}

// Slang's `sqrt` has the slope of 1e-7 for all that is smaller, which spoils the gradients of short vectors too.
[ForceInline] [ForwardDerivative(sqrt_forward)] [BackwardDerivative(sqrt_backward)] [PreferRecompute]
public T hostrt_root<T : __BuiltinFloatingPointType>(T x) { return sqrt(x); }

// As for `pow`, the infinite one at 0 is 0.
[Differentiable]
T sqrt_slope<T : __BuiltinFloatingPointType>(T x) { return x == T(0) ? T(0) : T(0.5) / hostrt_root(x); }

[Differentiable]
DifferentialPair<T> sqrt_forward<T : __BuiltinFloatingPointType>(DifferentialPair<T> x) {
    return diffPair(hostrt_root(x.p), __mul_p_d(sqrt_slope(x.p), x.d));
}

void sqrt_backward<T : __BuiltinFloatingPointType>(inout DifferentialPair<T> x, T.Differential term) {
    x = diffPair(x.p, __mul_p_d(sqrt_slope(x.p), term));
}
