// Hopper's asynchronous machinery, with only the synchronisation that it needs: tests delete each piece in turn.
#include <cstdint>
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void
#define MAP const __grid_constant__ TensorMap
#define DEVICE __device__ __forceinline__
struct alignas(64) TensorMap { char opaque[128]; };

DEVICE uint32_t address(const void *shared) { return __cvta_generic_to_shared(shared); }
DEVICE void init(uint64_t &barrier, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address(&barrier)), "r"(count) : "memory");
}
DEVICE void expect(uint64_t &barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(&barrier)), "r"(bytes) : "memory");
}
DEVICE void arrive_in(int rank, uint64_t &barrier) {
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [remote];\n}"
                 ::"r"(address(&barrier)), "r"(rank) : "memory");
}
DEVICE void wait(uint64_t &barrier, int parity) {
    asm volatile("{ .reg .pred done; again:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra again; }"
                 ::"r"(address(&barrier)), "r"(parity) : "memory");
}
#define DO(text) asm volatile(text ::: "memory")
DEVICE uint64_t descriptor(const void *tile) { return (address(tile) & 0x3FFFF) >> 4 | 64ull << 32 | 1ull << 62; }

// c[batch] = a[batch] @ b[batch].T. A cluster of two takes 128 rows by 16 columns at a time, and shares b.
constexpr int STAGES = 2;
KERNEL __launch_bounds__(256, 1) __cluster_dims__(2, 1, 1)
persistent(MAP a, MAP b, MAP c, int batches, int row_tiles, int column_tiles, int steps) {
    __shared__ alignas(1024) __half lhs[STAGES][64 * 64], rhs[STAGES][16 * 64], staging[64][16];
    __shared__ uint64_t full[STAGES], empty[STAGES];
    int rank = blockIdx.x % 2, t = threadIdx.x % 128, tiles = batches * row_tiles * column_tiles, turn = 0;
    if (threadIdx.x == 0) {
        #pragma unroll 1
        for (int stage = 0; stage < STAGES; stage++) init(full[stage], 1), init(empty[stage], 2);
        DO("fence.mbarrier_init.release.cluster;");
    }
    DO("barrier.cluster.arrive.relaxed.aligned;");
    DO("barrier.cluster.wait.aligned;");

    if (threadIdx.x < 128) {
        DO("setmaxnreg.dec.sync.aligned.u32 40;");
        #pragma unroll 1
        for (int tile = blockIdx.x / 2; t == 0 && tile < tiles; tile += gridDim.x / 2) {
            int batch = tile / (row_tiles * column_tiles), row = tile % row_tiles * 128 + 64 * rank;
            int column = tile / row_tiles % column_tiles * 16 + 8 * rank;
            #pragma unroll 1
            for (int step = 0; step < steps; step++, turn++) {
                int stage = turn % STAGES;
                wait(empty[stage], turn / STAGES % 2 ^ 1);
                expect(full[stage], (64 + 16) * 128);
                asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                             " [%0], [%1, {%2, %3, %4}], [%5];"
                             ::"r"(address(lhs[stage])), "l"(&a), "r"(64 * step), "r"(row), "r"(batch),
                               "r"(address(&full[stage])) : "memory");
                asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                             ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
                             ::"r"(address(rhs[stage] + 8 * 64 * rank)), "l"(&b), "r"(64 * step), "r"(column), "r"(batch),
                               "r"(address(&full[stage])), "h"((uint16_t)3) : "memory");
            }
        }
    } else {
        DO("setmaxnreg.inc.sync.aligned.u32 256;");
        #pragma unroll 1
        for (int tile = blockIdx.x / 2; tile < tiles; tile += gridDim.x / 2) {
            float s[8] = {};
            #pragma unroll 1
            for (int step = 0; step < steps; step++, turn++) {
                int stage = turn % STAGES;
                wait(full[stage], turn / STAGES % 2);
                DO("wgmma.fence.sync.aligned;");
                for (int slice = 0; slice < 4; slice++)
                    asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16"
                                 " {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"
                                 : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3]), "+f"(s[4]), "+f"(s[5]), "+f"(s[6]), "+f"(s[7])
                                 : "l"(descriptor(lhs[stage]) + 2 * slice), "l"(descriptor(rhs[stage]) + 2 * slice));
                DO("wgmma.commit_group.sync.aligned;");
                asm volatile("wgmma.wait_group.sync.aligned 0;"
                             : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3]), "+f"(s[4]), "+f"(s[5]), "+f"(s[6]), "+f"(s[7])
                             :: "memory");
                if (t < 2) arrive_in(t, empty[stage]);
            }
            DO("bar.sync 1, 128;");  // the last tile's store has read the staging
            for (int i = 0; i < 8; i += 2)
                *(__half2 *)&staging[t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + t % 4 * 2] = __floats2half2_rn(s[i], s[i + 1]);
            DO("fence.proxy.async.shared::cta;");
            DO("bar.sync 1, 128;");
            if (t == 0) {
                asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                             ::"l"(&c), "r"(tile / row_tiles % column_tiles * 16), "r"(tile % row_tiles * 128 + 64 * rank),
                               "r"(tile / (row_tiles * column_tiles)), "r"(address(staging)) : "memory");
                DO("cp.async.bulk.commit_group;");
                DO("cp.async.bulk.wait_group.read 0;");
            }
        }
    }
    // The partner may still be arriving on this block's barriers.
    DO("barrier.cluster.arrive;");
    DO("barrier.cluster.wait;");
}

// Two warps pass 32 words to and fro: in by cp.async and an mbarrier, back by a named barrier, out by a bulk reduction.
KERNEL relay(const int *x, int *out, int rounds) {
    __shared__ alignas(16) int inbox[32], outbox[32];
    __shared__ uint64_t arrived;
    int lane = threadIdx.x % 32;
    if (threadIdx.x == 0) init(arrived, 32);
    __syncthreads();
    #pragma unroll 1
    for (int round = 0; round < rounds; round++) {
        if (threadIdx.x < 32) {
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address(inbox + lane)), "l"(x + 32 * round + lane) : "memory");
            asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address(&arrived)) : "memory");
            DO("bar.sync 1, 64;");
            if (lane == 0) {
                asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%0], [%1], 128;"
                             ::"l"(__cvta_generic_to_global(out)), "r"(address(outbox)) : "memory");
                DO("cp.async.bulk.commit_group;");
                DO("cp.async.bulk.wait_group.read 0;");
            }
            DO("bar.arrive 2, 64;");
        } else {
            wait(arrived, round % 2);
            outbox[lane] = 2 * inbox[31 - lane];
            DO("fence.proxy.async.shared::cta;");
            DO("bar.arrive 1, 64;");
            DO("bar.sync 2, 64;");
        }
    }
}
