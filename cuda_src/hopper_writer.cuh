// Takes a warp's 16 rows of sums from wgmma's register layout to C, by way of shared memory.
#pragma once
#include "hopper.cuh"
#include "matrix.cuh"

// wgmma leaves each thread pairs of neighbouring columns: sums[i] is at this place in the warp's rows.
__device__ inline int row_of_sum(int i) { return threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
__device__ inline int column_of_sum(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// 16 rows of 128 bytes. The swizzle is TMA's, and spreads a column over all banks.
struct alignas(1024) Slot {
    unsigned char bytes[16 * 128];

    template <class Item>
    __device__ Item* at(int row, int column) {
        return (Item*)&bytes[row * 128 + (column * sizeof(Item) ^ row % 8 * 16)];
    }

    // Fills the slot from the sums that start at `sums`.
    template <class Item, class Sum>
    __device__ void fill(const Sum* sums, Sum factor) {
#pragma unroll
        for (int i = 0; i < 64 / sizeof(Item); i += 2)
            *(Vector<Item, 2>*)at<Item>(row_of_sum(i), column_of_sum(i)) = {Item(factor * sums[i]),
                                                                            Item(factor * sums[i + 1])};
    }
};

// A warp's 16 rows of C as they were, for beta. C must be made of aligned 16-byte vectors.
// The first EARLY slots' worth is asked for at once, and so can arrive during the products.
template <class T, int TILE_N, int EARLY>
struct OldRows {
    static constexpr int COLUMNS = 128 / sizeof(T), PARTS = TILE_N / COLUMNS, IN_FLIGHT = EARLY ? 4 : 2;
    uint4 held[PARTS][4] = {};
    const T* first;
    Index row_stride;
    int rows_left, columns_left;

    // Eight lanes cover a slot's row, so a lane's four vectors lie four rows apart.
    __device__ static int row() { return threadIdx.x % 32 / 8; }
    __device__ static int column() { return threadIdx.x % 8 * (COLUMNS / 8); }

    __device__ OldRows(Matrix<T> C, Index top, Index left) {
        first = &C.at(top + row(), left + column()), row_stride = C.row_stride;
        rows_left = C.rows - top - row(), columns_left = C.columns - left - column();
        fetch(0, EARLY);
    }

    __device__ void fetch(int part, int end) {
#pragma unroll
        for (; part < min(end, PARTS); ++part)
#pragma unroll
            for (int j = 0; j < 4; ++j)
                if (4 * j < rows_left && part * COLUMNS < columns_left)
                    held[part][j] = *(const uint4*)(first + 4 * j * row_stride + part * COLUMNS);
    }

    // sums = alpha * sums + beta * C. The slot takes C from memory's layout to that of the sums.
    template <class Sum>
    __device__ void add_to(Sum (&sums)[TILE_N / 2], Scaling<Sum> scaling, Slot& slot) {
        fetch(EARLY, IN_FLIGHT);
        tma_store_wait<0>();
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            __syncwarp();  // the slot has been sent or read before anyone refills it
#pragma unroll
            for (int j = 0; j < 4; ++j) *(uint4*)slot.at<T>(row() + 4 * j, column()) = held[part][j];
            fetch(part + IN_FLIGHT, part + IN_FLIGHT + 1);
            __syncwarp();  // and is whole before anyone reads it
#pragma unroll
            for (int i = 0; i < COLUMNS / 2; i += 2) {
                Vector<T, 2> old = *(Vector<T, 2>*)slot.at<T>(row_of_sum(i), column_of_sum(i));
                Sum* pair = &sums[part * COLUMNS / 2 + i];
                pair[0] = scaling.apply(pair[0], old[0]), pair[1] = scaling.apply(pair[1], old[1]);
            }
        }
    }
};

// The copy engine drains the slots while the warp goes on to its next tile.
template <class T, class Sum, int SLOTS, int COUNT>
__device__ void write_by_tma(const Sum (&sums)[COUNT], Sum alpha, Slot (&slots)[SLOTS], unsigned& slots_used,
                             const TensorMap& map, Corner corner) {
    constexpr int COLUMNS = 128 / sizeof(T);
    bool leader = threadIdx.x % 32 == 0;
#pragma unroll
    for (int i = 0; i < COUNT; i += COLUMNS / 2, corner.column += COLUMNS) {
        Slot& slot = slots[slots_used++ % SLOTS];
        if (leader) tma_store_wait<SLOTS - 1>();
        __syncwarp();  // the slot's last store has left before anyone refills it
        slot.fill<T>(&sums[i], alpha);
        fence_for_tma();
        __syncwarp();  // the slot is whole before it is sent
        if (leader) tma_store(map, corner, shared_address(&slot));
    }
}

// Any strides, any alignment and any beta: the warp's lanes write neighbouring elements.
template <class T, class Sum, int COUNT>
__device__ void write_by_warp(const Sum (&sums)[COUNT], Scaling<Sum> scaling, Slot& slot, Matrix<T> C,
                              Index top, Index left) {
    constexpr int COLUMNS = 128 / sizeof(Sum), ROW_STEP = 32 / COLUMNS;
    int column = threadIdx.x % COLUMNS, first_row = threadIdx.x % 32 / COLUMNS;
#pragma unroll
    for (int i = 0; i < COUNT; i += COLUMNS / 2, left += COLUMNS) {
        slot.fill<Sum>(&sums[i], Sum(1));
        __syncwarp();  // the slot is whole before anyone reads it
        int rows = left + column < C.columns ? max(min(C.rows - top, 16ll), 0ll) : 0;
        T* to = &C.at(top + first_row, left + column);
        Sum values[16 / ROW_STEP];
#pragma unroll
        for (int j = 0; j < 16 / ROW_STEP; ++j) values[j] = *slot.at<Sum>(first_row + j * ROW_STEP, column);
        auto write = [&](Scaling<Sum> scaling) {
            // All loads come first: one that follows a store would have to wait for it.
            T old[16 / ROW_STEP] = {};
#pragma unroll
            for (int j = 0; j < 16 / ROW_STEP; ++j)
                if (scaling.beta != 0 && first_row + j * ROW_STEP < rows) old[j] = to[j * ROW_STEP * C.row_stride];
#pragma unroll
            for (int j = 0; j < 16 / ROW_STEP; ++j, to += ROW_STEP * C.row_stride)
                if (first_row + j * ROW_STEP < rows) *to = T(scaling.apply(values[j], old[j]));
        };
        // With a constant beta, the usual case compiles to a bare run of stores.
        if (scaling.beta == 0) write({scaling.alpha, 0});
        else write(scaling);
        __syncwarp();  // and read before it is refilled
    }
}
