// What the engine needs from the MPI library around it.
#pragma once

#include <string>
#include <string_view>

#include "chain/chain.hpp"
#include "qp-setup/network.hpp"

namespace qpchain {

class Host : public Directory, public OobChannel {
public:
    // Lets the host's own communication advance. It may call Engine::on_host_progress.
    virtual void progress() = 0;
    // Called on any thread, perhaps with the engine's lock held.
    virtual void print(std::string_view line) = 0;
    // For a parameter that cannot work. Called with no lock held; a real host does not return.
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

// An operation that only the host can apply. Called on an application thread, with no lock held.
class HostReducer {
public:
    virtual ~HostReducer() = default;
    // As a Kernel.
    virtual void reduce(std::byte* out, const std::byte* left, const std::byte* right,
                        std::size_t count) = 0;
};

enum class Outcome : std::uint8_t {
    success,
    mismatch,
    bad_arguments,
    peer_aborted,
    endpoint_failed,
    out_of_memory
};

// Hears that a started call has ended. Called on an application thread, with no lock held.
class Completion {
public:
    virtual ~Completion() = default;
    virtual void complete(Outcome outcome) noexcept = 0;
};

}  // namespace qpchain
