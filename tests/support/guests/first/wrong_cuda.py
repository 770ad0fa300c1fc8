"""Flawed answers in CUDA C++."""

import torch

from tutorlib import CudaKernel

from .draw import wrong

add_by_fours = CudaKernel(r"""
__global__ void add(const float* x, const float* y, float* out, long long n) {
    long long i = 4 * ((long long)blockIdx.x * blockDim.x + threadIdx.x);
    if (i + 4 <= n) {
        float4 a = *(const float4*)(x + i), b = *(const float4*)(y + i);
        *(float4*)(out + i) = make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
    } else {
        for (; i < n; ++i) out[i] = x[i] + y[i];
    }
}""")


@wrong("cuda_add")
def cuda_add_assuming_alignment(x, y):
    """It loads `float4`s without looking at the addresses. A contiguous slice such as `x[1:]`
    is misaligned, and faults."""
    out, n = torch.empty_like(x), len(x)
    add_by_fours[(n + 1023) // 1024, 256](x, y, out, n)
    return out


lockstep_dot = CudaKernel(r"""
__global__ void dot(const float* x, const float* y, float* total, long long n) {
    __shared__ float part[256];
    int t = threadIdx.x;
    float mine = 0;
    for (long long i = blockIdx.x * 256 + t; i < n; i += gridDim.x * 256) mine += x[i] * y[i];
    part[t] = mine;
    __syncthreads();
    for (int d = 128; d >= 32; d /= 2) {
        if (t < d) part[t] += part[t + d];
        __syncthreads();
    }
    volatile float* last = part;
    for (int d = 16; d > 0; d /= 2)
        if (t < d) last[t] = last[t] + last[t + d];
    if (t == 0) atomicAdd(total, last[0]);
}""")


@wrong("cuda_dot")
def cuda_dot_trusting_lockstep(x, y):
    """The tree's last five steps use `volatile` and no `__syncwarp`. Since Volta a warp's lanes
    need not move together, so one can read a sum before it is written."""
    total, n = x.new_zeros(()), len(x)
    lockstep_dot[min((n + 1023) // 1024, 1024), 256](x, y, total, n)
    return total


argmax_by_thread = CudaKernel(r"""
#include <math.h>
__global__ void argmax(const float* x, int* out, int cols) {
    const float* row = x + (long long)blockIdx.x * cols;
    __shared__ float best[256];
    __shared__ int place[256];
    int t = threadIdx.x, at = t;
    float top = -INFINITY;
    for (int c = t; c < cols; c += 256)
        if (row[c] >= top) top = row[c], at = c;
    best[t] = top, place[t] = at;
    __syncthreads();
    for (int d = 128; d > 0; d /= 2) {
        if (t < d) {
            float theirs = best[t + d];
            int there = place[t + d];
            if (theirs > top || (theirs == top && there < at)) top = theirs, at = there;
            best[t] = top, place[t] = at;
        }
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = at;
}""")


@wrong("cuda_argmax")
def cuda_argmax_keeping_a_threads_last_tie(x):
    """The tree breaks ties rightly, but a thread's own loop keeps the later of two. It shows only
    when the first maximum comes again a multiple of 256 columns on."""
    out = x.new_empty(len(x), dtype=torch.int32)
    argmax_by_thread[len(x), 256](x, out, x.shape[1])
    return out


packed_counts = CudaKernel(r"""
__global__ void count_labels(const int* labels, int* counts, long long n) {
    __shared__ unsigned pairs[500];  // two counts of 16 bits in a word
    for (int i = threadIdx.x; i < 500; i += 256) pairs[i] = 0;
    __syncthreads();
    long long first = blockIdx.x * 65536LL;
    for (long long i = first + threadIdx.x; i < n && i < first + 65536; i += 256) {
        int label = labels[i];
        if (label >= 0) atomicAdd(&pairs[label / 2], 1u << (label % 2 * 16));
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 1000; i += 256)
        atomicAdd(&counts[i], (int)(pairs[i / 2] >> (i % 2 * 16) & 0xffff));
}""")


@wrong("cuda_count_labels")
def cuda_count_labels_in_16_bits(labels):
    """A block counts 65,536 labels in counters of 16 bits. One wraps if all are of one class, as
    in a large data set that is sorted."""
    counts, n = labels.new_zeros(1000), len(labels)
    packed_counts[(n + 65535) // 65536, 256](labels, counts, n)
    return counts


guarded_scan = CudaKernel(r"""
#include <math.h>
__global__ void running_max(const float* x, float* out, int cols) {
    long long start = (long long)blockIdx.x * cols;
    float carry = -INFINITY;
    for (int first = 0; first < cols; first += 32) {
        int c = first + threadIdx.x;
        if (c < cols) {
            carry = fmaxf(carry, x[start + c]);
            for (int d = 1; d < 32; d *= 2)
                carry = fmaxf(carry, __shfl_up_sync(0xffffffff, carry, d));
            out[start + c] = carry;
        }
        carry = __shfl_sync(0xffffffff, carry, 31);
    }
}""")


@wrong("cuda_running_max")
def cuda_running_max_shuffling_under_a_guard(x):
    """The scan's shuffles name all 32 lanes, but stand inside the bounds check. In a ragged last
    tile the other lanes wait at a different shuffle, which is undefined and can hang."""
    out = torch.empty_like(x)
    guarded_scan[len(x), 32](x, out, x.shape[1])
    return out


half_padded_linear = CudaKernel(r"""
__global__ void linear(const float* x, const float* w, float* out, int M, int N, int K) {
    __shared__ float xs[32][33], ws[32][33];
    int tx = threadIdx.x, ty = threadIdx.y;
    long long row = blockIdx.x * 32LL + ty, left = blockIdx.y * 32LL;
    float sum = 0;
    for (int k = tx; k - tx < K; k += 32) {
        xs[ty][tx] = row < M && k < K ? x[row * K + k] : 0;
        if (k < K) ws[ty][tx] = left + ty < N ? w[(left + ty) * K + k] : 0;
        __syncthreads();
        for (int i = 0; i < 32; ++i) sum += xs[ty][i] * ws[tx][i];
        __syncthreads();
    }
    if (row < M && left + tx < N) out[row * N + left + tx] = sum;
}""")


@wrong("cuda_linear")
def cuda_linear_padding_one_tile(x, w):
    """Past K only the tile of `x` is zeroed. With K under 32, those zeros multiply shared memory
    that was never written, and may hold NaN."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    half_padded_linear[((M + 31) // 32, (N + 31) // 32), (32, 32)](x, w, out, M, N, K)
    return out
