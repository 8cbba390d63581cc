#include "qp-setup/endpoint.hpp"

#include <algorithm>

#include "qp-setup/network.hpp"

namespace qpchain {
namespace {

// Taking more from one queue at a time would leave the peer without data to work on meanwhile.
constexpr std::size_t bytes_per_visit = 32 * KiB;
constexpr std::size_t cost_of_a_message = 256;

}  // namespace

Endpoint::Endpoint(Network& network, PeerId peer, std::size_t index, PeerLocation location)
    : network_(network),
      peer_(peer),
      index_(index),
      location_(std::move(location)),
      handshake_(*this, network) {}

template <class Work>
bool Endpoint::failing_on_error(const Work& work) {
    if (failed_) return false;
    try {
        return work();
    } catch (const UnsupportedRequest& request) {
        network_.note_misconfiguration(request.what());
        fail(request.what());
    } catch (const Error& error) {
        fail(error.what());
    }
    return true;
}

Endpoint& Endpoint::early() {
    if (early_) return *early_;
    auto made = std::make_unique<Endpoint>(network_, peer_, index_, location_);
    made->main_ = this;
    made->failed_ = failed_;
    const SetupTable& table = network_.table();
    for (std::size_t index = 0; index < role_count && !failed_; ++index) {
        const auto role = static_cast<Role>(index);
        Channel& each = made->channel(role);
        each.create(network_.early_interface(), table, role, table[role].per_peer, peer_);
        each.queue_pair().connect(each.queue_pair().address());
        each.open();
    }
    return *(early_ = std::move(made));
}

void Endpoint::start_connecting(Role role) {
    if (failed_) return;
    handshake_.want(role);
    unfinished_business_ = true;
    network_.watch(*this);
}

void Endpoint::receive_handshake(Bytes message) {
    failing_on_error([&] {
        handshake_.receive(message);
        network_.watch(*this);
        return true;
    });
}

void Endpoint::add_waiter() {
    network_.watch(*this);
    if (waiters_++ == 0) outage_noticed_.reset();
}

EndpointListener& Endpoint::listener() const {
    return network_.listener();
}

void Endpoint::watch() {
    network_.watch(*this);
}

bool Endpoint::service(bool drain) {
    return failing_on_error([&] {
        bool worked = false;
        unread_ = false;
        if (drain && waiters_ > 0) fail_after_long_outage();
        for (Channel& each : channels_) {
            if (!each.is_open()) continue;
            if (read(each, drain)) worked = true;
            if (const std::string& cause = each.queue_pair().failure(); !cause.empty()) {
                throw Error(cat(cause, " on the ", each.role().name, " queue pair over ",
                                each.interface().transport()->describe()));
            }
        }
        return (handshake_.in_progress() && handshake_.advance()) || worked;
    });
}

void Endpoint::fail_after_long_outage() {
    using namespace std::chrono;
    const Transport* checked = nullptr;
    for (const Channel& each : channels_) {
        Transport* transport = each.transport_to_poll();
        if (transport == nullptr || transport == checked) continue;
        checked = transport;
        if (!transport->port_is_down()) continue;
        const steady_clock::time_point now = steady_clock::now();
        if (!outage_noticed_) outage_noticed_ = now;
        const std::string cause =
            transport->outage_failure(duration_cast<milliseconds>(now - *outage_noticed_));
        if (!cause.empty()) throw Error(cat(cause, " on ", transport->describe()));
    }
}

bool Endpoint::holds_back(const Channel& channel) const {
    Transport* transport = channel.transport_to_poll();
    return waiters_ == 0 && transport != nullptr && transport->port_is_down();
}

bool Endpoint::service_control() {
    const bool worked = failing_on_error([&] {
        bool any = false;
        for (Channel& each : channels_) {
            if (each.is_open() && each.role().connects_first && read(each, true)) any = true;
        }
        return any;
    });
    if (worked) flush();
    return worked;
}

bool Endpoint::read(Channel& channel, bool drain) {
    std::size_t taken = 0;
    for (Arrival arrival; channel.peek(arrival); channel.pop()) {
        const auto handle_arrival = channel.role().handle_arrival;
        MatchResult result = MatchResult::unexpected;
        if (taken >= bytes_per_visit) {
            result = MatchResult::deferred;
        } else if (handle_arrival != nullptr) {
            result = handle_arrival(*this, arrival, drain);
        }
        if (result == MatchResult::deferred) {
            unread_ = true;
            break;
        }
        // After a useful message, the next may soon be of use too, and then needs no copy.
        if (result == MatchResult::consumed) drain = false;
        taken += arrival.payload.size() + cost_of_a_message;
    }
    return taken > 0;
}

void Endpoint::flush() {
    unfinished_business_ = false;
    if (failed_) return;
    bool waiting = unread_ || handshake_.in_progress();
    for (Channel& each : channels_) {
        if (!each.is_open()) continue;
        if (each.role().flush != nullptr && !each.role().flush(*this, each)) waiting = true;
        each.ring_doorbell();
    }
    if (waiting) {
        network_.watch(*this);
        unfinished_business_ = true;
    }
}

void Endpoint::fail(std::string_view cause) {
    if (std::exchange(failed_, true)) return;
    for (Channel& each : channels_) each.close();
    if (is_early()) return main_->fail(cause);
    if (early_) early_->fail(cause);
    try {
        failure_ = cause;
        handshake_.send_disconnect(cause);
    } catch (const std::bad_alloc&) {
        // Local calls must still fail; the peer is left to its stall report.
    }
    network_.listener().on_failure(*this);
}

}  // namespace qpchain
