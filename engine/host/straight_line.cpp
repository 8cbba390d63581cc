#include "engine/host/straight_line.hpp"

namespace qpchain {
namespace {

// Polling a device takes about this many times as long as polling a ring.
constexpr std::uint32_t cost_of_a_device_poll = 8;

class StraightLine {
public:
    StraightLine(Workspace& workspace, const Plan& plan, const Addresses& addresses,
                 std::uint32_t spins, Position& position)
        : workspace_(workspace),
          plan_(plan),
          stream_(*plan.stream),
          addresses_(addresses),
          sequence_(stream_.next_sequence),
          spins_(spins),
          position_(position) {}

    bool run() {
        const Position start = std::exchange(position_, {});
        std::uint64_t received = start.bytes;
        for (const Task& task : std::span(plan_.chain.tasks).subspan(start.task)) {
            if (!perform(task, std::exchange(received, 0))) {
                position_.task = static_cast<TaskId>(&task - plan_.chain.tasks.data());
                return false;
            }
        }
        return true;
    }

private:
    bool perform(const Task& task, std::uint64_t received) {
        if (task.kind == TaskKind::wait)
            return task.bytes > 0 ? receive(task, received) : await_signal(task);
        if (task.kind == TaskKind::send) return send(task);
        if (task.kind == TaskKind::signal) return signal(task);
        plan_.perform_locally(task, addresses_);
        return true;
    }

    bool stop_after(std::uint64_t bytes, bool begun) {
        position_.bytes = bytes;
        position_.begun = begun;
        return false;
    }

    bool stop_waiting(const Channel& channel, std::uint64_t bytes) {
        position_.resumable = channel.is_open();
        return stop_after(bytes, bytes > 0);
    }

    // False once the budget is spent.
    bool spin(const Channel& channel) {
        if (spins_ < cost_of_a_device_poll) return false;
        if (Transport* transport = channel.transport_to_poll()) {
            workspace_.network.poll(*transport);
            spins_ -= cost_of_a_device_poll;
        } else {
            --spins_;
        }
        return true;
    }

    // Looks for credits and sync. False if there is no hope, or no time left.
    [[gnu::noinline]] bool await_room(Endpoint& endpoint, const Channel& channel) {
        if (!channel.is_open()) return false;
        if (endpoint.service_control()) return !endpoint.failed();
        if (!std::exchange(stalled_, true)) ++workspace_.counters.credit_stalls;
        spins_ -= std::min(spins_, cost_of_a_device_poll);
        return spin(channel);
    }

    // A post that still needs this side's progress is left for the general engine to see off.
    static bool is_sent(Channel& channel) {
        channel.ring_doorbell();
        return channel.queue_pair().retired() == channel.queue_pair().posted();
    }

    static void pop(Endpoint& endpoint, Channel& channel) {
        channel.pop();
        if (channel.owes_credits()) [[unlikely]]
            endpoint.flush();
    }

    bool send(const Task& task) {
        Lane& lane = plan_.lane_of(task);
        Channel& channel = lane.endpoint->channel(Role::regular);
        if (task.bytes > channel.eager_bytes()) return false;
        while (!lane.has_room(workspace_.options.run_ahead)) [[unlikely]] {
                if (!await_room(*lane.endpoint, channel)) return false;
            }
        lane.sent += Lane::cost_of(task.bytes);

        const std::uint64_t fragment = plan_.fragment_bytes(channel);
        for (std::uint64_t offset = 0; offset < task.bytes; offset += fragment) {
            const Envelope envelope =
                plan_.envelope_for(task, sequence_, MessageKind::eager, offset, lane.consumed);
            Send message{.header = bytes_of(envelope),
                         .payload = {addresses_.at(task.source, offset),
                                     std::min(fragment, task.bytes - offset)},
                         .share_token = share_token(workspace_.call_serial, task, offset)};
            while (!channel.try_send(message)) [[unlikely]] {
                    channel.ring_doorbell();
                    if (!await_room(*lane.endpoint, channel)) return stop_after(offset, true);
                }
            lane.consumed_told = envelope.consumed;
        }
        return is_sent(channel) || stop_after(task.bytes, true);
    }

    bool signal(const Task& task) {
        Lane& lane = plan_.lane_of(task);
        Channel& channel = lane.endpoint->channel(Role::barrier);
        if (!lane.can_compact(sequence_, task.step)) [[unlikely]] {
            lane.endpoint->service_control();
            if (!lane.can_compact(sequence_, task.step)) return false;
        }
        while (!channel.try_signal(CompactSignal::encode(lane.theirs.alias, sequence_, task.step)))
            [[unlikely]] {
                if (!await_room(*lane.endpoint, channel)) return false;
            }
        return is_sent(channel) || stop_after(0, true);
    }

    bool await_signal(const Task& task) {
        Lane& lane = plan_.lane_of(task);
        if (!lane.expects_compact(sequence_, task.step)) return false;
        Channel& channel = lane.endpoint->channel(Role::barrier);
        const std::uint32_t expected = CompactSignal::encode(stream_.alias, sequence_, task.step);
        Arrival arrival;
        while (!channel.peek(arrival)) {
            if (!spin(channel)) return stop_waiting(channel, 0);
        }
        if (arrival.immediate != expected) return false;
        pop(*lane.endpoint, channel);
        workspace_.streams.note_signal(stream_, lane);
        return true;
    }

    bool receive(const Task& task, std::uint64_t offset) {
        Lane& lane = plan_.lane_of(task);
        Channel& channel = lane.endpoint->channel(Role::regular);
        if (task.bytes > channel.eager_bytes()) return false;
        while (offset < task.bytes) {
            const Envelope expected =
                plan_.envelope_for(task, sequence_, MessageKind::eager, offset);
            Arrival arrival;
            while (!channel.peek(arrival)) {
                if (!spin(channel)) return stop_waiting(channel, offset);
            }
            const std::uint64_t bytes = arrival.payload.size();
            if (bytes == 0 || bytes > task.bytes - offset || plan_.whole_elements(bytes) != bytes ||
                std::memcmp(arrival.header.data(), &expected, offsetof(Envelope, consumed)) != 0)
                [[unlikely]] {
                return stop_after(offset, offset > 0);
            }
            std::uint32_t consumed = 0;
            std::memcpy(&consumed, arrival.header.data() + offsetof(Envelope, consumed),
                        sizeof consumed);
            lane.acknowledge(consumed);
            plan_.apply(task, addresses_, offset, arrival.payload);
            pop(*lane.endpoint, channel);
            offset += bytes;
        }
        workspace_.streams.note_consumed(stream_, lane, task.bytes, workspace_.options.run_ahead);
        return true;
    }

    Workspace& workspace_;
    const Plan& plan_;
    Stream& stream_;
    const Addresses& addresses_;
    const std::uint32_t sequence_;
    std::uint32_t spins_;
    bool stalled_ = false;
    Position& position_;
};

}  // namespace

bool run_straight(Workspace& workspace, const Plan& plan, const Addresses& addresses,
                  std::uint32_t spins, Position& position) {
    return StraightLine(workspace, plan, addresses, spins, position).run();
}

}  // namespace qpchain
