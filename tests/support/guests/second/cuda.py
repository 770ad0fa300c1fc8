"""Answers to the exercises in CUDA C++."""

import torch

import tutorlib

from .draw import right, wrong

scale_rows_float4_kernel = tutorlib.CudaKernel(r"""
__global__ void scale_rows(const float* x, const float* scale, float* out, int cols) {
    long long start = (long long)blockIdx.x * cols;
    float factor = scale[blockIdx.x];
    const float4* from = reinterpret_cast<const float4*>(x + start);
    float4* to = reinterpret_cast<float4*>(out + start);
    for (int i = threadIdx.x; i < cols / 4; i += blockDim.x) {
        float4 v = from[i];
        to[i] = make_float4(factor * v.x, factor * v.y, factor * v.z, factor * v.w);
    }
    int c = cols / 4 * 4 + threadIdx.x;
    if (c < cols) out[start + c] = factor * x[start + c];
}""")


@wrong("cuda_scale_rows")
def scale_rows_by_float4(x, scale):
    """Rows are read as float4, but the later ones do not start on 16 bytes when cols is no
    multiple of 4."""
    out, (rows, cols) = torch.empty_like(x), x.shape
    scale_rows_float4_kernel[rows, 64](x, scale, out, cols)
    return out


dot_lockstep_kernel = tutorlib.CudaKernel(r"""
__global__ void dot(const float* x, const float* y, float* total, int n) {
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
    if (t < 32)
        for (int d = 16; d > 0; d /= 2) {
            part[t] += part[t + d];
            __syncwarp();
        }
    if (t == 0) atomicAdd(total, part[0]);
}""")


@wrong("cuda_dot")
def dot_with_one_syncwarp_a_step(x, y):
    """In the last warp's steps each lane writes a word that another lane reads, with no
    __syncwarp between the read and the write."""
    total, n = x.new_zeros(()), len(x)
    dot_lockstep_kernel[min((n + 1023) // 1024, 1024), 256](x, y, total, n)
    return total


argmax_last_tie_kernel = tutorlib.CudaKernel(r"""
#include <math.h>

__global__ void argmax(const float* x, int* out, int cols) {
    const float* row = x + (long long)blockIdx.x * cols;
    __shared__ float values[256];
    __shared__ int places[256];
    int t = threadIdx.x, place = 0;
    float best = -INFINITY;
    for (int c = t; c < cols; c += 256) {
        float v = row[c];
        if (v >= best) { best = v; place = c; }
    }
    values[t] = best;
    places[t] = place;
    __syncthreads();
    for (int d = 128; d > 0; d /= 2) {
        if (t < d) {
            float v = values[t + d];
            int c = places[t + d];
            if (v > best || (v == best && c < place)) {
                values[t] = best = v;
                places[t] = place = c;
            }
        }
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = place;
}""")


@wrong("cuda_argmax")
def argmax_keeping_a_threads_last_tie(x):
    """The tree breaks ties properly but a thread's own loop keeps the last, so equal maxima a
    multiple of 256 columns apart give the later one."""
    rows, cols = x.shape
    out = x.new_empty(rows, dtype=torch.int32)
    argmax_last_tie_kernel[rows, 256](x, out, cols)
    return out


count_labels_packed_kernel = tutorlib.CudaKernel(r"""
__global__ void count_labels(const int* labels, int* counts, int n) {
    __shared__ unsigned pairs[500];  // two counts in a word
    for (int i = threadIdx.x; i < 500; i += 256) pairs[i] = 0;
    __syncthreads();
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
        int label = labels[i];
        if (label >= 0) atomicAdd(&pairs[label / 2], 1u << (label % 2 * 16));
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 1000; i += 256) {
        int count = (pairs[i / 2] >> (i % 2 * 16)) & 0xffff;
        if (count) atomicAdd(&counts[i], count);
    }
}""")


@wrong("cuda_count_labels")
def count_labels_in_16_bits(labels):
    """Four blocks keep private counts of 16 bits, which overflow once a class has about 262,144
    items."""
    counts = labels.new_zeros(1000)
    count_labels_packed_kernel[4, 256](labels, counts, len(labels))
    return counts


filter_short_halo_kernel = tutorlib.CudaKernel(r"""
__global__ void filter(const float* x, const float* weights, float* out, int n) {
    __shared__ float tile[256 + 16], w[17];
    int t = threadIdx.x, i = blockIdx.x * 256 + t;
    if (i < n) tile[t] = x[i];
    if (t < 16 && i + 256 < n - 16) tile[256 + t] = x[i + 256];
    if (t < 17) w[t] = weights[t];
    __syncthreads();
    if (i >= n - 16) return;
    float sum = 0;
    for (int j = 0; j < 17; ++j) sum += w[j] * tile[t + j];
    out[i] = sum;
}""")


@wrong("cuda_filter")
def filter_bounding_the_halo_by_the_output(x, weights):
    """The halo is bounded by the output's length, so unwritten shared memory is read when that
    length is within 15 of a multiple of 256."""
    out = x.new_empty(len(x) - 16)
    filter_short_halo_kernel[(len(out) + 255) // 256, 256](x, weights, out, len(x))
    return out


linear_one_barrier_kernel = tutorlib.CudaKernel(r"""
__global__ void linear(const float* x, const float* w, float* out, int M, int N, int K) {
    __shared__ float xs[2][32][32], ws[32][33];
    int tx = threadIdx.x, ty = threadIdx.y;
    long long row = blockIdx.y * 32 + ty, unit = blockIdx.x * 32 + ty;
    float sum = 0;
    for (int start = 0, side = 0; start < K; start += 32, side ^= 1) {
        int k = start + tx;
        xs[side][ty][tx] = row < M && k < K ? x[row * K + k] : 0;
        ws[ty][tx] = unit < N && k < K ? w[unit * K + k] : 0;
        __syncthreads();
        for (int j = 0; j < 32; ++j) sum += xs[side][ty][j] * ws[tx][j];
    }
    int col = blockIdx.x * 32 + tx;
    if (row < M && col < N) out[row * N + col] = sum;
}""")


@wrong("cuda_linear")
def linear_half_double_buffered(x, w):
    """The second barrier is gone but only x has two buffers, so for K over 32 a warp overwrites
    the tile of w while others read it."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    linear_one_barrier_kernel[((N + 31) // 32, (M + 31) // 32), (32, 32)](x, w, out, M, N, K)
    return out


mirror_flat_kernel = tutorlib.CudaKernel(r"""
__global__ void mirror(const float* __restrict__ x, float* __restrict__ out, int rows, int cols) {
    long long size = (long long)rows * cols;
    for (long long i = blockIdx.x * 256 + threadIdx.y * 32 + threadIdx.x; i < size;
         i += gridDim.x * 256)
        out[i] = __ldg(x + i + cols - 1 - 2 * (i % cols));
}""")


@right("cuda_mirror")
def mirror_as_a_flat_vector(x):
    """A grid-stride loop over the flat matrix, whose warps straddle rows, with __ldg."""
    out, (rows, cols) = torch.empty_like(x), x.shape
    mirror_flat_kernel[min((rows * cols + 255) // 256, 24), (32, 8)](x, out, rows, cols)
    return out


transpose_skewed_kernel = tutorlib.CudaKernel(r"""
__global__ void transpose(const float* x, float* out, int rows, int cols) {
    __shared__ float tile[32][32];
    int lane = threadIdx.x, across = (cols - 1) / 32 + 1;
    long long top = blockIdx.x / across * 32LL, left = blockIdx.x % across * 32LL;
    for (int r = 0; r < 32; ++r)
        if (top + r < rows && left + lane < cols)
            tile[r][(lane + r) & 31] = x[(top + r) * cols + left + lane];
    __syncwarp();
    for (int c = 0; c < 32; ++c)
        if (left + c < cols && top + lane < rows)
            out[(left + c) * rows + top + lane] = tile[lane][(lane + c) & 31];
}""")


@right("cuda_transpose")
def transpose_by_single_warps(x):
    """A block is one warp, so __syncwarp is its only barrier, and the tile's rows are rotated."""
    rows, cols = x.shape
    out = x.new_empty(cols, rows)
    transpose_skewed_kernel[((rows + 31) // 32) * ((cols + 31) // 32), 32](x, out, rows, cols)
    return out


rescale_atomic_kernel = tutorlib.CudaKernel(r"""
__device__ int ordered(int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }

__global__ void rescale(const float* x, float* out, int cols) {
    __shared__ int highest, lowest;
    long long start = (long long)blockIdx.x * cols;
    float high = x[start], low = high;
    if (threadIdx.x == 0) highest = lowest = ordered(__float_as_int(high));
    __syncthreads();
    for (long long c = threadIdx.x; c < cols; c += blockDim.x) {
        high = fmaxf(high, x[start + c]);
        low = fminf(low, x[start + c]);
    }
    for (int d = 16; d > 0; d /= 2) {
        high = fmaxf(high, __shfl_xor_sync(0xffffffff, high, d));
        low = fminf(low, __shfl_xor_sync(0xffffffff, low, d));
    }
    if (threadIdx.x % 32 == 0) {
        atomicMax(&highest, ordered(__float_as_int(high)));
        atomicMin(&lowest, ordered(__float_as_int(low)));
    }
    __syncthreads();
    high = __int_as_float(ordered(highest));
    low = __int_as_float(ordered(lowest));
    for (long long c = threadIdx.x; c < cols; c += blockDim.x)
        out[start + c] = (x[start + c] - low) / (high - low);
}""")


@right("cuda_rescale")
def rescale_by_integer_atomics(x):
    """Three warps combine their extremes by shared atomics on the floats' bits, put in order."""
    out = torch.empty_like(x)
    rescale_atomic_kernel[len(x), 96](x, out, x.shape[1])
    return out


running_max_warp_kernel = tutorlib.CudaKernel(r"""
#include <math.h>

__global__ void running_max(const float* x, float* out, int rows, int cols) {
    long long row = blockIdx.x * 4LL + threadIdx.y;
    if (row >= rows) return;
    float carry = -INFINITY;
    for (long long first = 0; first < cols; first += 32) {
        long long c = first + threadIdx.x;
        float v = c < cols ? fmaxf(carry, x[row * cols + c]) : carry;
        for (int d = 1; d < 32; d *= 2) v = fmaxf(v, __shfl_up_sync(0xffffffff, v, d));
        if (c < cols) out[row * cols + c] = v;
        carry = __shfl_sync(0xffffffff, v, 31);
    }
}""")


@right("cuda_running_max")
def running_max_with_a_warp_a_row(x):
    """A warp takes a row, spare warps return early, and the low lanes' shuffles go unguarded
    because they give a lane its own value."""
    out, (rows, cols) = torch.empty_like(x), x.shape
    running_max_warp_kernel[(rows + 3) // 4, (32, 4)](x, out, rows, cols)
    return out


compact_ballot_kernel = tutorlib.CudaKernel(r"""
__global__ void compact(const float* x, float* out, int n) {
    unsigned below = (1u << threadIdx.x) - 1;
    long long kept = 0;
    for (long long first = 0; first < n; first += 32) {
        long long i = first + threadIdx.x;
        float v = i < n ? x[i] : 0;
        unsigned votes = __ballot_sync(0xffffffff, v > 0);
        int before = __popc(votes & below);
        if (v > 0) out[kept + before] = v;
        else if (i < n) out[n - 1 - (i - kept - before)] = 0;
        kept += __popc(votes);
    }
}""")


@right("cuda_compact")
def compact_from_both_ends(x):
    """One warp makes one pass by ballots, and each dropped value stores a zero from the far end."""
    out = torch.empty_like(x)
    compact_ballot_kernel[1, 32](x, out, len(x))
    return out


matmul_double_buffered_kernel = tutorlib.CudaKernel(r"""
__global__ void matmul(const float* a, const float* b, float* c, int M, int N, int K) {
    __shared__ float as[2][64][8], bs[2][8][64];
    int t = threadIdx.x, tx = t % 16, ty = t / 16, across = (N - 1) / 64 + 1, side = 0;
    long long top = blockIdx.x / across * 64LL, left = blockIdx.x % across * 64LL;
    float acc[4][4] = {};
    for (long long start = 0; start < K; start += 8, side ^= 1) {
        for (int i = t; i < 512; i += 256) {
            long long row = top + i / 8, ka = start + i % 8;
            long long kb = start + i / 64, col = left + i % 64;
            as[side][i / 8][i % 8] = row < M && ka < K ? a[row * K + ka] : 0;
            bs[side][i / 64][i % 64] = kb < K && col < N ? b[kb * N + col] : 0;
        }
        __syncthreads();
        for (int k = 0; k < 8; ++k) {
            float down[4], along[4];
            for (int i = 0; i < 4; ++i) {
                down[i] = as[side][ty + 16 * i][k];
                along[i] = bs[side][k][tx + 16 * i];
            }
            for (int i = 0; i < 4; ++i)
                for (int j = 0; j < 4; ++j) acc[i][j] = fmaf(down[i], along[j], acc[i][j]);
        }
    }
    for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j) {
            long long row = top + ty + 16 * i, col = left + tx + 16 * j;
            if (row < M && col < N) c[row * N + col] = acc[i][j];
        }
}""")


@right("cuda_register_matmul")
def register_matmul_with_one_barrier_a_slab(a, b):
    """Both shared tiles have two buffers, so a slab needs one barrier, and the grid is flat."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    matmul_double_buffered_kernel[((M + 63) // 64) * ((N + 63) // 64), 256](a, b, c, M, N, K)
    return c
