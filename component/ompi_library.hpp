// Open MPI as the core's MPI library.
#pragma once

#include <unordered_map>

#include "component/memory_hooks.hpp"
#include "component/pml_channel.hpp"
#include "core/front_end.hpp"

namespace qpchain {

class Context;

// Valid between qpchain_job_begin and qpchain_job_end.
Context& the_context();

class OmpiLibrary final : public MpiLibrary {
public:
    explicit OmpiLibrary(const qpchain_process& process)
        : process_(process), pml_(process.job_size) {}

    PmlChannel& oob_channel() override { return pml_; }
    void progress() override { qpchain_ompi_progress(); }
    void print(std::string_view line) override { print_line(line); }
    // Gives the job one message, though many ranks may have found the same fault.
    void stop_job(const std::string& cause) override;

    PeerLocation locate(PeerId peer) override;
    TopologyDigest digest_topology() override { return digest_of_topology(*this, process_); }
    std::uint32_t node_of(PeerId peer) override;
    Locality locality_of(PeerId peer) override;
    std::string binding_of(PeerId peer) override;
    std::optional<shm::BoardAddress> board_of(PeerId peer) override;

    qpchain_type_layout layout_of(qpchain_handle type) const override;
    std::optional<Element> element_of(qpchain_handle type) const override;
    std::unique_ptr<Convertor> open_convertor(Direction direction, const void* address,
                                              std::size_t count, qpchain_handle type) override;
    Operation operation_of(qpchain_handle op) const override;
    bool commutes(qpchain_handle op) const override;
    void reduce(qpchain_handle op, const void* in, void* inout, std::size_t count,
                qpchain_handle type) override;
    void retain(qpchain_handle object) override;
    void release(qpchain_handle object) override;

    bool has_devices() const override { return qpchain_ompi_has_devices(); }
    bool is_on_device(const void* address) const override {
        return qpchain_ompi_on_device(address);
    }
    MemoryWatcher* memory_watcher(TransportKind kind) override {
        return kind != TransportKind::ucx || watcher_.serves_ucx() ? &watcher_ : nullptr;
    }

private:
    bool is_local(PeerId peer) { return node_of(peer) == node_of(process_.rank); }

    const qpchain_process process_;
    PmlChannel pml_;
    OmpiMemoryWatcher watcher_;
    // A node's label is the first of its processes that was asked about.
    std::unordered_map<std::string, PeerId> first_seen_on_;
    std::vector<std::optional<std::uint32_t>> nodes_;
    std::unordered_map<PeerId, Locality> localities_;
};

}  // namespace qpchain
