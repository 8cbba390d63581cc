// The receiving end of a message: deliveries that bypass the transport's buffers.
#include <algorithm>

#include "engine/host/run.hpp"

namespace qpchain {
namespace {

// Long enough to hide the system call, short enough to let other tasks have a turn.
constexpr std::uint64_t attach_slice = 1 * MiB;
// Less than this is not worth a second system call and a round trip.
constexpr std::uint64_t least_attach_share = 32 * KiB;

}  // namespace

bool Run::lands_in_target(const Task& task, const Channel& bulk) const {
    if (task.combine == Combine::store) return !has_exchange_edge(task);
    // Reducing in the target spares a pass through memory, but is not worth pinning it. Waiting
    // for other tasks first would give up what bounce buffers overlap.
    return bulk.interface().transport()->capabilities().registers_freely &&
           addresses_.at(task.source) != addresses_.at(task.target) && frontier(task) == task.bytes;
}

bool Run::try_writes(TaskId id) {
    const Task& task = task_of(id);
    Rendezvous& rendezvous = *states_[id].rendezvous;
    const Channel& bulk = endpoint_of(task).channel(Role::large_buffer);
    if ((rendezvous.offer.flags & Offer::can_write) == 0 || !bulk.bounce || needs_host(task))
        return false;
    if (lands_in_target(task, bulk)) {
        rendezvous.region = register_range(id, task.target, Access::remote_write);
        return rendezvous.region != nullptr;
    }
    // This first buffer stays with the wait, which therefore never depends on the pool again.
    rendezvous.spare_bounce = bulk.bounce->take();
    return static_cast<bool>(rendezvous.spare_bounce);
}

bool Run::grant_writes(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    Rendezvous& rendezvous = *state.rendezvous;
    std::uint64_t step = workspace_.network.table().bulk_fragment;
    if (plan_->traits.element_bytes <= step) step = plan_->whole_elements(step);

    const std::uint64_t before = state.granted;
    while (state.granted < task.bytes && rendezvous.flights.size() < writes_in_flight) {
        Flight flight;
        flight.bytes = std::min(step, task.bytes - state.granted);
        std::byte* address = addresses_.at(task.target, state.granted);
        const MemoryRegion* region = rendezvous.region.get();
        if (region != nullptr) {
            if (state.granted + flight.bytes > frontier(task)) break;
        } else {
            flight.bounce = rendezvous.spare_bounce
                                ? std::move(rendezvous.spare_bounce)
                                : endpoint_of(task).channel(Role::large_buffer).bounce->take();
            if (!flight.bounce) break;
            address = flight.bounce.data();
            region = &flight.bounce.region();
        }
        rendezvous.flights.push(std::move(flight));
        Flight& granted = rendezvous.flights.back();
        granted.token = workspace_.grants.add({this, id});
        const Grant grant{state.granted, granted.bytes, reinterpret_cast<std::uintptr_t>(address),
                          granted.token, Delivery::written};
        notify(task, MessageKind::grant, bytes_of(grant), region->remote_key());
        state.granted += granted.bytes;
    }
    return state.granted > before;
}

void Run::note_write(const Endpoint& endpoint, TaskId id, std::uint32_t token) {
    Rendezvous& rendezvous = *states_[id].rendezvous;
    if (&endpoint != &endpoint_of(task_of(id)) ||
        rendezvous.flights[rendezvous.landed].token != token) {
        throw Error("a write has completed out of order");
    }
    ++writes_[task_of(id).peer].landed;
    states_[id].moved += rendezvous.flights[rendezvous.landed++].bytes;
}

bool Run::apply_flights(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    Rendezvous& rendezvous = *state.rendezvous;
    if (rendezvous.landed == 0) return false;

    Flight& oldest = rendezvous.flights.front();
    if (oldest.bounce) {
        const std::uint64_t bytes = applicable(task, state, oldest.bytes - oldest.applied);
        if (bytes == 0) return false;
        apply(id, {oldest.bounce.data() + oldest.applied, bytes});
        oldest.applied += bytes;
        if (oldest.applied < oldest.bytes) return true;
        rendezvous.spare_bounce = std::move(oldest.bounce);
    } else {
        if (task.combine != Combine::store) {
            plan_->apply(task, addresses_, state.done,
                         {addresses_.at(task.target, state.done), oldest.bytes});
        }
        set_done(id, state.done + oldest.bytes);
    }
    rendezvous.flights.pop();
    --rendezvous.landed;
    return true;
}

// One copy in place of two. The end with less else to do copies more, so that a plain transfer
// uses both cores.
bool Run::try_attach(TaskId id) {
    const Task& task = task_of(id);
    Rendezvous& rendezvous = *states_[id].rendezvous;
    Endpoint& endpoint = endpoint_of(task);
    if ((rendezvous.offer.flags & Offer::readable) == 0 || task.combine != Combine::store ||
        !endpoint.channel(Role::large_buffer).queue_pair().can_attach() ||
        frontier(task) < task.bytes) {
        return false;
    }
    const std::uint64_t own_work = plan_->work_bytes;
    const std::uint64_t their_work = rendezvous.offer.other_work;
    std::uint64_t their_share = 0;
    // Two ends that both have other messages are about as busy as each other.
    if (their_work < own_work - task.bytes || their_work == 0) {
        their_share = std::min(task.bytes, (own_work - their_work) / 2);
    }
    if (their_share < least_attach_share) their_share = 0;
    rendezvous.own_share = task.bytes - their_share;
    if (their_share > 0) {
        const auto address =
            reinterpret_cast<std::uintptr_t>(addresses_.at(task.target, rendezvous.own_share));
        notify(task, MessageKind::grant,
               bytes_of(Grant{rendezvous.own_share, their_share, address, 0, Delivery::attached}));
        rendezvous.awaits_writer = true;
        endpoint.flush();
    }
    return true;
}

Activity Run::advance_attached(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    Rendezvous& rendezvous = *state.rendezvous;
    Endpoint& endpoint = endpoint_of(task);
    if (state.phase == Phase::closing) {
        if (!endpoint.is_sent(Role::credit, rendezvous.last_notice)) return Activity::polling;
        finish(id);
        return Activity::worked;
    }

    if (state.done < rendezvous.own_share && !rendezvous.attach_failed) {
        Channel& channel = endpoint.channel(Role::large_buffer);
        const std::uint64_t bytes = std::min(attach_slice, rendezvous.own_share - state.done);
        if (channel.queue_pair().read_peer({addresses_.at(task.target, state.done), bytes},
                                           rendezvous.offer.address + state.done)) {
            channel.count_attached(bytes);
            set_done(id, state.done + bytes);
        } else {
            rendezvous.attach_failed = true;
        }
        return Activity::worked;
    }
    if (rendezvous.awaits_writer) return Activity::asleep;

    if (rendezvous.attach_failed) {
        // Some memory, such as a device's, cannot be attached even where the probe passed.
        state.granted = state.moved = state.done;
        state.phase = Phase::streamed;
    } else {
        set_done(id, task.bytes);
        rendezvous.last_notice = notify(task, MessageKind::taken);
        endpoint.flush();
        state.phase = Phase::closing;
    }
    return Activity::worked;
}

}  // namespace qpchain
