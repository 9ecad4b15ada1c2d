// Kernels that each need something optional of a device.
import attributes;

[shape("8")] RWStructuredBuffer<float> y;
StructuredBuffer<BFloat16> brains;
StructuredBuffer<FloatE4M3> e4m3;
StructuredBuffer<FloatE5M2> e5m2;
ByteAddressBuffer weights;
groupshared uint64_t total;

#define KERNEL(name) [grid("8")] [shader("compute")] [numthreads(8, 1, 1)] void name(uint thread : SV_GroupIndex)

KERNEL(shared_wide_atomic) {
    if (thread == 0) total = 0;
    GroupMemoryBarrierWithGroupSync();
    InterlockedAdd(total, uint64_t(1) << 40);
    GroupMemoryBarrierWithGroupSync();
    y[thread] = float(total >> 40);
}

KERNEL(float_exchange) { InterlockedExchange(y[thread], 3.0); }

KERNEL(wide_subgroup_sum) { y[thread] = float(WaveActiveSum(uint64_t(thread < 2 ? thread : 0) << 40) >> 40); }

KERNEL(rotate) { y[thread] = WaveRotate(float(thread), 1); }

[MaximallyReconverges] KERNEL(reconverge) { y[thread] = WaveActiveSum(float(thread == 0)); }

KERNEL(quad_vote) { y[thread] = float(QuadAny(thread == 3)); }

KERNEL(clock) { y[thread] = float(any(getRealtimeClock() != 0)); }

KERNEL(partition) { y[thread] = float(WaveMatch(thread).x); }

KERNEL(cooperative_vector) {
    let sums = coopVecMatMul<half, 2, 4>(
        CoopVec<half, 4>(1), CoopVecComponentType.Float16, weights, 0, CoopVecComponentType.Float16,
        CoopVecMatrixLayout.RowMajor, false, 16);
    y[thread] = thread == 0 ? sums[0] : sums[1];
}

KERNEL(brain_floats) { y[thread] = 2 * float(brains[thread % 2]); }

KERNEL(eight_bit_floats) { y[thread] = float(e4m3[thread % 2]) + float(e5m2[thread % 2]); }
