// The names under which libibverbs documents its errors, so that people can search for them.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace qpchain::verbs {

// With a hint at the usual cause.
std::string name_of(const ibv_wc& failed);
std::string name_of(ibv_event_type event);

// In the order of VerbsPosting.
inline constexpr std::array<std::string_view, 4> posting_names{"auto", "classic", "extended",
                                                               "mlx5"};

std::string format_gid(const std::uint8_t (&gid)[16]);
// Subnet managers write partition keys in hexadecimal.
std::string format_pkey(std::uint16_t pkey);
std::optional<std::uint16_t> parse_decimal_or_hex(std::string_view text);

}  // namespace qpchain::verbs
