// What the GPU and the host share. Warps fill a ring in pinned host memory while a host thread empties it, so no
// launch is waited for, kernels that wait for each other still overlap, and a crash loses only the last instant.
#pragma once
#include <cstdint>

// Part of the dump's format: see dump.py.
enum Kind : uint8_t { GLOBAL, SHARED, LOCAL, PREFETCH, BARRIER, WARP_BARRIER, EXIT };

constexpr uint32_t LANES = 32;
constexpr uint64_t RING_SLOTS = 1 << 17;
constexpr uint32_t WARP_PLACES = 256 * 64;  // by SM and warp slot

// Callbacks get one pointer. It points into the channel's aligned allocation, and its offset is a tag that stands for
// a launch, or for all the kernels of one launch of a graph.
constexpr uint64_t TAGS = 1 << 22;
enum : uint32_t { FILTERED, PAST_CAP, FIRST_TAG };  // the first two tags only count events

struct Slot {
    uint64_t addresses[LANES];
    uint64_t pc, block, grid;
    uint32_t tag, mask, size;
    uint16_t warp;
    Kind kind;
    bool advances;
    uint64_t ticket;  // the slot's number from 1, written last
};

struct Ring {
    Slot slots[RING_SLOTS];
    uint64_t left_out[FIRST_TAG][WARP_PLACES];
    uint64_t drained;
    uint32_t full;  // the cap is reached
    uint32_t advanced;  // a warp that is not being recorded has stored or ended
};

struct Channel {
    unsigned long long next, room;
    uint32_t full;
    Ring* ring;
    unsigned long long left_out[FIRST_TAG][WARP_PLACES];
};
