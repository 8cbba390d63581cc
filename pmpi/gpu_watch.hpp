// Whether this process could pass a GPU buffer. Public MPI cannot tell one from its address, so any
// buffer may be one once the library is GPU-aware and a GPU runtime is loaded.
#pragma once

#include <atomic>
#include <string>

namespace qpchain::pmpi {

class GpuWatch {
public:
    // After MPI_Init.
    explicit GpuWatch(bool buffers_are_on_host);

    bool is_watching() const { return is_watching_; }
    // Looks again if a library has been loaded since the last look, and returns suspects_buffers().
    // Any thread may call it.
    bool look();
    // Relaxed: a thread that has a GPU buffer has seen its runtime loaded, and looks for itself.
    bool suspects_buffers() const { return has_runtime_.load(std::memory_order_relaxed); }

private:
    const bool is_watching_;
    std::atomic<bool> has_runtime_ = false;
    // The dynamic loader's count of loads at the last look.
    std::atomic<unsigned long long> loads_ = 0;
};

}  // namespace qpchain::pmpi
