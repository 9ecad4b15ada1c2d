// What HLSL has and Slang lacks. hostrt's compiler imports this into the sources that need it.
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
