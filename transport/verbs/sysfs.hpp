// What the kernel says about network adapters, without opening any.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace qpchain::verbs {

// Empty if the file cannot be read.
std::string read_text_file(const std::string& path);

// The traffic class that an administrator has set for all of a RoCE port's traffic.
std::optional<std::uint8_t> global_traffic_class(const std::string& device, unsigned port);

}  // namespace qpchain::verbs
