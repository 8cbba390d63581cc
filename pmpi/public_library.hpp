// Any MPI library, seen through its public interface, as the core's MPI library.
#pragma once

#include "core/front_end.hpp"
#include "pmpi/gpu_watch.hpp"
#include "pmpi/layouts.hpp"
#include "pmpi/message_channel.hpp"
#include "pmpi/placement.hpp"
#include "pmpi/predefined.hpp"

namespace qpchain::pmpi {

// Ends the job.
[[noreturn]] void abort_job();

class PublicLibrary final : public MpiLibrary {
public:
    // Collective. `comm` is qpchain's own duplicate of MPI_COMM_WORLD, and returns errors.
    PublicLibrary(MPI_Comm comm, const Settings& settings, bool buffers_are_on_host)
        : comm_(comm), placement_(comm, settings), channel_(comm), gpu_(buffers_are_on_host) {}

    const qpchain_process& process() const { return placement_.process(); }
    const NumberTypes& numbers() const { return numbers_; }
    GpuWatch& gpu() { return gpu_; }
    // Whether the library would take a message of this type.
    bool is_valid(MPI_Datatype type) const;

    MessageChannel& oob_channel() override { return channel_; }
    void progress() override;
    void print(std::string_view line) override { print_line(line); }
    void stop_job(const std::string& cause) override;

    PeerLocation locate(PeerId peer) override { return placement_.locate(peer); }
    TopologyDigest digest_topology() override { return digest_of_topology(*this, process()); }
    std::uint32_t node_of(PeerId peer) override { return placement_.node_of(peer); }
    Locality locality_of(PeerId peer) override { return placement_.locality_of(peer); }
    // Only the placing of a progress thread asks, and blocking calls have none.
    std::string binding_of(PeerId /*peer*/) override { return {}; }
    std::optional<shm::BoardAddress> board_of(PeerId /*peer*/) override {
        return placement_.board();
    }

    qpchain_type_layout layout_of(qpchain_handle type) const override {
        return layouts_.of(object_of<MPI_Datatype>(type));
    }
    std::optional<Element> element_of(qpchain_handle type) const override;
    std::unique_ptr<Convertor> open_convertor(Direction direction, const void* address,
                                              std::size_t count, qpchain_handle type) override;
    Operation operation_of(qpchain_handle op) const override {
        return pmpi::operation_of(object_of<MPI_Op>(op));
    }
    bool commutes(qpchain_handle op) const override;
    void reduce(qpchain_handle op, const void* in, void* inout, std::size_t count,
                qpchain_handle type) override;
    // A blocking call does not outlast its arguments.
    void retain(qpchain_handle /*object*/) override {}
    void release(qpchain_handle /*object*/) override {}

    // The core then leaves every buffer to MPI_Pack and MPI_Unpack, which can tell.
    bool has_devices() const override { return gpu_.suspects_buffers(); }
    bool is_on_device(const void* /*address*/) const override { return has_devices(); }
    // Public MPI tells nobody of released pages, so no registration is cached.
    MemoryWatcher* memory_watcher(TransportKind /*kind*/) override { return nullptr; }

private:
    MPI_Comm comm_;
    Placement placement_;
    NumberTypes numbers_;
    Layouts layouts_;
    MessageChannel channel_;
    GpuWatch gpu_;
};

}  // namespace qpchain::pmpi
