// A profile as people read it.
#pragma once

#include "core/profile/profile.hpp"

namespace qpchain::tools {

// Throws an Error that names the file.
Profile read_profile(const std::string& path);

// "12.3 ms"
std::string seconds_text(double seconds);

// With `most_rows` kinds of call.
std::string summary_of(const Profile& profile, std::size_t most_rows);
// Time by collective and size, and waiting by rank.
std::string svg_of(const Profile& profile);

}  // namespace qpchain::tools
