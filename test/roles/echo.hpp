// A sixth role, for test/roles/add-a-role. It answers each number with the next, up to a limit.
#pragma once

#include "qp-setup/network.hpp"

namespace qpchain::roles::echo {

struct State {
    static State& of(const Channel& channel) {
        return *static_cast<State*>(channel.resource.get());
    }

    std::optional<std::uint64_t> to_send;
    std::uint64_t last_heard = 0;
};

// Far more than the queue has receives, so credits have to come back.
inline constexpr std::uint64_t limit = 1000;
inline int live_states = 0;

// The role's number is its own business only here; in the product it has an enumerator.
inline Channel& channel_of(Endpoint& endpoint) {
    return endpoint.channels().back();
}

inline void setup(RoleDescription& role) {
    role.name = "echo";
    role.buffer_bytes = role.least_buffer_bytes = sizeof(std::uint64_t);
    role.per_peer = QueueShape::per_peer(4);
    role.shared = QueueShape::shared(64, 4);
    role.prepost_recv = prepost_to_rd_num;
    role.alloc_resource = [](Channel& channel) {
        channel.resource = std::make_shared<State>();
        ++live_states;
    };
    role.dealloc_resource = [](Channel& channel) {
        channel.resource.reset();
        --live_states;
    };
    role.handle_arrival = [](Endpoint& endpoint, const Arrival& arrival, bool /*must_take*/) {
        Bytes payload = arrival.payload;
        State& state = State::of(channel_of(endpoint));
        state.last_heard = take<std::uint64_t>(payload).value_or(0);
        if (state.last_heard < limit) state.to_send = state.last_heard + 1;
        return MatchResult::consumed;
    };
    role.flush = [](Endpoint& /*endpoint*/, Channel& channel) {
        std::optional<std::uint64_t>& next = State::of(channel).to_send;
        if (next && channel.try_send({}, bytes_of(*next))) next.reset();
        return !next;
    };
}

}  // namespace qpchain::roles::echo
