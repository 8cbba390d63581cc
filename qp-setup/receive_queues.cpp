// The `receive_queues` parameter.
#include <algorithm>

#include "qp-setup/setup_table.hpp"

namespace qpchain {
namespace {

constexpr std::string_view entry_forms =
    "P,size,rd_num[,rd_low[,rd_win[,rd_rsv]]], S,size,rd_num[,rd_low[,sd_max]] or X like S";
constexpr std::string_view mode_letters = "PSX";
constexpr std::uint32_t most_buffer_bytes = 1 * MiB;
constexpr std::uint32_t most_per_peer_receives = 4096;
constexpr std::uint32_t most_shared_receives = 16384;
constexpr std::uint32_t most_reserved = 64;

// The fields of one entry, read from left to right.
class EntryFields {
public:
    EntryFields(std::string_view role, std::string_view entry)
        : role_(role), fields_(split(entry, ',')) {}

    ReceiveMode mode() const {
        const std::string letter = lower_case(fields_.front());
        const std::size_t index =
            letter.size() == 1 ? lower_case(mode_letters).find(letter) : std::string::npos;
        if (index == std::string::npos || fields_.size() < 3 ||
            fields_.size() > (index == 0 ? 6U : 5U)) {
            throw Error(cat("write the ", role_, " entry as ", entry_forms));
        }
        return static_cast<ReceiveMode>(index);
    }

    // Leaves `value` as it is if the entry has ended.
    void next(std::string_view name, std::uint32_t& value, std::uint32_t least,
              std::uint32_t most) {
        if (++position_ >= fields_.size()) return;
        const auto number = parse_bytes(fields_[position_]);
        if (!number || *number < least || *number > most) {
            throw Error(cat(name, " of the ", role_, " entry must be from ", least, " to ", most,
                            "; entries are ", entry_forms));
        }
        value = static_cast<std::uint32_t>(*number);
    }

private:
    std::string_view role_;
    std::vector<std::string_view> fields_;
    std::size_t position_ = 0;
};

std::string apply_entry(RoleDescription& role, std::string_view entry) {
    EntryFields fields(role.name, entry);
    const ReceiveMode mode = fields.mode();
    const bool per_peer = mode == ReceiveMode::per_peer;

    // Roles with empty receives accept a size, so that one entry can be repeated five times.
    std::uint32_t size = 0;
    fields.next("size", size, role.least_buffer_bytes, most_buffer_bytes);
    if (role.least_buffer_bytes > 0) role.buffer_bytes = size;

    std::uint32_t rd_num = 0;
    fields.next("rd_num", rd_num, 2, per_peer ? most_per_peer_receives : most_shared_receives);
    QueueShape shape = QueueShape::per_peer(rd_num);
    fields.next("rd_low", shape.rd_low, 1, rd_num - 1);

    QueueShape& current = per_peer ? role.per_peer : role.shared;
    const bool returns_credits = current.rd_rsv > 0;
    shape.rd_rsv = current.rd_rsv;
    if (per_peer) {
        // With a window of one, two ranks would answer each other's credit returns for ever.
        fields.next("rd_win", shape.rd_win, 2, rd_num);
        fields.next("rd_rsv", shape.rd_rsv, returns_credits ? 1 : 0, most_reserved);
        if (!returns_credits) shape.rd_rsv = 0;
    } else {
        shape.sd_max = std::clamp(rd_num / 4, 2U, current.sd_max);
        fields.next("sd_max", shape.sd_max, 2, std::min(rd_num, most_per_peer_receives));
        shape.rd_win = QueueShape::shared(rd_num, shape.sd_max).rd_win;
    }
    shape.mode = mode;
    current = shape;
    role.requested_mode = mode;
    return format_entry(role, shape);
}

}  // namespace

std::string format_entry(const RoleDescription& role, const QueueShape& shape) {
    const std::string common = cat(mode_letters[static_cast<std::size_t>(shape.mode)], ',',
                                   role.buffer_bytes, ',', shape.rd_num, ',', shape.rd_low, ',');
    return shape.mode == ReceiveMode::per_peer ? cat(common, shape.rd_win, ',', shape.rd_rsv)
                                               : cat(common, shape.sd_max);
}

std::string apply_receive_queues(SetupTable& table, std::string_view text) {
    if (lower_case(trim(text)) == "auto") return "auto";
    const std::vector<std::string_view> entries = split(text, ':');
    if (entries.size() == 1) {
        return apply_entry(table.roles[static_cast<std::size_t>(Role::regular)], entries.front());
    }
    // Roles that are added after the first five keep their defaults unless they have an entry.
    constexpr std::size_t least_entries = 5;
    if (entries.size() < least_entries || entries.size() > role_count) {
        throw Error(cat("give auto, one entry or ", role_count, " separated by colons, each as ",
                        entry_forms));
    }
    std::vector<std::string> applied;
    for (std::size_t role = 0; role < entries.size(); ++role) {
        applied.push_back(apply_entry(table.roles[role], entries[role]));
    }
    return join(applied, ":");
}

}  // namespace qpchain
