// Registered memory. Nothing is cached here: a mapping lasts exactly as long as its region is held,
// so it cannot outlive its pages. On networks where mapping is dear, UCX caches underneath.
#pragma once

#include <unordered_map>

#include "transport/ucx/wire.hpp"
#include "transport/ucx/worker.hpp"

namespace qpchain::ucx {

class Regions {
public:
    // Without `mapped`, UCX is not told, and peers can write only by message.
    Regions(ucp_context_h context, bool mapped) : context_(context), mapped_(mapped) {}

    // Null if UCX cannot map the memory.
    MemoryHandle add(Bytes memory, Access access);
    // Where a peer's piece goes. Null unless a live, writable region covers it.
    std::byte* target_of(const PieceHeader& piece, std::size_t bytes) const;

    bool are_mapped() const { return mapped_; }
    bool open_to_puts() const { return mapped_ && !writable_.empty(); }
    // Null if the region is not mapped.
    static ucp_mem_h mapping_of(const MemoryRegion* region);

private:
    class Entry;

    ucp_context_h context_;
    bool mapped_;
    std::uint64_t last_id_ = 0;
    std::unordered_map<std::uint64_t, RegionKey> writable_;
};

}  // namespace qpchain::ucx
