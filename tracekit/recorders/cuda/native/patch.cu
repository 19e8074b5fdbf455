// The callbacks that the Compute Sanitizer API inserts before each instruction of interest.
#include <sanitizer_patching.h>

#include "channel.h"

#define READ_REGISTER(name) \
    [] { uint32_t value; asm volatile("mov.u32 %0, %%" name ";" : "=r"(value)); return value; }()
#define CALLBACK extern "C" __device__ __noinline__ SanitizerPatchResult

constexpr unsigned long long NO_SLOT = ~0ull;

template <class T> __device__ volatile T& fresh(T& shared) { return shared; }

// Each warp has a counter of its own, so a plain store tells the host an exact count.
__device__ __forceinline__ void count_left_out(Channel* channel, uint32_t why, Kind kind, bool advances) {
    uint32_t place = (READ_REGISTER("smid") * 64 + READ_REGISTER("warpid")) % WARP_PLACES;
    uint64_t count = atomicAdd(&channel->left_out[why][place], kind != EXIT) + (kind != EXIT);
    if (kind == EXIT || count % 1024 == 0) fresh(channel->ring->left_out[why][place]) = count;
    if (kind == EXIT || (advances && count % 61 == 0)) fresh(channel->ring->advanced) = 1;
}

__device__ __forceinline__ SanitizerPatchResult record(
    void* userdata, uint64_t pc, Kind kind, uint64_t address, uint32_t size, bool advances = false) {
    if (!userdata) return SANITIZER_PATCH_SUCCESS;
    uint32_t tag = uint64_t(userdata) % TAGS;
    auto* channel = reinterpret_cast<Channel*>(uint64_t(userdata) - tag);
    uint32_t mask = __match_any_sync(__activemask(), pc), lane = READ_REGISTER("laneid"), leader = __ffs(mask) - 1;

    unsigned long long number = NO_SLOT;
    if (lane == leader) {
        if (tag >= FIRST_TAG && !fresh(channel->full)) number = atomicAdd(&channel->next, 1);
        else count_left_out(channel, min(tag, uint32_t(PAST_CAP)), kind, advances);
        while (number != NO_SLOT && number >= fresh(channel->room)) {
            __nanosleep(20000);
            if (fresh(channel->ring->full)) fresh(channel->full) = 1;
            atomicMax(&channel->room, fresh(channel->ring->drained) + RING_SLOTS);
        }
    }
    number = __shfl_sync(mask, number, leader);
    if (number == NO_SLOT) return SANITIZER_PATCH_SUCCESS;

    Slot& slot = channel->ring->slots[number % RING_SLOTS];
    slot.addresses[lane] = address;
    if (lane == leader) {
        slot.pc = pc;
        slot.block = blockIdx.x + uint64_t(gridDim.x) * (blockIdx.y + uint64_t(gridDim.y) * blockIdx.z);
        asm volatile("mov.u64 %0, %%gridid;" : "=l"(slot.grid));
        slot.tag = tag;
        slot.mask = mask;
        slot.size = size;
        slot.warp = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / LANES;
        slot.kind = kind;
        slot.advances = advances;
    }
    __syncwarp(mask);
    if (lane == leader) {
        __threadfence_system();
        fresh(slot.ticket) = number + 1;
    }
    __syncwarp(mask);
    return SANITIZER_PATCH_SUCCESS;
}

CALLBACK on_global(void* userdata, uint64_t pc, void* address, uint32_t size, uint32_t flags, const void*) {
    return record(userdata, pc, GLOBAL, uint64_t(address), size, !(flags & SANITIZER_MEMORY_DEVICE_FLAG_READ));
}

CALLBACK on_shared(void* userdata, uint64_t pc, void* address, uint32_t size, uint32_t flags, const void*) {
    return record(userdata, pc, SHARED, uint64_t(address), size, !(flags & SANITIZER_MEMORY_DEVICE_FLAG_READ));
}

CALLBACK on_local(void* userdata, uint64_t pc, void* address, uint32_t size, uint32_t, const void*) {
    return record(userdata, pc, LOCAL, uint64_t(address), size);
}

CALLBACK on_matrix(void* userdata, uint64_t pc, uint32_t row, uint32_t size, uint32_t, uint32_t count, const void*) {
    // Each matrix takes its eight rows from eight lanes.
    if (READ_REGISTER("laneid") >= 8 * count) return SANITIZER_PATCH_SUCCESS;
    return record(userdata, pc, SHARED, row, size);
}

CALLBACK on_copy(void* userdata, uint64_t pc, void* source, uint32_t, uint32_t size) {
    return source ? record(userdata, pc, GLOBAL, uint64_t(source), size) : SANITIZER_PATCH_SUCCESS;
}

CALLBACK on_prefetch(void* userdata, uint64_t pc, void* address, Sanitizer_CacheControlInstructionKind) {
    return record(userdata, pc, PREFETCH, uint64_t(address), 1);
}

CALLBACK on_barrier(void* userdata, uint64_t pc, uint32_t number, uint32_t threads, uint32_t) {
    return record(userdata, pc, BARRIER, number, threads);
}

CALLBACK on_warp_barrier(void* userdata, uint64_t pc, uint32_t) { return record(userdata, pc, WARP_BARRIER, 0, 0); }

// Nothing else tells how much dynamic shared memory a launch has.
CALLBACK on_exit_thread(void* userdata, uint64_t pc) {
    return record(userdata, pc, EXIT, 0, READ_REGISTER("total_smem_size"), true);
}
