"""Whole kernels that use the C++ language and the memory spaces."""

import numpy as np
import pytest

TILED = """
extern "C" __global__ void k(const float* A, const float* B, float* C, int M, int N, int K) {
    __shared__ float a_tile[16][16], b_tile[16][16];
    int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 16 + ty, col = blockIdx.x * 16 + tx;
    float sum = 0;
    for (int k0 = 0; k0 < K; k0 += 16) {
        a_tile[ty][tx] = row < M && k0 + tx < K ? A[row * K + k0 + tx] : 0;
        b_tile[ty][tx] = col < N && k0 + ty < K ? B[(k0 + ty) * N + col] : 0;
        __syncthreads();
        for (int i = 0; i < 16; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
        __syncthreads();
    }
    if (row < M && col < N) C[row * N + col] = sum;
}"""


@pytest.mark.parametrize("m, n, k", [(1, 1, 1), (37, 21, 53), (200, 180, 17)])
def test_tiled_product(run, rng, m, n, k):
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((m, k), (k, n)))
    c = np.zeros((m, n), np.float32)
    run(TILED, a, b, c, *np.int32([m, n, k]), grid=(-(-n // 16), -(-m // 16)), block=(16, 16))
    np.testing.assert_array_equal(c, a @ b)


def test_every_thread_of_a_three_dimensional_launch_knows_its_place(run):
    out = np.zeros((3, 40, 50, 2, 3, 5), np.int32)
    source = """__global__ void k(int* out) {
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        out[i] += i;
    }"""
    run(source, out, grid=(50, 40, 3), block=(5, 3, 2))
    np.testing.assert_array_equal(out.ravel(), np.arange(out.size))


def test_structs_variables_and_local_arrays(run):
    source = """
    struct Pair { int values[4]; char small; double scale; };
    __constant__ short table[4] = {-1, 2, -3, 4};
    __device__ int offset = 100;
    __device__ int* pointers[2] = {nullptr, &offset};
    __device__ __noinline__ Pair bump(Pair pair, int i) { pair.values[i] += pair.small; return pair; }
    __global__ void k(Pair pair, double* out) {
        int i = threadIdx.x % 4, squares[8];
        for (int j = 0; j < 8; ++j) squares[(j + i) % 8] = j * j;
        out[threadIdx.x] = bump(pair, i).values[i] * pair.scale + table[i] + *pointers[1] + squares[2 * i];
    }"""
    layout = np.dtype([("values", "i4", 4), ("small", "i1"), ("scale", "f8")], align=True)
    out, i = np.zeros(32), np.arange(32) % 4
    run(source, np.array([([10, 20, 30, 40], -2, 0.5)], layout).tobytes(), out)
    np.testing.assert_array_equal(out, (10 * i + 8) / 2 + np.array([-1, 2, -3, 4])[i] + 100 + i * i)


def test_recursion_function_pointers_and_switch(run):
    source = """
    __device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    __device__ int twice(int n) { return 2 * n; }
    __device__ int (*functions[2])(int) = {fibonacci, twice};
    __global__ void k(int* out) {
        int i = threadIdx.x, value = functions[i % 2](i);
        switch (i) {
            case 0: value += 7; break;
            case 1: return;
            case 2: value *= 5;
            case 3: value -= 1; break;
            case 4: out[9] = 9; break;
            case 5: value = -value; break;
        }
        out[i] = value;
    }"""
    out = np.zeros(10, np.int32)
    run(source, out, block=9)
    assert out.tolist() == [7, 0, 4, 5, 3, -10, 8, 14, 21, 9]


def test_one_load_reaches_several_spaces(run):
    source = """__global__ void k(const int* in, int* out) {
        __shared__ int fixed[32];
        extern __shared__ int dynamic[];
        int i = threadIdx.x, own[2] = {-i, -i};
        fixed[i] = 100 + i;
        dynamic[i] = 200 + i;
        __syncthreads();
        const int* choices[4] = {in + i, fixed + 31 - i, dynamic + 31 - i, own + in[1]};
        out[i] = *choices[in[i] % 4];
    }"""
    i, out = np.arange(32, dtype=np.int32), np.zeros(32, np.int32)
    run(source, i, out, shared=128)
    np.testing.assert_array_equal(out, np.choose(i % 4, [i, 131 - i, 231 - i, -i]))


def test_vector_loads_and_stores(run, rng):
    source = """__global__ void k(const float4* in, float4* out, const char4* bytes, int2* sums) {
        float4 v = __ldg(in + threadIdx.x);
        out[threadIdx.x] = make_float4(v.w, v.z, v.y, v.x);
        char4 c = bytes[threadIdx.x];
        if (threadIdx.x % 3) sums[threadIdx.x] = make_int2(c.x + c.y, c.z + c.w);
    }"""
    floats, small = rng.random((32, 4), np.float32), rng.integers(-128, 128, (32, 4), np.int8)
    out, sums = np.zeros_like(floats), np.zeros((32, 2), np.int32)
    run(source, floats, out, small, sums)
    np.testing.assert_array_equal(out, floats[:, ::-1])
    np.testing.assert_array_equal(sums, small.reshape(32, 2, 2).sum(2) * (np.arange(32) % 3 > 0)[:, None])


def test_asynchronous_copies_fill_with_zeros(run):
    if run.device.properties.capability < (8, 0):
        pytest.skip("needs sm_80")
    source = r"""__global__ void k(const unsigned char* in, uint4* out) {
        __shared__ uint4 tile[17];
        unsigned to = __cvta_generic_to_shared(tile + threadIdx.x);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(in), "r"(threadIdx.x));
        asm volatile("cp.async.wait_all;" ::: "memory");
        out[threadIdx.x] = tile[threadIdx.x];
    }"""
    data, out = np.arange(1, 17, dtype=np.uint8), np.ones((17, 16), np.uint8)
    run(source, data, out, block=17)
    np.testing.assert_array_equal(out, data * (np.arange(16) < np.arange(17)[:, None]))


def test_printf_with_a_format_and_a_local_string_for_each_thread(emulate, capsys):
    source = r"""#include <stdio.h>
    __global__ void k(int* taken) {
        int i = threadIdx.x;
        char name[] = {char('a' + i), 0};
        if (i != 2) taken[i] = printf(i % 2 ? "%*d %s 5%\n" : "plain\n", 2 + i, i, name);
    }"""
    taken = np.full(5, -1, np.int32)
    emulate(source, taken, block=5)
    assert capsys.readouterr().out.splitlines() == ["plain", "  1 b 5%", "    3 d 5%", "plain"]
    assert taken.tolist() == [0, 3, -1, 3, 0]


def test_printf(emulate, capsys):
    source = r"""#include <stdio.h>
    __global__ void k() {
        int i = threadIdx.x;
        printf("%d|%5.2f|%s|%c|%llx|%u|%-3hd|%%\n",
               -i, i + 0.5f, i ? "yes" : "no", 'a' + i, 1ULL << 40, -1, (short)7);
    }"""
    emulate(source, block=2)
    assert capsys.readouterr().out.splitlines() == [
        "0| 0.50|no|a|10000000000|4294967295|7  |%",
        "-1| 1.50|yes|b|10000000000|4294967295|7  |%",
    ]
