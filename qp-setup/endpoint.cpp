#include "qp-setup/endpoint.hpp"

#include <algorithm>

#include "qp-setup/network.hpp"

namespace qpchain {
namespace {

// Taking more from one queue at a time would leave the peer without data to work on meanwhile.
constexpr std::size_t bytes_per_visit = 32 * KiB;
constexpr std::size_t cost_of_a_message = 256;

}  // namespace

Endpoint::Endpoint(Network& network, PeerId peer, PeerLocation location)
    : network_(network), peer_(peer), location_(std::move(location)), handshake_(*this, network) {}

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

std::uint64_t Endpoint::queue_control(Role role, ControlKind kind,
                                      std::initializer_list<Bytes> parts) {
    Backlog::Message message{kind};
    for (const Bytes part : parts) {
        if (part.size() > max_control_body - message.bytes) throw Error("control message too long");
        std::copy(part.begin(), part.end(), message.body.begin() + message.bytes);
        message.bytes += static_cast<std::uint32_t>(part.size());
    }
    Backlog& backlog = *channel(role).backlog;
    backlog.waiting.push(message);
    network_.watch(*this);
    return backlog.posted + backlog.waiting.size();
}

bool Endpoint::is_sent(Role role, std::uint64_t number) {
    Backlog& backlog = *channel(role).backlog;
    return backlog.retirement.update(channel(role).queue_pair(), backlog.posted) >= number;
}

bool Endpoint::service(bool drain) {
    return failing_on_error([&] {
        bool worked = false;
        unread_ = false;
        if (drain && waiters_ > 0) fail_after_long_outage();
        for (std::size_t index = 0; index < role_count; ++index) {
            Channel& each = channels_[index];
            if (!each.is_open()) continue;
            if (each.backlog ? read_control(each) : read_data(static_cast<Role>(index), drain))
                worked = true;
            if (const std::string& cause = each.queue_pair().failure(); !cause.empty()) {
                throw Error(cat(cause, " on the ", network_.table().roles[index].name,
                                " queue pair over ", each.interface().transport()->describe()));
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

// A message sent into a long outage breaks its queue pair. If no call waits, it can wait instead.
bool Endpoint::holds_back(const Channel& control) const {
    Transport* transport = control.transport_to_poll();
    return waiters_ == 0 && transport != nullptr && transport->port_is_down();
}

bool Endpoint::service_control() {
    const bool worked = failing_on_error([&] {
        const bool credits = read_control(channel(Role::credit));
        return read_control(channel(Role::sync)) || credits;
    });
    if (worked) flush();
    return worked;
}

bool Endpoint::read_control(Channel& control) {
    bool worked = false;
    for (Arrival arrival; control.peek(arrival); control.pop()) {
        worked = true;
        const auto kind = take<ControlKind>(arrival.header);
        if (kind == ControlKind::notice) {
            network_.listener().on_notice(*this, arrival.payload);
        } else if (kind == ControlKind::handshake) {
            handshake_.receive(arrival.payload);
        } else if (const auto limits = take<CreditReturn>(arrival.payload);
                   limits && kind == ControlKind::credits) {
            for (std::size_t role = 0; role < role_count; ++role)
                channels_[role].accept_credits((*limits)[role]);
        } else {
            throw Error("malformed control message");
        }
    }
    return worked;
}

bool Endpoint::read_data(Role role, bool& drain) {
    Channel& data = channel(role);
    std::size_t taken = 0;
    for (Arrival arrival; data.peek(arrival); data.pop()) {
        const MatchResult result = taken < bytes_per_visit
                                       ? network_.listener().on_message(*this, role, arrival, drain)
                                       : MatchResult::deferred;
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
    bool owes_credits = false;
    for (Channel& each : channels_) {
        if (!each.is_open()) continue;
        if (Backlog* backlog = each.backlog.get()) {
            const bool sends = !backlog->waiting.empty() && !holds_back(each);
            for (; sends && !backlog->waiting.empty(); backlog->waiting.pop(), ++backlog->posted) {
                const Backlog::Message& message = backlog->waiting.front();
                Send send{.header = bytes_of(message.kind),
                          .payload = {message.body.data(), message.bytes}};
                if (!each.try_send(send)) break;
            }
            waiting = waiting || !backlog->waiting.empty();
        }
        owes_credits = owes_credits || each.owes_credits();
        each.ring_doorbell();
    }
    if (owes_credits && !return_credits()) waiting = true;
    if (waiting) {
        network_.watch(*this);
        unfinished_business_ = true;
    }
}

bool Endpoint::return_credits() {
    CreditReturn limits{};
    for (std::size_t role = 0; role < role_count; ++role) limits[role] = channels_[role].allowed();
    Channel& credit = channel(Role::credit);
    if (holds_back(credit) || !credit.try_return_credits(limits)) return false;
    credit.ring_doorbell();
    for (Channel& each : channels_) each.mark_credits_told();
    return true;
}

void Endpoint::fail(std::string_view cause) {
    if (std::exchange(failed_, true)) return;
    for (Channel& each : channels_) each.close();
    try {
        failure_ = cause;
        handshake_.send_disconnect(cause);
    } catch (const std::bad_alloc&) {
        // Local calls must still fail; the peer is left to its stall report.
    }
    network_.listener().on_failure(*this);
}

}  // namespace qpchain
