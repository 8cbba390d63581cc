// The three buffers of one call, as packed bytes. Most lie in memory as they are. The others are
// reached a range at a time through DataCallbacks, so a derived datatype or a GPU buffer needs no
// second copy of the message.
#pragma once

#include "engine/host/host_plan.hpp"

namespace qpchain {

// Fails the call, where an Error would fail the endpoint.
struct PackFailure : std::exception {};

class CallBuffers {
public:
    // What a task does in one turn.
    static constexpr std::uint64_t slice_bytes = 32 * KiB;

    explicit CallBuffers(Recycler& memory) : memory_(memory) {}

    void bind(HostPlan& plan, const Operands& operands, std::byte* scratch);
    void release_registrations() { registrations_.clear(); }

    DataCallbacks* callbacks() const { return callbacks_; }
    bool packs() const { return needs_packing_[0] || needs_packing_[1]; }
    bool has_address(const Place& place) const {
        return !needs_packing_[static_cast<std::size_t>(place.buffer)];
    }
    std::byte* address(const Place& place, std::uint64_t offset = 0) const {
        return addresses_.at(place, offset);
    }
    // The length in which a place is best read or written; 0 if any will do.
    std::uint64_t batch_bytes(const Place& place) const {
        return has_address(place) ? 0 : callbacks_->batch_bytes();
    }
    // Null if the place has no address, or cannot be registered.
    MemoryHandle register_memory(Transport& transport, const Place& place, Access access);

    // These throw PackFailure.
    void read(const Place& place, std::uint64_t offset, std::span<std::byte> out) const;
    void write(const Place& place, Bytes bytes) const;
    // The bytes where they lie, or else a packed copy, which `copy` then owns.
    const std::byte* view(const Place& place, std::uint64_t offset, std::uint64_t bytes,
                          Recycler::Pointer<std::byte>& copy) const;
    // Both write to the task's target. The second needs a kernel.
    void store(const Task& task, std::uint64_t offset, Bytes bytes) const;
    void reduce(const Task& task, std::uint64_t offset, const std::byte* left,
                const std::byte* right, std::uint64_t bytes) const;
    // Does with incoming bytes what a wait says.
    void apply(const Task& task, std::uint64_t offset, Bytes incoming) const;

private:
    bool bypasses_cache(const Task& task) const;

    Recycler& memory_;
    HostPlan* plan_ = nullptr;
    Addresses addresses_;
    DataCallbacks* callbacks_ = nullptr;
    std::array<bool, buffer_count> needs_packing_{};
    Registrations registrations_;
};

}  // namespace qpchain
