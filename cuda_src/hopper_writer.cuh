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

// The copy engine drains the slots while the warp goes on to its next tile. It cannot add beta * C.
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
