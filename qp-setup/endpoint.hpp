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

enum class MatchResult : std::uint8_t { consumed, unexpected, deferred };

// What the layer above hears from endpoints. It may throw Error to fail the endpoint.
class EndpointListener {
public:
    virtual ~EndpointListener() = default;

    // A message may be left in its queue only without `must_take`.
    virtual MatchResult on_message(Endpoint& endpoint, Role role, const Arrival& arrival,
                                   bool must_take) = 0;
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
    Endpoint(Network& network, PeerId peer, PeerLocation location);

    PeerId peer() const { return peer_; }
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
    bool carries_control() const {
        return channel(Role::sync).is_open() && channel(Role::credit).is_open();
    }

    // Queues a control message, which flush() sends, and returns its number for is_sent. The
    // endpoint must carry control.
    std::uint64_t queue_control(Role role, ControlKind kind, std::initializer_list<Bytes> parts);
    bool is_sent(Role role, std::uint64_t number);

    // Hands arrivals to the listener and advances the handshake. With `drain`, messages that are of
    // no use yet are set aside until a useful one turns up. True if anything happened.
    bool service(bool drain);
    // Only the sync and credit roles.
    bool service_control();
    // Sends waiting control messages and the credits that are due, and rings the doorbells.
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
    bool read_control(Channel& control);
    bool read_data(Role role, bool& drain);
    bool return_credits();
    void fail_after_long_outage();
    bool holds_back(const Channel& control) const;
    template <class Work>
    bool failing_on_error(const Work& work);

    std::array<Channel, role_count> channels_;
    Network& network_;
    PeerId peer_;
    PeerLocation location_;
    Handshake handshake_;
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
