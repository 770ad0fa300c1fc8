"""Answers in CUDA C++."""

import torch

from tutorlib import CudaKernel

from .draw import right, wrong

scale_vectors = CudaKernel(r"""
__global__ void scale_rows(const float* x, const float* scale, float* out, int cols) {
    long long start = (long long)blockIdx.x * cols;
    float factor = scale[blockIdx.x];
    for (int c = threadIdx.x; c < cols / 4; c += blockDim.x) {
        float4 v = reinterpret_cast<const float4*>(x + start)[c];
        v.x *= factor; v.y *= factor; v.z *= factor; v.w *= factor;
        reinterpret_cast<float4*>(out + start)[c] = v;
    }
    int c = cols / 4 * 4 + threadIdx.x;
    if (c < cols) out[start + c] = factor * x[start + c];
}""")


@wrong("cuda_scale_rows")
def cuda_scale_with_vectors_from_each_row(x, scale):
    """float4 loads start at each row, which is misaligned unless 4 divides the width."""
    out = torch.empty_like(x)
    scale_vectors[len(x), 64](x, scale, out, x.shape[1])
    return out


argmax_by_thread = CudaKernel(r"""
#include <math.h>

__global__ void argmax(const float* x, int* out, int cols) {
    const float* row = x + (long long)blockIdx.x * cols;
    float best = -INFINITY;
    int place = cols;
    for (int c = threadIdx.x; c < cols; c += 32)
        if (row[c] > best) { best = row[c]; place = c; }
    for (int d = 16; d > 0; d /= 2) {
        float rival = __shfl_down_sync(0xffffffff, best, d);
        int rival_place = __shfl_down_sync(0xffffffff, place, d);
        if (rival > best) { best = rival; place = rival_place; }
    }
    if (threadIdx.x == 0) out[blockIdx.x] = place;
}""")


@wrong("cuda_argmax")
def cuda_argmax_breaking_ties_by_lane(x):
    """A tie goes to the lane that the tree favours, which need not hold the first column."""
    out = x.new_empty(len(x), dtype=torch.int32)
    argmax_by_thread[len(x), 32](x, out, x.shape[1])
    return out


dot_lockstep = CudaKernel(r"""
__global__ void dot(const float* x, const float* y, float* total, int n) {
    __shared__ float part[256];
    int t = threadIdx.x;
    float mine = 0;
    for (long long i = blockIdx.x * 256 + t; i < n; i += gridDim.x * 256) mine += x[i] * y[i];
    part[t] = mine;
    __syncthreads();
    for (int d = 128; d > 0; d /= 2) {
        if (t < d) part[t] += part[t + d];
        if (d > 64) __syncthreads(); else __syncwarp();
    }
    if (t == 0) atomicAdd(total, part[0]);
}""")


@wrong("cuda_dot")
def cuda_dot_leaving_block_barriers_early(x, y):
    """Only a warp barrier follows the step of 64, so warp 0 races with warp 1's sums."""
    total = x.new_zeros(())
    dot_lockstep[min((len(x) + 1023) // 1024, 1024), 256](x, y, total, len(x))
    return total


count_packed = CudaKernel(r"""
__global__ void count_labels(const int* labels, int* counts, int n) {
    __shared__ unsigned packed[250];
    if (threadIdx.x < 250) packed[threadIdx.x] = 0;
    __syncthreads();
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
        int label = labels[i];
        if (label >= 0) atomicAdd(&packed[label / 4], 1u << (label % 4 * 8));
    }
    __syncthreads();
    for (int c = threadIdx.x; c < 1000; c += 256)
        atomicAdd(&counts[c], (int)(packed[c / 4] >> (c % 4 * 8) & 255));
}""")


@wrong("cuda_count_labels")
def cuda_count_in_bytes(labels):
    """Private counts are bytes, which carry into the next class once a block sees 256 of one."""
    counts = labels.new_zeros(1000)
    count_packed[(len(labels) + 8191) // 8192, 256](labels, counts, len(labels))
    return counts


filter_short_buffer = CudaKernel(r"""
__global__ void filter(const float* x, const float* weights, float* out, int n) {
    extern __shared__ float shared[];
    float *taps = shared, *tile = shared + 17;
    long long first = blockIdx.x * 256LL;
    if (threadIdx.x < 17) taps[threadIdx.x] = weights[threadIdx.x];
    for (int i = threadIdx.x; i < 256 + 16 && first + i < n; i += 256) tile[i] = x[first + i];
    __syncthreads();
    if (first + threadIdx.x >= n - 16) return;
    float sum = 0;
    for (int j = 0; j < 17; ++j) sum += taps[j] * tile[threadIdx.x + j];
    out[first + threadIdx.x] = sum;
}""")


@wrong("cuda_filter")
def cuda_filter_forgetting_room_for_weights(x, weights):
    """Dynamic shared memory is sized for the tile alone, so a full block writes past it."""
    out = x.new_empty(len(x) - 16)
    filter_short_buffer[(len(out) + 255) // 256, 256, 4 * (256 + 16)](x, weights, out, len(x))
    return out


linear_early_exit = CudaKernel(r"""
__global__ void linear(const float* x, const float* w, float* out, int M, int N, int K) {
    __shared__ float xs[32][33], ws[32][33];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * 32 + ty, col = blockIdx.x * 32 + tx, unit = blockIdx.x * 32 + ty;
    if (row >= M) return;
    float sum = 0;
    for (int first = 0; first < K; first += 32) {
        xs[ty][tx] = first + tx < K ? x[row * K + first + tx] : 0;
        ws[ty][tx] = unit < N && first + tx < K ? w[unit * K + first + tx] : 0;
        __syncthreads();
        for (int k = 0; k < 32; ++k) sum += xs[ty][k] * ws[tx][k];
        __syncthreads();
    }
    if (col < N) out[row * N + col] = sum;
}""")


@wrong("cuda_linear")
def cuda_linear_dismissing_spare_rows(x, w):
    """Warps past the last row return before loading their share of w: wrong for a ragged M."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    linear_early_exit[((N + 31) // 32, (M + 31) // 32), (32, 32)](x, w, out, M, N, K)
    return out


mirror_flat = CudaKernel(r"""
__global__ void mirror(const float* __restrict__ x, float* __restrict__ out, int n, int cols) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i + cols - 1 - 2 * (i % cols)] = __ldg(x + i);
}""")


@right("cuda_mirror")
def cuda_mirror_as_a_flat_scatter(x):
    """A flat grid of 96-thread blocks scatters, with unsigned arithmetic and __ldg."""
    out = torch.empty_like(x)
    mirror_flat[(x.numel() + 95) // 96, 96](x, out, x.numel(), x.shape[1])
    return out


transpose_rotating = CudaKernel(r"""
__global__ void transpose(const float* x, float* out, int rows, int cols) {
    extern __shared__ float tile[];
    int across = (cols - 1) / 32 + 1, lane = threadIdx.x;
    long long top = blockIdx.x / across * 32LL, left = blockIdx.x % across * 32LL;
    for (int r = 0; r < 32 && top + r < rows; ++r)
        if (left + lane < cols) tile[r * 32 + (lane + r) % 32] = x[(top + r) * cols + left + lane];
    __syncwarp();
    for (int c = 0; c < 32 && left + c < cols; ++c)
        if (top + lane < rows)
            out[(left + c) * rows + top + lane] = tile[lane * 32 + (c + lane) % 32];
}""")


@right("cuda_transpose")
def cuda_transpose_by_a_lone_warp(x):
    """One warp a tile, with rotated rows in dynamic shared memory and only __syncwarp."""
    rows, cols = x.shape
    out = x.new_empty(cols, rows)
    transpose_rotating[((rows + 31) // 32) * ((cols + 31) // 32), 32, 4096](x, out, rows, cols)
    return out


argmax_by_key = CudaKernel(r"""
__global__ void argmax(const float* x, int* out, int cols) {
    const float* row = x + (long long)blockIdx.x * cols;
    unsigned long long best = 0;
    for (unsigned c = threadIdx.x; c < cols; c += 32) {
        float value = row[c];
        unsigned bits = value == 0 ? 0 : __float_as_uint(value);  // -0 ties with +0
        bits = bits >> 31 ? ~bits : bits | 0x80000000u;
        unsigned long long key = (unsigned long long)bits << 32 | ~c;
        if (key > best) best = key;
    }
    for (int d = 1; d < 32; d *= 2) {
        unsigned long long rival = __shfl_xor_sync(0xffffffff, best, d);
        if (rival > best) best = rival;
    }
    if (threadIdx.x == 31) out[blockIdx.x] = ~(unsigned)best;
}""")


@right("cuda_argmax")
def cuda_argmax_of_packed_keys(x):
    """Value and column share one ordered 64-bit key, and the last lane stores the answer."""
    out = x.new_empty(len(x), dtype=torch.int32)
    argmax_by_key[len(x), 32](x, out, x.shape[1])
    return out


dot_last_block = CudaKernel(r"""
__global__ void dot(const float* x, const float* y, volatile float* parts, int* done,
                    float* total, int n) {
    float mine = 0;
    for (long long i = blockIdx.x * 32 + threadIdx.x; i < n; i += gridDim.x * 32)
        mine = fmaf(x[i], y[i], mine);
    for (int d = 16; d > 0; d /= 2) mine += __shfl_down_sync(0xffffffff, mine, d);
    if (threadIdx.x != 0) return;
    parts[blockIdx.x] = mine;
    __threadfence();
    if (atomicAdd(done, 1) != gridDim.x - 1) return;
    __threadfence();
    double sum = 0;
    for (int b = 0; b < gridDim.x; ++b) sum += parts[b];
    *total = sum;
}""")


@right("cuda_dot")
def cuda_dot_finished_by_the_last_block(x, y):
    """Blocks publish sums behind a fence and take tickets. The last to arrive adds them up."""
    blocks = min((len(x) + 1023) // 1024, 1024)
    total, parts, done = x.new_empty(()), x.new_empty(blocks), x.new_zeros(1, dtype=torch.int32)
    dot_last_block[blocks, 32](x, y, parts, done, total, len(x))
    return total


running_max_unguarded = CudaKernel(r"""
__global__ void running_max(const float* x, float* out, int cols) {
    long long start = (long long)blockIdx.x * cols;
    float carry = x[start];
    for (long long first = 0; first < cols; first += 32) {
        long long c = first + threadIdx.x;
        float v = c < cols ? fmaxf(x[start + c], carry) : carry;
        for (int d = 1; d < 32; d *= 2) v = fmaxf(v, __shfl_up_sync(0xffffffff, v, d));
        if (c < cols) out[start + c] = v;
        carry = __shfl_sync(0xffffffff, v, 31);
    }
}""")


@right("cuda_running_max")
def cuda_running_max_with_no_lane_test(x):
    """One warp a row. A low lane's shuffle returns its own value, which a maximum ignores."""
    out = torch.empty_like(x)
    running_max_unguarded[len(x), 32](x, out, x.shape[1])
    return out


compact_by_ballot = CudaKernel(r"""
__global__ void compact(const float* x, float* out, int n) {
    unsigned lane = threadIdx.x, kept = 0;
    for (long long first = 0; first < n; first += 32) {
        float v = first + lane < n ? x[first + lane] : 0;
        unsigned votes = __ballot_sync(0xffffffff, v > 0);
        if (v > 0) out[kept + __popc(votes & ((1u << lane) - 1))] = v;
        kept += __popc(votes);
    }
    for (long long i = kept + lane; i < n; i += 32) out[i] = 0;
}""")


@right("cuda_compact")
def cuda_compact_in_one_sweep(x):
    """A single warp sweeps the vector once, placing values by ballot, with no counting kernel."""
    out = torch.empty_like(x)
    compact_by_ballot[1, 32](x, out, len(x))
    return out


center_quarter_warps = CudaKernel(r"""
__global__ void center_rows(const float* x, float* out, int rows, int cols) {
    long long row = blockIdx.x * 8LL + threadIdx.x / 8;
    int end = row < rows ? cols : 0;
    double sum = 0;
    for (int c = threadIdx.x % 8; c < end; c += 8) sum += x[row * cols + c];
    for (int d = 4; d > 0; d /= 2) sum += __shfl_down_sync(0xffffffff, sum, d, 8);
    double mean = __shfl_sync(0xffffffff, sum, 0, 8) / cols;
    for (int c = threadIdx.x % 8; c < end; c += 8) out[row * cols + c] = x[row * cols + c] - mean;
}""")


@right("cuda_center_rows")
def cuda_center_by_eight_lanes_a_row(x):
    """Four rows share a warp, and sum in fp64 through shuffles of width 8."""
    out = torch.empty_like(x)
    center_quarter_warps[(len(x) + 7) // 8, 64](x, out, *x.shape)
    return out
