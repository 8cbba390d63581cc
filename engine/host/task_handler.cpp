#include "engine/host/task_handler.hpp"

#include "engine/host/eager_message.hpp"
#include "qp-setup/roles/control.hpp"

namespace qpchain {

bool TaskContext::connect(Role role) const {
    if (endpoint().connect(role)) return true;
    call_.graph.wait_in(flow().peer->room_waiters[static_cast<std::size_t>(role)]);
    return false;
}

bool TaskContext::post(Role role, MessageKind kind, std::uint64_t offset, Bytes payload) const {
    const std::uint64_t token =
        kind == MessageKind::rts ? 0 : share_token(call_.serial, task_, offset);
    if (post_fragment(channel(role), flow(), envelope(kind), offset, payload, token)) return true;
    await_room(role);
    return false;
}

void TaskContext::await_room(Role role) const {
    state().count_stall(call_.serial);
    call_.graph.wait_in(flow().peer->room_waiters[static_cast<std::size_t>(role)]);
}

bool TaskContext::await_completion(Role role, bool is_complete) const {
    if (!is_complete)
        call_.graph.wait_in(flow().peer->completion_waiters[static_cast<std::size_t>(role)]);
    return is_complete;
}

bool TaskContext::await_sent(std::uint64_t number) const {
    return await_completion(Role::credit, roles::control::is_sent(channel(Role::credit), number));
}

Envelope TaskContext::envelope(MessageKind kind) const {
    Envelope envelope = plan().envelope_for(task_, kind, proposal_index);
    envelope.sequence = call_.sequence;
    return envelope;
}

std::uint64_t TaskContext::notify(MessageKind kind, Bytes body, Bytes tail) const {
    return roles::control::send(endpoint(), Role::credit, ControlKind::notice,
                                {bytes_of(envelope(kind)), body, tail});
}

}  // namespace qpchain
