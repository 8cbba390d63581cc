#include "transport/ucx/regions.hpp"

#include "support/memcheck.hpp"

namespace qpchain::ucx {

class Regions::Entry final : public MemoryRegion {
public:
    explicit Entry(Regions& owner) : owner_(owner), id_(++owner.last_id_) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() override {
        owner_.writable_.erase(id_);
        if (mapping_) library.ucp_mem_unmap(owner_.context_, mapping_);
    }

    Bytes remote_key() const override { return key_; }
    // Every mapping allows local reads.
    bool serves_as_source() const override { return true; }
    ucp_mem_h mapping() const { return mapping_; }

    bool map(Bytes memory, Access access) {
        ucp_mem_map_params_t params{};
        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_PROT;
        params.address = const_cast<std::byte*>(memory.data());
        params.length = memory.size();
        params.prot = UCP_MEM_MAP_PROT_LOCAL_READ;
        if (access == Access::remote_write) {
            params.prot |= UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE;
            mark_as_defined(memory);
        }
        ucp_mem_h made = nullptr;
        if (library.ucp_mem_map(owner_.context_, &params, &made) != UCS_OK) return false;
        mapping_ = made;
        return true;
    }

    void open_to_peers(Bytes memory) {
        const RegionKey key{id_, reinterpret_cast<std::uintptr_t>(memory.data()), memory.size()};
        owner_.writable_.emplace(id_, key);
        Blob contents = blob_of(key);
        void* packed = nullptr;
        std::size_t bytes = 0;
        // With many devices UCP's key may not fit. Peers then write by message.
        if (mapping_ &&
            library.ucp_rkey_pack(owner_.context_, mapping_, &packed, &bytes) == UCS_OK) {
            const Owned<void, &Library::ucp_rkey_buffer_release> owner(packed);
            if (sizeof(std::uint64_t) + sizeof key + bytes <= max_remote_key_bytes) {
                append(contents, {static_cast<const std::byte*>(packed), bytes});
            }
        }
        key_ = seal(contents);
    }

private:
    Regions& owner_;
    std::uint64_t id_;
    ucp_mem_h mapping_ = nullptr;
    Blob key_;
};

MemoryHandle Regions::add(Bytes memory, Access access) {
    auto entry = std::make_shared<Entry>(*this);
    if (mapped_ && !memory.empty() && !entry->map(memory, access)) return nullptr;
    if (access == Access::remote_write) entry->open_to_peers(memory);
    return entry;
}

std::byte* Regions::target_of(const PieceHeader& piece, std::size_t bytes) const {
    const auto found = writable_.find(piece.region);
    if (found == writable_.end() || !found->second.covers(piece.address, bytes)) return nullptr;
    return reinterpret_cast<std::byte*>(piece.address);
}

ucp_mem_h Regions::mapping_of(const MemoryRegion* region) {
    return region ? static_cast<const Entry*>(region)->mapping() : nullptr;
}

}  // namespace qpchain::ucx
