// The library that the CUDA driver loads into the program. It patches each module, and follows launches and buffers.
#include <cxxabi.h>
#include <fnmatch.h>
#include <sanitizer.h>

#include <set>
#include <sstream>

#include "cubin.h"
#include "drain.h"

namespace {

const std::pair<Sanitizer_InstructionId, const char*> PATCHES[] = {
    {SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS, "on_global"},
    {SANITIZER_INSTRUCTION_SHARED_MEMORY_ACCESS, "on_shared"},
    {SANITIZER_INSTRUCTION_LOCAL_MEMORY_ACCESS, "on_local"},
    {SANITIZER_INSTRUCTION_MATRIX_MEMORY_ACCESS, "on_matrix"},
    {SANITIZER_INSTRUCTION_MEMCPY_ASYNC, "on_copy"},
    {SANITIZER_INSTRUCTION_CACHE_CONTROL, "on_prefetch"},
    {SANITIZER_INSTRUCTION_BARRIER, "on_barrier"},
    {SANITIZER_INSTRUCTION_SYNCWARP, "on_warp_barrier"},
    {SANITIZER_INSTRUCTION_BLOCK_EXIT, "on_exit_thread"},
};

struct Module {
    uint64_t number;
    std::string cubin;
    std::map<std::string, Function> functions;  // empty until the cubin is in the dump
};

struct Context {
    bool has_patches = false;
    Ring* ring = nullptr;
    char* channel = nullptr;
};

bool succeeded(SanitizerResult result, const char* doing) {
    if (result == SANITIZER_SUCCESS) return true;
    const char* text = "unknown error";
    sanitizerGetResultString(result, &text);
    log_event("failure", {{"message", std::string(doing) + ": " + text}});
    return false;
}

// `ns::scan` for `void ns::scan<float>(float*)`.
std::string plain_name(const char* mangled) {
    char* demangled = strncmp(mangled, "_Z", 2) ? nullptr : abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
    std::string name;
    int depth = 0;
    for (const char* at = demangled ? demangled : mangled; *at; at++) {
        if (*at == '<' || *at == '(') depth++;
        else if (*at == '>' || *at == ')') depth--;
        else if (depth == 0 && *at == ' ') name.clear();
        else if (depth == 0) name += *at;
    }
    free(demangled);
    for (size_t at; (at = name.find("::::")) != name.npos;) name.erase(at, 2);
    return name;
}

bool passes_kernel_filter(const char* mangled) {
    std::istringstream patterns(setting("KERNELS"));
    if (patterns.str().empty()) return true;
    std::string name = plain_name(mangled), last = name.substr(name.rfind(':') + 1);
    for (std::string pattern; getline(patterns, pattern);)
        for (const char* form : {mangled, name.c_str(), last.c_str()})
            if (fnmatch(pattern.c_str(), form, 0) == 0) return true;
    return false;
}

class Recorder {
  public:
    const pid_t process = getpid();
    std::recursive_mutex mutex;
    std::atomic<Drain*> drain{nullptr};
    bool creating_context = false;  // what the driver allocates meanwhile is not the program's

    void load(const Sanitizer_ResourceModuleData& loaded) {
        if (is_other_process) return;
        Context& context = contexts[loaded.context];
        if (!context.has_patches) {
            context.has_patches = true;
            succeeded(sanitizerAddPatchesFromFile(setting("PATCHES").c_str(), loaded.context), "loading the patches");
        }
        for (auto [instruction, callback] : PATCHES)
            if (!succeeded(sanitizerPatchInstructions(instruction, loaded.module, callback), callback)) break;
        succeeded(sanitizerPatchModule(loaded.module), "patching a module");
        modules[loaded.module] = {modules_loaded++, std::string(loaded.pCubin, loaded.cubinSize), {}};
    }

    void unload(CUmodule module) { modules.erase(module); }

    void destroy(CUcontext context) {
        if (Ring* ring = contexts[context].ring) drain.load()->remove(ring);
        contexts.erase(context);
    }

    // All the kernels of a graph get the pointer that is set last, so they share a tag and differ in their grid ids.
    void begin_graph() { graph_tag = next_tag(); }

    void launch(const Sanitizer_LaunchData& launch, bool in_graph) {
        if (!launch.functionName || !claim_dump()) return;
        Context& context = contexts[launch.context];
        if (!context.ring && !open_channel(launch.context, launch.hStream, context)) return;
        bool wanted = selected(launch.functionName);
        uint32_t tag = in_graph ? graph_tag : wanted ? next_tag() : FILTERED;
        if (wanted && tag >= FIRST_TAG)
            drain.load()->expect(tag, in_graph ? launch.gridId : Drain::ANY_GRID, announce(launch));
        char* data = context.channel + tag;
        succeeded(sanitizerSetLaunchCallbackData(launch.hLaunch, launch.function, launch.hStream, data), "launching");
    }

    void allocation(const char* event, const Sanitizer_ResourceMemoryData& memory, bool on_host) {
        const char* kind = memory.flags & SANITIZER_MEMORY_FLAG_MODULE ? "globals" : on_host ? "host" : "buffer";
        constexpr uint32_t NOT_ITS_OWN =
            SANITIZER_MEMORY_FLAG_PEER | SANITIZER_MEMORY_FLAG_CG_RUNTIME | SANITIZER_MEMORY_FLAG_CNP;
        if (is_other_process || is_full() || creating_context || memory.flags & NOT_ITS_OWN) return;
        log_event(event, {{"process", uint64_t(process)}, {"address", memory.address}, {"size", memory.size},
                          {"kind", kind}, {"device", uint64_t(std::max(memory.device, 0))}});
    }

  private:
    const uint64_t first_selected = number_setting("FIRST_LAUNCH"), end_selected = number_setting("END_LAUNCH");
    std::map<CUcontext, Context> contexts;
    std::map<CUmodule, Module> modules;
    std::map<Sanitizer_StreamHandle, uint64_t> queues;
    std::set<std::string> kernels;
    uint64_t modules_loaded = 0, launches = 0, matches = 0;
    uint32_t tags = FIRST_TAG, graph_tag = PAST_CAP;
    bool is_other_process = false;

    bool is_full() { return tags == TAGS || (drain && drain.load()->full); }

    uint32_t next_tag() { return is_full() ? PAST_CAP : tags++; }

    // Addresses mean nothing across processes, so the dump belongs to the first that launches a kernel.
    bool claim_dump() {
        if (drain || is_other_process) return !is_other_process;
        int file = open_in_dump("records.bin");
        is_other_process = file < 0;
        log_event(is_other_process ? "other process" : "process", {{"process", uint64_t(process)}});
        if (!is_other_process) drain = new Drain(file);
        return !is_other_process;
    }

    bool open_channel(CUcontext handle, Sanitizer_StreamHandle stream, Context& context) {
        void *ring, *memory;
        if (!succeeded(sanitizerAllocHost(handle, &ring, sizeof(Ring)), "allocating the ring")) return false;
        if (!succeeded(sanitizerAlloc(handle, &memory, 2 * TAGS), "allocating the channel")) return false;
        memset(ring, 0, sizeof(Ring));
        char* channel = static_cast<char*>(memory) + -uintptr_t(memory) % TAGS;
        std::vector<Channel> start(1);
        start[0].room = RING_SLOTS, start[0].ring = static_cast<Ring*>(ring);
        if (!succeeded(sanitizerMemcpyHostToDeviceAsync(channel, start.data(), sizeof(Channel), stream), "starting") ||
            !succeeded(sanitizerStreamSynchronize(stream), "starting"))
            return false;
        context.ring = start[0].ring, context.channel = channel;
        drain.load()->add(context.ring);
        return true;
    }

    bool selected(const char* kernel) {
        if (kernels.insert(kernel).second) log_event("kernel", {{"name", plain_name(kernel)}});
        if (!passes_kernel_filter(kernel)) return false;
        matches++;
        return first_selected < matches && matches <= end_selected;
    }

    uint32_t announce(const Sanitizer_LaunchData& launch) {
        Module& module = modules[launch.module];
        if (module.functions.empty() && !module.cubin.empty()) {
            int file = open_in_dump("module-" + std::to_string(module.number) + ".cubin");
            write_all(file, module.cubin.data(), module.cubin.size());
            close(file);
            module.functions = functions_of(module.cubin);
            module.cubin = {};
        }
        Function& kernel = module.functions[launch.functionName];
        if (!kernel.logged) log_functions(launch, module);
        log_event("launch", {{"kernel", launch.functionName},
                             {"module", module.number},
                             {"blocks", uint64_t(launch.gridDim_x) * launch.gridDim_y * launch.gridDim_z},
                             {"threads", launch.blockDim_x * launch.blockDim_y * launch.blockDim_z},
                             {"registers", kernel.registers},
                             {"device", uint64_t(launch.device)},
                             {"queue", queues.emplace(launch.hStream, queues.size()).first->second}});
        return launches++;
    }

    // The kernel, and those functions that it may call and that are loaded by now.
    void log_functions(const Sanitizer_LaunchData& launch, Module& module) {
        for (auto& [name, function] : module.functions) {
            if (function.logged || (function.is_kernel && name != launch.functionName)) continue;
            uint64_t pc = 0, size = 0;
            sanitizerGetFunctionPcAndSize(launch.module, name.c_str(), &pc, &size);
            function.logged = pc != 0;
            if (function.logged)
                log_event("function", {{"name", name}, {"module", module.number}, {"symbol", function.symbol},
                                       {"pc", pc}, {"size", size}});
        }
    }
};

Recorder* recorder;  // never destroyed: the driver calls back while the process exits

void on_resource(Sanitizer_CallbackId event, const void* data) {
    auto* module = static_cast<const Sanitizer_ResourceModuleData*>(data);
    auto* memory = static_cast<const Sanitizer_ResourceMemoryData*>(data);
    switch (event) {
        case SANITIZER_CBID_RESOURCE_CONTEXT_CREATION_STARTING: recorder->creating_context = true; return;
        case SANITIZER_CBID_RESOURCE_CONTEXT_CREATION_FINISHED: recorder->creating_context = false; return;
        case SANITIZER_CBID_RESOURCE_MODULE_LOADED: return recorder->load(*module);
        case SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING: return recorder->unload(module->module);
        case SANITIZER_CBID_RESOURCE_CONTEXT_DESTROY_STARTING:
            return recorder->destroy(static_cast<const Sanitizer_ResourceContextData*>(data)->context);
        case SANITIZER_CBID_RESOURCE_HOST_MEMORY_ALLOC: return recorder->allocation("allocate", *memory, true);
        case SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_ALLOC:
        case SANITIZER_CBID_RESOURCE_MEMORY_ALLOC_ASYNC: return recorder->allocation("allocate", *memory, false);
        case SANITIZER_CBID_RESOURCE_HOST_MEMORY_FREE:
        case SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_FREE:
        case SANITIZER_CBID_RESOURCE_MEMORY_FREE_ASYNC: return recorder->allocation("free", *memory, false);
    }
}

void on_callback(void*, Sanitizer_CallbackDomain domain, Sanitizer_CallbackId event, const void* data) {
    if (domain == SANITIZER_CB_DOMAIN_SYNCHRONIZE) {
        if (Drain* drain = recorder->drain) drain->flush();
        return;
    }
    std::lock_guard guard(recorder->mutex);
    if (domain == SANITIZER_CB_DOMAIN_RESOURCE) {
        on_resource(event, data);
    } else if (domain == SANITIZER_CB_DOMAIN_LAUNCH && event == SANITIZER_CBID_LAUNCH_BEGIN) {
        recorder->launch(*static_cast<const Sanitizer_LaunchData*>(data), false);
    } else if (domain == SANITIZER_CB_DOMAIN_GRAPHS && event == SANITIZER_CBID_GRAPHS_LAUNCH_BEGIN) {
        recorder->begin_graph();
    } else if (domain == SANITIZER_CB_DOMAIN_GRAPHS && event == SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN) {
        auto* node = static_cast<const Sanitizer_GraphNodeLaunchData*>(data);
        if (node->nodeType == CU_GRAPH_NODE_TYPE_KERNEL && !node->isGraphUpload)
            recorder->launch(node->launchData, true);
    }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
    if (recorder) return 1;
    recorder = new Recorder;
    log_event("injected", {});
    Sanitizer_SubscriberHandle subscriber;
    if (!succeeded(sanitizerSubscribe(&subscriber, on_callback, nullptr), "attaching, which one tool at a time can"))
        return 1;
    for (auto domain : {SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CB_DOMAIN_GRAPHS,
                        SANITIZER_CB_DOMAIN_SYNCHRONIZE})
        sanitizerEnableDomain(1, subscriber, domain);
    atexit([] {
        if (Drain* drain = recorder->drain; drain && getpid() == recorder->process) drain->remove(nullptr);
    });
    return 1;
}
