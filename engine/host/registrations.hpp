// Registers a call's buffers for zero-copy writes: each once, however many tasks use it.
#pragma once

#include <utility>
#include <vector>

#include "chain/chain.hpp"
#include "transport/transport.hpp"

namespace qpchain {

// The stretches of its buffers that a chain uses. Blocks that lie a page or more apart are in
// different extents, since the memory between them need not exist.
class Extents {
public:
    struct Extent {
        Place start;
        std::uint64_t bytes = 0;
        bool is_stored_to = false;  // by a wait, so that a peer may come to write to it
    };

    explicit Extents(const Chain& chain);

    std::size_t size() const { return extents_.size(); }
    std::size_t index_of(const Place& place) const;
    const Extent& operator[](std::size_t index) const { return extents_[index]; }

private:
    std::vector<Extent> extents_;  // in ascending order
};

class Registrations {
public:
    // `start` is the address of the extent. Null if it cannot be registered.
    MemoryHandle find_or_add(Transport& transport, const Extents& extents, std::size_t index,
                             std::byte* start, Access access);
    void clear() {
        if (std::exchange(is_empty_, true)) return;
        for (std::vector<Entry>& entries : by_extent_) entries.clear();
    }

private:
    struct Entry {
        Transport* transport;
        Access access;
        MemoryHandle handle;
    };

    std::vector<std::vector<Entry>> by_extent_;
    bool is_empty_ = true;
};

}  // namespace qpchain
