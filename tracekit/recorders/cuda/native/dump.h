// The files that a capture writes. Every write goes straight to the kernel, so a crash keeps it.
#pragma once
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string>

inline std::string setting(const char* name) {
    const char* value = getenv((std::string("TRACEKIT_CUDA_") + name).c_str());
    return value ? value : "";
}

inline uint64_t number_setting(const char* name) { return strtoull(setting(name).c_str(), nullptr, 10); }

// Fails if the file exists, unless `append` is set.
inline int open_in_dump(const std::string& name, bool append = false) {
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (append ? O_APPEND : O_EXCL);
    return open((setting("DUMP") + "/" + name).c_str(), flags, 0644);
}

inline bool write_all(int file, const void* data, size_t size) {
    for (auto* at = static_cast<const char*>(data); size;) {
        ssize_t written = write(file, at, size);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return false;
        at += written, size -= written;
    }
    return true;
}

struct Field {
    std::string json;
    Field(const char* name, uint64_t value) : json(std::string("\"") + name + "\":" + std::to_string(value)) {}
    Field(const char* name, const std::string& text) : json(std::string("\"") + name + "\":\"") {
        for (char letter : text) json += letter < ' ' || letter > '~' || letter == '"' || letter == '\\' ? '?' : letter;
        json += '"';
    }
};

// One line of JSON. Threads and processes may all add lines.
inline void log_event(const char* event, std::initializer_list<Field> fields) {
    static int file = open_in_dump("capture.jsonl", true);
    std::string line = "{" + Field("event", event).json;
    for (const Field& field : fields) line += "," + field.json;
    line += "}\n";
    write_all(file, line.data(), line.size());
}
