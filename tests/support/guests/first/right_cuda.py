"""Sound, unusual answers in CUDA C++."""

import torch

from tutorlib import CudaKernel

from .draw import right

swizzled_transpose = CudaKernel(r"""
__global__ void transpose(const float* x, float* out, long long rows, long long cols) {
    extern __shared__ float tile[];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    long long across = (cols + 31) / 32, tiles = across * ((rows + 31) / 32);
    for (long long t = blockIdx.x; t < tiles; t += gridDim.x) {
        long long top = t / across * 32, left = t % across * 32;
        for (int r = warp; r < 32; r += 4)
            if (top + r < rows && left + lane < cols)
                tile[r * 32 + (lane ^ r)] = x[(top + r) * cols + left + lane];
        __syncthreads();
        for (int c = warp; c < 32; c += 4)
            if (left + c < cols && top + lane < rows)
                out[(left + c) * rows + top + lane] = tile[lane * 32 + (c ^ lane)];
        __syncthreads();
    }
}""")


@right("cuda_transpose")
def cuda_transpose_persistent_and_swizzled(x):
    """Seven flat blocks loop over the tiles, through swizzled dynamic shared memory."""
    rows, cols = x.shape
    out = x.new_empty(cols, rows)
    swizzled_transpose[7, 128, 32 * 32 * 4](x, out, rows, cols)
    return out


fenced_dot = CudaKernel(r"""
__global__ void dot(const float* x, const float* y, volatile double* parts, unsigned* done,
                    float* total, long long n) {
    double mine = 0;
    for (long long i = blockIdx.x * 32 + threadIdx.x; i < n; i += gridDim.x * 32)
        mine += (double)x[i] * y[i];
    for (int d = 16; d > 0; d /= 2) mine += __shfl_xor_sync(0xffffffff, mine, d);
    if (threadIdx.x > 0) return;
    parts[blockIdx.x] = mine;
    __threadfence();
    if (atomicAdd(done, 1u) == gridDim.x - 1) {
        __threadfence();
        double sum = 0;
        for (int b = 0; b < gridDim.x; ++b) sum += parts[b];
        *total = sum;
    }
}""")


@right("cuda_dot")
def cuda_dot_finished_by_last_block(x, y):
    """Blocks of one warp sum in fp64 and publish their parts behind a fence. The last to count
    itself done adds them in a fixed order."""
    blocks = min(len(x) // 1024 + 1, 256)
    parts, done = x.new_empty(blocks, dtype=torch.float64), x.new_zeros(1, dtype=torch.int32)
    total = x.new_empty(())
    fenced_dot[blocks, 32](x, y, parts, done, total, len(x))
    return total


packed_argmax = CudaKernel(r"""
__global__ void argmax(const float* x, int* out, int cols) {
    const float* row = x + (long long)blockIdx.x * cols;
    unsigned long long best = 0;
    for (unsigned c = threadIdx.x; c < cols; c += 32) {
        float v = row[c];
        unsigned bits = v == 0 ? 0 : __float_as_uint(v);  // the two zeros are equal
        unsigned rank = bits >> 31 ? ~bits : bits | 0x80000000u;
        best = max(best, (unsigned long long)rank << 32 | ~c);
    }
    for (int d = 16; d > 0; d /= 2) best = max(best, __shfl_down_sync(0xffffffff, best, d));
    if (threadIdx.x == 0) out[blockIdx.x] = ~(unsigned)best;
}""")


@right("cuda_argmax")
def cuda_argmax_by_packed_keys(x):
    """One warp takes a row. A value's bits and its inverted column form one key of 64 bits, so
    a plain maximum also breaks ties."""
    out = x.new_empty(len(x), dtype=torch.int32)
    packed_argmax[len(x), 32](x, out, x.shape[1])
    return out


private_counts = CudaKernel(r"""
__global__ void count_labels(const int* labels, int* parts, long long n) {
    __shared__ int bins[1001];  // the first takes the items with no label
    for (int i = threadIdx.x; i < 1001; i += blockDim.x) bins[i] = 0;
    __syncthreads();
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(bins + 1 + labels[i], 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 1000; i += blockDim.x) parts[blockIdx.x * 1000 + i] = bins[i + 1];
}""")
added_counts = CudaKernel(r"""
__global__ void add_parts(const int* parts, int* counts, int blocks) {
    int sum = 0;
    while (blocks--) sum += parts[blocks * 1000 + threadIdx.x];
    counts[threadIdx.x] = sum;
}""")


@right("cuda_count_labels")
def cuda_count_labels_without_global_atomics(labels):
    """Unlabelled items go to a spare bin. Blocks store their own counts, and a second launch of
    1,000 threads adds them up."""
    blocks = min(len(labels) // 8192 + 1, 64)
    parts, counts = labels.new_empty(blocks, 1000), labels.new_empty(1000)
    private_counts[blocks, 96](labels, parts, len(labels))
    added_counts[1, 1000](parts, counts, blocks)
    return counts


two_ended_compact = CudaKernel(r"""
__global__ void compact(const float* x, float* out, long long n) {
    unsigned lane = threadIdx.x, before = (1u << lane) - 1;
    long long front = 0;
    for (long long first = 0; first < n; first += 32) {
        bool inside = first + lane < n;
        float v = inside ? x[first + lane] : 0;
        unsigned kept = __ballot_sync(0xffffffff, v > 0);
        long long place = front + __popc(kept & before);
        if (v > 0) out[place] = v;
        else if (inside) out[n - 1 - (first + lane - place)] = 0;
        front += __popc(kept);
    }
}""")


@right("cuda_compact")
def cuda_compact_from_both_ends(x):
    """One warp walks the whole vector with ballots. Each kept value goes to the front, and each
    dropped one puts a zero at the back."""
    out = x.new_empty(len(x))
    two_ended_compact[1, 32](x, out, len(x))
    return out


shuffled_filter = CudaKernel(r"""
__global__ void filter(const float* x, const float* weights, float* out, long long n) {
    int lane = threadIdx.x;
    float weight = weights[min(lane, 16)];
    long long i = blockIdx.x * 256LL + lane;
    float here = x[min(i, n - 1)];
    for (int step = 0; step < 8; ++step, i += 32) {
        float next = x[min(i + 32, n - 1)], sum = 0;
        for (int j = 0; j < 17; ++j) {
            float v = __shfl_sync(0xffffffff, lane >= j ? here : next, (lane + j) % 32);
            sum += __shfl_sync(0xffffffff, weight, j) * v;
        }
        if (i < n - 16) out[i] = sum;
        here = next;
    }
}""")


@right("cuda_filter")
def cuda_filter_by_shuffles(x, weights):
    """It has no shared memory. A warp keeps the weights and a sliding window in registers, loads
    by clamped indices, and passes both round with shuffles."""
    out = x.new_empty(len(x) - 16)
    shuffled_filter[(len(out) + 255) // 256, 32](x, weights, out, len(x))
    return out
