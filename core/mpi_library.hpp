// All that the core needs from an MPI library. Each front end implements it, and so do the tests.
#pragma once

#include <memory>
#include <optional>

#include "collectives/call.hpp"
#include "collectives/topology.hpp"
#include "core/arguments.h"
#include "core/settings.hpp"
#include "engine/host/kernels/kernels.hpp"
#include "engine/runtime.hpp"
#include "transport/shm/board.hpp"

namespace qpchain {

// Packs, or unpacks, ranges of some elements of a datatype. It may reach device memory.
class Convertor {
public:
    virtual ~Convertor() = default;

    // `offset` counts packed bytes, and may lie within an element. It is fastest if the range
    // follows on the last. False if it fails.
    virtual bool convert(std::uint64_t offset, std::byte* packed, std::size_t bytes) = 0;
};

enum class Direction : std::uint8_t { pack, unpack };

class MpiLibrary : public Runtime {
public:
    // Where the job's processes run. The labels are arbitrary, and the last two are asked only
    // about this node's processes. The caller holds the engine's guard.
    virtual std::uint32_t node_of(PeerId peer) = 0;
    virtual Locality locality_of(PeerId peer) = 0;
    // As in NodeAssignment::bindings.
    virtual std::string binding_of(PeerId peer) = 0;
    // Of the BoardFile that a process of this node has made. Nothing if it has none, or has not yet
    // said so.
    virtual std::optional<shm::BoardAddress> board_of(PeerId peer) = 0;

    virtual qpchain_type_layout layout_of(qpchain_handle type) const = 0;
    // Nothing unless the type is predefined and the kernels know it.
    virtual std::optional<Element> element_of(qpchain_handle type) const = 0;
    virtual std::unique_ptr<Convertor> open_convertor(Direction direction, const void* address,
                                                      std::size_t count, qpchain_handle type) = 0;

    virtual Operation operation_of(qpchain_handle op) const = 0;
    virtual bool commutes(qpchain_handle op) const = 0;
    // inout = in op inout, on elements that lie as their type says.
    virtual void reduce(qpchain_handle op, const void* in, void* inout, std::size_t count,
                        qpchain_handle type) = 0;
    // For a derived datatype or an operation that a call needs after its caller may have freed it.
    virtual void retain(qpchain_handle object) = 0;
    virtual void release(qpchain_handle object) = 0;

    // Whether the library accepts device buffers at all, and whether an address is in one.
    virtual bool has_devices() const = 0;
    virtual bool is_on_device(const void* address) const = 0;
    // What tells that transport of released pages; null if nothing does.
    virtual MemoryWatcher* memory_watcher(TransportKind kind) = 0;
};

// One of the library's intracommunicators, within one job.
class Communicator {
public:
    struct Identity {
        // In a context: no other communicator of the job has had it, or will.
        static constexpr std::uint64_t never_reused = std::uint64_t{1} << 63;

        // The same on all its ranks, and different for any two that are alive on the same group.
        std::uint64_t context = 0;
        // Communicators that are alive at once and equal in this have the same ranks.
        const void* group = nullptr;
        Rank rank = 0;
        Rank size = 0;
    };

    virtual ~Communicator() = default;

    // The first two are called on any thread. The name may be empty.
    virtual std::string name() const = 0;
    virtual bool errors_are_fatal() const = 0;
    virtual PeerId process_of(Rank rank) const = 0;
    // Fills in the sources, the destinations and whether they are Cartesian.
    virtual void list_neighbours(Call& call) const = 0;
};

}  // namespace qpchain
