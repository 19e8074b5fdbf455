// Programs that each isolate one cost which a kernel described by hand cannot show. Values in h100.toml name them.
#include "../harness.h"
using std::to_string;

// Launches in a row
__global__ void nothing() {}

__global__ void bump(float* x) { x[GID] += 1; }

Job launches(int count, int blocks) {
    auto x = zeros<float>(blocks * 256 + 1);
    return {{}, [=] {
                for (int k = 0; k < count; k++) blocks ? bump<<<blocks, 256>>>(x) : nothing<<<1, 32>>>();
            }};
}

Job cleared_between(int count, int bytes) {
    auto x = zeros<char>(bytes);
    return {{}, [=] {
                for (int k = 0; k < count; k++) clear(x, bytes), nothing<<<1, 32>>>();
            }};
}

Job graph(int count, int blocks) {
    auto x = zeros<float>(blocks * 256 + 1);
    cudaStream_t stream;
    cudaGraph_t captured;
    cudaGraphExec_t ready;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int k = 0; k < count; k++) blocks ? bump<<<blocks, 256, 0, stream>>>(x) : nothing<<<1, 32, 0, stream>>>();
    OK(cudaStreamEndCapture(stream, &captured));
    OK(cudaGraphInstantiate(&ready, captured));
    return {{}, [=] { OK(cudaGraphLaunch(ready, 0)); }};
}

// Code that runs once, and so has to be fetched
template <int LENGTH> __global__ void straight(float* x, float a) {
    float v[4] = {a, a + 1, a + 2, a + 3};
#pragma unroll
    for (int k = 0; k < LENGTH; k++) v[k % 4] = fmaf(v[k % 4], a, k);
    x[GID] = v[0] + v[1] + v[2] + v[3];
}

template <int LENGTH> void add_code() {
    for (int blocks : {1, 132})
        add("code." + to_string(LENGTH) + "x" + to_string(blocks), [=] {
            auto x = zeros<float>(blocks * 32);
            return Job{{}, [=] { straight<LENGTH><<<blocks, 32>>>(x, 0.5f); }};
        });
}

// Arithmetic, in WAYS chains that do not depend on each other. A store in each round lets the recorder count them.
enum { FLOATS, INTEGERS, DOUBLES, SHUFFLES, CONVERSIONS, SPECIALS, BARRIERS, SHARED_LOADS, SHARED_ADDS, VOTES };

template <int KIND, int WAYS> __global__ void arithmetic(float* x, int rounds, float a, unsigned b) {
    __shared__ unsigned table[1024];
    float f[WAYS];
    double d[WAYS];
    unsigned u[WAYS];
    table[threadIdx.x] = threadIdx.x;
    for (int w = 0; w < WAYS; w++) f[w] = d[w] = u[w] = threadIdx.x ^ w;
    __syncthreads();
#pragma unroll 1
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int k = 0; k < 32; k++) {
            int w = k % WAYS;
            if (KIND == FLOATS) f[w] = fmaf(f[w], a, a);
            if (KIND == INTEGERS) u[w] = min(u[w] ^ b, b + k);
            if (KIND == DOUBLES) d[w] = fma(d[w], (double)a, 1.5);
            if (KIND == SHUFFLES) f[w] += __shfl_xor_sync(~0u, f[w], 1 + k % 16);
            if (KIND == CONVERSIONS) u[w] = __float2uint_rz(__uint_as_float(u[w]));
            if (KIND == SPECIALS) f[w] = __sinf(f[w]);
            if (KIND == BARRIERS) __syncthreads();
            if (KIND == SHARED_LOADS) u[w] = table[u[w]];
            if (KIND == SHARED_ADDS) atomicAdd(table + (threadIdx.x + k * 32) % 1024, b);
            if (KIND == VOTES) u[w] += __popc(__match_any_sync(~0u, u[w] & b));
        }
        float sum = 0;
        constexpr bool on_floats = KIND == FLOATS || KIND == SHUFFLES || KIND == SPECIALS || KIND == BARRIERS;
        for (int w = 0; w < WAYS; w++) sum += KIND == DOUBLES ? d[w] : on_floats ? f[w] : __uint_as_float(u[w]);
        x[GID] = sum;
        asm volatile("" ::: "memory");
    }
}

template <int KIND, int WAYS> void add_arithmetic(std::string name) {
    for (int threads : {32, 256, 1024})
        add(name + "." + to_string(WAYS) + "x" + to_string(threads), [=] {
            auto x = zeros<float>(threads);
            return Job{{}, [=] { arithmetic<KIND, WAYS><<<1, threads>>>(x, 64, 0.5f, 3); }};
        });
}

template <int KIND> void add_chains(std::string name) { add_arithmetic<KIND, 1>(name), add_arithmetic<KIND, 4>(name); }

// Atomics of each type on a few words. The address comes from memory, so the assembler cannot combine the lanes.
enum { ADD, FETCH_ADD, EXCHANGE, CAS_LOOP, RELOADING_LOOP };

template <class T, int HOW> __global__ void update(const int* at, T* words, T* out) {
    T* word = words + at[GID];
    if constexpr (HOW == ADD) atomicAdd(word, T(1));
    if constexpr (HOW == FETCH_ADD) out[GID] = atomicAdd(word, T(1));
    if constexpr (HOW == EXCHANGE) out[GID] = atomicExch(word, T(GID));
    if constexpr (HOW == CAS_LOOP)
        for (T seen, old = *word; seen = old, (old = atomicCAS(word, seen, seen + 1)) != seen;) {
        }
    if constexpr (HOW == RELOADING_LOOP)
        for (T seen; seen = *(volatile T*)word, atomicCAS(word, seen, seen + 1) != seen;) {
        }
}

struct Targets {
    std::string name;
    int words, apart, together;  // `together` neighbouring lanes take neighbouring words, and the rest is random
};

template <class T, int HOW> void add_updates(std::string group, int threads, std::vector<Targets> each) {
    for (Targets one : each)
        add(group + "." + one.name, [=] {
            auto place = [=](int i) { return (mix(i / one.together) * one.together + i % one.together) % one.words; };
            auto at = filled<int>(threads, [=](int i) { return place(i) * one.apart; });
            auto words = zeros<T>(one.words * one.apart), out = zeros<T>(threads);
            return Job{[=] { clear(words, one.words * one.apart); },
                       [=] { update<T, HOW><<<threads / 256, 256>>>(at, words, out); }};
        });
}

int main(int argc, char** argv) {
    for (int count : {1, 2, 16}) {
        for (int blocks : {0, 1, 1056}) {
            std::string name = to_string(count) + "x" + to_string(blocks);
            add("launches." + name, [=] { return launches(count, blocks); });
            add("graph." + name, [=] { return graph(count, blocks); });
        }
        add("cleared." + to_string(count), [=] { return cleared_between(count, 4096); });
    }
    add_code<16>(), add_code<256>(), add_code<1024>(), add_code<4096>();
    add_chains<FLOATS>("floats"), add_chains<INTEGERS>("integers"), add_chains<DOUBLES>("doubles");
    add_chains<SHUFFLES>("shuffles"), add_chains<CONVERSIONS>("conversions"), add_chains<SPECIALS>("specials");
    add_chains<SHARED_LOADS>("shared_loads"), add_chains<VOTES>("matches");
    add_arithmetic<BARRIERS, 1>("barriers"), add_arithmetic<SHARED_ADDS, 1>("shared_adds");

    std::vector<Targets> few = {{"one", 1, 1, 1},      {"sector", 8, 1, 1},    {"line", 32, 1, 1},
                                {"whole", 32, 1, 32},  {"lines", 4, 32, 1},    {"bins", 512, 1, 1},
                                {"table", 16384, 1, 1}};
    add_updates<unsigned, ADD>("add_u32", 1 << 17, few), add_updates<unsigned, FETCH_ADD>("fetch_u32", 1 << 17, few);
    add_updates<float, ADD>("add_f32", 1 << 17, few), add_updates<float, FETCH_ADD>("fetch_f32", 1 << 17, few);
    add_updates<unsigned long long, ADD>("add_u64", 1 << 17, few), add_updates<double, ADD>("add_f64", 1 << 17, few);
    add_updates<unsigned, EXCHANGE>("exchange", 1 << 17, few);
    std::vector<Targets> many = {{"256", 256, 1, 1},       {"1024", 1024, 1, 1},      {"8192", 8192, 1, 1},
                                 {"apart", 1024, 32, 1},   {"rows", 1024, 1, 32},     {"more_rows", 8192, 1, 32}};
    add_updates<unsigned, CAS_LOOP>("cas_u32", 1 << 15, many);
    add_updates<unsigned long long, CAS_LOOP>("cas_u64", 1 << 15, many);
    add_updates<unsigned, RELOADING_LOOP>("reload_u32", 1 << 15, many);
    add_updates<unsigned, CAS_LOOP>("cas_few", 1024, {{"one", 1, 1, 1}, {"lines", 4, 32, 1}});
    add_updates<unsigned, RELOADING_LOOP>("reload_few", 1024, {{"one", 1, 1, 1}, {"lines", 4, 32, 1}});
    return harness(argc, argv);
}
