// One name in variants of rising needs, and another in two dtypes. Each writes a number of its own.
import attributes;

[[vk::binding(0)]] [buffer("dtype", "1")] RWByteAddressBuffer result;

[kernel_name("pick")] [variant("portable")] [dtype("u32")] [grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void portable() { result.Store(0, 1); }

[kernel_name("pick")] [variant("int64")] [dtype("u32")] [priority(1)]
[grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void wide() { result.Store(0, uint((uint64_t(result.Load(0) + 2) << 40) / 1099511627775ull)); }

[kernel_name("pick")] [variant("matrix")] [dtype("u32")] [priority(2)] [requires("matrix=8x8x8")]
[grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void with_matrices() { result.Store(0, 3); }

[kernel_name("pick")] [variant("impossible")] [dtype("u32")] [priority(3)] [requires("subgroup_size=256")]
[grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void impossible() { result.Store(0, 4); }

[kernel_name("typed")] [dtype("f32")] [grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void typed_f32() { result.Store<float>(0, 5); }

[kernel_name("typed")] [dtype("i32")] [grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void typed_i32() { result.Store<int>(0, 6); }
