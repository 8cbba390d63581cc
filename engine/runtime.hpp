// What the engine needs from the MPI library around it.
#pragma once

#include <string>
#include <string_view>

#include "chain/chain.hpp"
#include "qp-setup/network.hpp"

namespace qpchain {

class Runtime : public Directory {
public:
    virtual OobChannel& oob_channel() = 0;
    // Lets the library's own communication advance. It may call Engine::on_runtime_progress.
    virtual void progress() = 0;
    // Called on any thread, perhaps with the engine's lock held.
    virtual void print(std::string_view line) = 0;
    // For a parameter that cannot work. Called with no lock held; a real library does not return.
    virtual void stop_job(const std::string& cause) = 0;
};

// The processes of a communicator. Called on any thread.
class Members {
public:
    virtual ~Members() = default;

    virtual std::string name() const = 0;
    // Whether an error in a call ends the job.
    virtual bool errors_are_fatal() const = 0;
    virtual Rank own_rank() const = 0;
    virtual Rank size() const = 0;
    virtual PeerId peer_of(Rank rank) const = 0;
    virtual Rank rank_of(PeerId peer) const = 0;
};

// The parts of a call that only the library can do. Called on an application thread.
class DataCallbacks {
public:
    virtual ~DataCallbacks() = default;

    // As a Kernel. It may re-enter the engine, so no lock is held.
    virtual void reduce(std::byte* out, const std::byte* left, const std::byte* right,
                        std::size_t count) = 0;

    // Such a buffer has no address. The engine packs and unpacks the ranges that it needs, which
    // is fastest where one range follows on another. Those two return false if they fail.
    virtual bool needs_packing(Buffer /*buffer*/) const { return false; }
    virtual bool pack(Buffer /*buffer*/, std::uint64_t /*offset*/, std::span<std::byte> /*out*/) {
        return false;
    }
    virtual bool unpack(std::uint64_t /*offset*/, Bytes /*packed*/) { return false; }
    // If each range has a high fixed cost, as on a GPU: the length to aim for. Otherwise 0.
    virtual std::size_t batch_bytes() const { return 0; }
};

enum class Outcome : std::uint8_t {
    success,
    mismatch,
    bad_arguments,
    peer_aborted,
    endpoint_failed,
    out_of_memory,
    // The call is the MPI library's to make. Nothing has been done.
    passed_down,
};

// Hears that a started call has ended. Called on an application thread, with no lock held.
class Completion {
public:
    virtual ~Completion() = default;

    virtual void complete(Outcome outcome) noexcept = 0;
};

}  // namespace qpchain
