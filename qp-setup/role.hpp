// The kinds of queue pair, and what the setup table says about each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "transport/transport.hpp"

namespace qpchain {

class Channel;
class Endpoint;

// An endpoint has a channel for each role before `count`. Gated queue pairs belong to a request.
enum class Role : std::uint8_t { barrier, regular, sync, credit, large_buffer, count, gated };
inline constexpr auto role_count = static_cast<std::size_t>(Role::count);

// What became of an arrival.
enum class MatchResult : std::uint8_t {
    consumed,
    unexpected,  // copied aside for later, or dropped
    deferred,    // left in its queue, because it may soon be usable without a copy
};

// Data messages begin with a header of this size, which belongs to the layer above.
inline constexpr std::uint32_t data_header_bytes = 40;
// The longest message on the sync and credit roles.
inline constexpr std::uint32_t control_message_bytes = 256;

// The numbers of one `receive_queues` entry.
struct QueueShape {
    ReceiveMode mode = ReceiveMode::per_peer;
    std::uint32_t rd_num = 0;  // receives posted after a refill
    std::uint32_t rd_low = 0;  // refill when this few are left
    std::uint32_t rd_win = 0;  // credits that found no data to ride on go back at this many
    std::uint32_t rd_rsv = 0;  // extra receives that only credit returns may use
    std::uint32_t sd_max = 0;  // shared modes: unconsumed messages that one sender may have

    // Refills after a quarter of the receives, and returns credits after two refills: the first
    // refill's credits have time to ride on data.
    static QueueShape per_peer(std::uint32_t rd_num) {
        return {.rd_num = rd_num,
                .rd_low = std::max(1U, rd_num * 3 / 4),
                .rd_win = std::max(2U, rd_num / 2)};
    }
    static QueueShape shared(std::uint32_t rd_num, std::uint32_t sd_max) {
        QueueShape shape = per_peer(rd_num);
        shape.mode = ReceiveMode::shared;
        shape.sd_max = sd_max;
        shape.rd_win = std::max(2U, sd_max / 2);
        return shape;
    }

    std::uint32_t prepost_window() const { return rd_num - rd_low; }
    // The credits with which a sender starts.
    std::uint32_t sender_window() const {
        return (mode == ReceiveMode::per_peer ? rd_num : sd_max) + rd_rsv;
    }
};

// The usual prepost_recv hook.
inline std::uint32_t prepost_to_rd_num(const QueueShape& shape, ReceiveQueue& queue,
                                       std::uint32_t held) {
    const std::uint32_t missing = shape.rd_num + shape.rd_rsv - held;
    if (missing > 0) queue.post(missing);
    return missing;
}

// A hook may be null, and then does nothing. Any hook may throw an Error to fail the endpoint, but
// for dealloc_resource and flush.
struct RoleDescription {
    std::string_view name;
    std::uint32_t buffer_bytes = 0;
    // The smallest buffer that holds the role's messages; 0 if its receives are empty.
    std::uint32_t least_buffer_bytes = 0;
    QueueShape per_peer;
    QueueShape shared;
    // What `receive_queues` asked for. Otherwise the job's size decides.
    std::optional<ReceiveMode> requested_mode;
    // Connected at first contact. Other roles are connected when first used.
    bool connects_first = false;

    // Edits the attributes with which the transport makes the queue pair.
    void (*config_qp)(QpAttributes& attributes) = nullptr;
    // Tops up a receive queue that holds `held` receives. Returns how many it posted.
    std::uint32_t (*prepost_recv)(const QueueShape& shape, ReceiveQueue& queue,
                                  std::uint32_t held) = nullptr;
    // These set and release Channel::resource: whatever the role needs beside its queue pair.
    void (*alloc_resource)(Channel& channel) = nullptr;
    void (*dealloc_resource)(Channel& channel) = nullptr;
    // Shows the oldest receive that has been filled, and takes the credits that ride on it. Without
    // this hook, messages have no header and their immediates are credits.
    bool (*get_preposted_recv)(Channel& channel, Arrival& arrival) = nullptr;
    // Acts on it. With `must_take`, it may not be deferred.
    MatchResult (*handle_arrival)(Endpoint& endpoint, const Arrival& arrival,
                                  bool must_take) = nullptr;
    // Posts what the role has queued in software. False if some of it has to wait.
    bool (*flush)(Endpoint& endpoint, Channel& channel) = nullptr;
};

}  // namespace qpchain
