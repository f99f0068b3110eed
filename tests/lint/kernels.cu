// Correct kernels, for what nvcc makes of them: calls, function pointers, initializers, roles and pipelines.
#include <cstdio>

__device__ float weights[4] = {1, 2, 3, 4};
__device__ float* chosen[2] = {weights, weights + 2};

__device__ float twice(float x) { return 2 * x; }
__device__ float wave(float x) { return sinf(x); }
__device__ float (*maps[2])(float) = {twice, wave};

__device__ __noinline__ float warp_sum(float x) {
    for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
    return x;
}

__device__ __noinline__ float block_sum(float x) {
    __shared__ float partial[32];
    x = warp_sum(x);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
    __syncthreads();
    return threadIdx.x < 32 ? warp_sum(threadIdx.x < blockDim.x / 32 ? partial[threadIdx.x] : 0) : 0;
}

__global__ void reduce(const float* x, int n) {
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += maps[n % 2](x[i]) * *chosen[i % 2];
    sum = block_sum(sum);
    if (threadIdx.x == 0) printf("%f\n", sum);
}

__global__ void __launch_bounds__(256) tree(float* x) {
    __shared__ float values[256];
    values[threadIdx.x] = x[threadIdx.x];
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) values[threadIdx.x] += values[threadIdx.x + half];
    }
    if (threadIdx.x == 0) *x = values[0];
}

__device__ void copy_async(void* to, const void* from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"l"(__cvta_generic_to_shared(to)), "l"(from));
}

__global__ void __launch_bounds__(96) roles(float* x, int n) {
    __shared__ float stage[32];
    for (int tile = blockIdx.x; tile < n; tile += gridDim.x) {
        if (threadIdx.x / 32 == 0) {
            copy_async(stage + threadIdx.x, x + 32 * tile + threadIdx.x);
            asm volatile("cp.async.commit_group; cp.async.wait_group 0; bar.arrive 1, 96;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 96;" ::: "memory");
            atomicAdd(x + 32 * n, stage[threadIdx.x % 32]);
        }
        __syncthreads();
    }
}
