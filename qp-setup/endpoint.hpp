// Everything between this process and one peer: a channel for each role, shared by all the
// communicators that hold both.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>

#include "qp-setup/channel.hpp"
#include "qp-setup/handshake.hpp"

namespace qpchain {

class Endpoint;

// What the layer above hears from endpoints. It may throw Error to fail the endpoint.
class EndpointListener {
public:
    virtual ~EndpointListener() = default;

    // These two may defer a message only without `must_take`.
    virtual MatchResult on_signal(Endpoint& endpoint, std::uint32_t signal, bool must_take) = 0;
    virtual MatchResult on_data(Endpoint& endpoint, const Arrival& arrival, bool must_take) = 0;
    virtual void on_write(Endpoint& endpoint, std::uint32_t token) = 0;
    virtual void on_notice(Endpoint& endpoint, Bytes notice) = 0;
    // The endpoint's queue pairs are gone by now. Must not throw.
    virtual void on_failure(Endpoint& endpoint) = 0;
};

struct PeerLocation {
    // For messages: "host n7, PID 4242".
    std::string describe() const { return cat("host ", host, ", PID ", pid); }

    std::string host;
    bool same_node = false;
    // 0 if the process has not loaded qpchain.
    std::uint32_t pid = 0;
};

// For messages: "world rank 3 (host n7, PID 4242)".
inline std::string describe_process(PeerId peer, const PeerLocation& location) {
    return cat("world rank ", peer, " (", location.describe(), ")");
}

class Endpoint {
public:
    Endpoint(Network& network, PeerId peer, std::size_t index, PeerLocation location);

    PeerId peer() const { return peer_; }
    // Its place in Network::endpoints().
    std::size_t index() const { return index_; }
    const PeerLocation& location() const { return location_; }
    std::string describe_peer() const { return describe_process(peer_, location_); }
    bool same_node() const { return location_.same_node; }
    Channel& channel(Role role) { return channels_[static_cast<std::size_t>(role)]; }
    const Channel& channel(Role role) const { return channels_[static_cast<std::size_t>(role)]; }

    // True if the role's channel is open. Otherwise starts to connect it.
    bool connect(Role role) {
        if (channel(role).is_open()) return true;
        start_connecting(role);
        return false;
    }
    // A second set of channels to the same peer, on the MPI library's point-to-point. They need no
    // handshake, so a pair's first calls can use them. The two endpoints fail together.
    Endpoint& early();
    Endpoint* early_if_any() const { return early_.get(); }
    bool is_early() const { return main_ != this; }
    Endpoint& main_endpoint() const { return *main_; }

    bool carries_control() const {
        return channel(Role::sync).is_open() && channel(Role::credit).is_open();
    }

    // For the roles' hooks.
    std::span<Channel, role_count> channels() { return channels_; }
    EndpointListener& listener() const;
    Handshake& handshake() { return handshake_; }
    // Has the network flush this endpoint at the end of its pass.
    void watch();
    // A message sent into a long outage breaks its queue pair. If no call waits, it can wait
    // instead.
    bool holds_back(const Channel& channel) const;

    // Hands arrivals to their roles and advances the handshake. With `drain`, a queue's unexpected
    // messages are copied aside until an expected one turns up. True if anything happened.
    bool service(bool drain);
    // Only the roles that connect first.
    bool service_control();
    // Sends what the roles have queued, and rings the doorbells.
    void flush();
    void receive_handshake(Bytes message);

    bool failed() const { return failed_; }
    const std::string& failure() const { return failure_; }
    void fail(std::string_view cause);

    // An endpoint is polled on every pass while something waits on it or it has work of its own.
    void add_waiter();
    void remove_waiter() { --waiters_; }
    bool needs_watching() const { return waiters_ > 0 || unfinished_business_; }

private:
    friend class Network;

    void start_connecting(Role role);
    bool read(Channel& channel, bool drain);
    void fail_after_long_outage();
    template <class Work>
    bool failing_on_error(const Work& work);

    std::array<Channel, role_count> channels_;
    Network& network_;
    PeerId peer_;
    std::size_t index_;
    PeerLocation location_;
    Handshake handshake_;
    Endpoint* main_ = this;
    std::unique_ptr<Endpoint> early_;
    std::uint32_t waiters_ = 0;
    bool watched_ = false;
    bool unread_ = false;
    bool unfinished_business_ = false;
    bool failed_ = false;
    std::string failure_;
    // When the calls that wait now first found a port down.
    std::optional<std::chrono::steady_clock::time_point> outage_noticed_;
};

}  // namespace qpchain
