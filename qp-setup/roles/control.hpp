// What the sync and credit roles have in common: small messages, which queue in software while
// they wait for a credit.
#pragma once

#include "qp-setup/network.hpp"

namespace qpchain::roles::control {

struct Backlog {
    struct Entry {
        ControlKind kind = ControlKind::notice;
        std::uint32_t bytes = 0;
        std::array<std::byte, max_control_body> body{};
    };

    static Backlog& of(const Channel& channel) {
        return *static_cast<Backlog*>(channel.resource.get());
    }

    Fifo<Entry> waiting;
    std::uint64_t posted = 0;
    SendCompletion completion;
};

// Queues a message for Endpoint::flush to send, and returns its number for is_sent. The sync and
// credit channels must be open.
inline std::uint64_t send(Endpoint& endpoint, Role role, ControlKind kind,
                          std::initializer_list<Bytes> parts) {
    Backlog::Entry entry{kind};
    for (const Bytes part : parts) {
        if (part.size() > max_control_body - entry.bytes) throw Error("control message too long");
        std::copy(part.begin(), part.end(), entry.body.begin() + entry.bytes);
        entry.bytes += static_cast<std::uint32_t>(part.size());
    }
    Backlog& backlog = Backlog::of(endpoint.channel(role));
    backlog.waiting.push(entry);
    endpoint.watch();
    return backlog.posted + backlog.waiting.size();
}

inline bool is_sent(const Channel& channel, std::uint64_t number) {
    Backlog& backlog = Backlog::of(channel);
    return backlog.completion.update(channel.queue_pair(), backlog.posted) >= number;
}

inline bool flush(Endpoint& endpoint, Channel& channel) {
    Backlog& backlog = Backlog::of(channel);
    if (backlog.waiting.empty()) return true;
    if (endpoint.holds_back(channel)) return false;
    for (; !backlog.waiting.empty(); backlog.waiting.pop(), ++backlog.posted) {
        const Backlog::Entry& entry = backlog.waiting.front();
        if (!channel.try_send(bytes_of(entry.kind), {entry.body.data(), entry.bytes})) {
            return false;
        }
    }
    return true;
}

// Passes a notice on to the layer above. Otherwise the message must be of the role's `own` kind,
// and this returns false.
inline bool pass_notice(Endpoint& endpoint, Arrival arrival, ControlKind own) {
    const auto kind = take<ControlKind>(arrival.header);
    if (kind == own) return false;
    if (kind != ControlKind::notice) throw Error("malformed control message");
    endpoint.listener().on_notice(endpoint, arrival.payload);
    return true;
}

inline void setup(RoleDescription& role) {
    role.buffer_bytes = role.least_buffer_bytes = control_message_bytes;
    role.connects_first = true;
    // Credit returns fit in this, so they never wait for a staging buffer.
    role.config_qp = [](QpAttributes& attributes) { attributes.inline_bytes = 120; };
    role.prepost_recv = prepost_to_rd_num;
    role.alloc_resource = [](Channel& channel) { channel.resource = std::make_shared<Backlog>(); };
    role.dealloc_resource = [](Channel& channel) { channel.resource.reset(); };
    role.get_preposted_recv = [](Channel& channel, Arrival& arrival) {
        if (!channel.queue_pair().peek(arrival, sizeof(ControlKind))) return false;
        channel.accept_credits(arrival.immediate);
        return true;
    };
    role.flush = flush;
}

}  // namespace qpchain::roles::control
