// Every way to reach a byte-address buffer, at positions that the tests choose.
import storage;
using namespace linalg;

struct PushConstants { uint source_index; uint result_index; uint read; uint write; };
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

#define SOURCE storage_buffers[push.source_index]
#define RESULT storage_buffers[push.result_index]
#define KERNEL(threads) [shader("compute")] [numthreads(threads, 1, 1)] void

KERNEL(1) move_f32() { store_f32(RESULT, push.write, load_f32(SOURCE, push.read)); }
KERNEL(1) move_raw() { RESULT.Store(push.write * 4, SOURCE.Load(push.read * 4)); }
KERNEL(1) move_x4() { store_f32x4(RESULT, push.write, load_f32x4(SOURCE, push.read)); }
KERNEL(1) move_u8() { store_u8(RESULT, push.write, load_u8(SOURCE, push.read)); }
KERNEL(1) move_f16() { store_f16(RESULT, push.write, load_f16(SOURCE, push.read)); }
KERNEL(1) move_bf16() { store_bf16(RESULT, push.write, load_bf16(SOURCE, push.read)); }
KERNEL(1) move_half() { RESULT.Store<half>(push.write * 2, SOURCE.Load<half>(push.read * 2)); }

[noinline] float fetch(uint element) { return load_f32(SOURCE, element); }
KERNEL(1) move_in_function() { store_f32(RESULT, push.write, fetch(push.read)); }

KERNEL(1) sum_alone() {
    float sum = 0;
    for (uint element = 0; element < push.read; element++) sum += load_f32(SOURCE, element);
    store_f32(RESULT, push.write, sum);
}

groupshared float tile[64];

KERNEL(64) sum_tiles(uint3 id : SV_GroupThreadID) {
    float sum = 0;
    for (uint start = 0; start < push.read; start += 64) {
        tile[id.x] = load_f32(SOURCE, start + id.x);
        GroupMemoryBarrierWithGroupSync();
        for (uint lane = 0; lane < 64; lane++) sum += tile[lane];
        GroupMemoryBarrierWithGroupSync();
    }
    if (id.x == 63) store_f32(RESULT, push.write, sum);
}

// `read` is where the 8x8 factors start, and `write` is the stride of the product.
KERNEL(8) multiply() {
    let left = CoopMat<half, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixA>.Load<CoopMatMatrixLayout.RowMajor>(SOURCE, push.read, 16);
    let right = CoopMat<half, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixB>.Load<CoopMatMatrixLayout.ColumnMajor>(SOURCE, push.read, 16);
    let zero = CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>(0.0);
    coopMatMulAdd<float, false>(left, right, zero).Store<CoopMatMatrixLayout.RowMajor>(RESULT, 0, push.write);
}
