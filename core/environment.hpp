// This process's environment. It is read and set only while the process starts up.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "support/error.hpp"

namespace qpchain {

// NOLINTBEGIN(concurrency-mt-unsafe)
// Nothing if it is unset or empty.
inline std::optional<std::string> environment_variable(const std::string& name) {
    const char* const value = std::getenv(name.c_str());
    if (value == nullptr || *value == '\0') return std::nullopt;
    return value;
}

inline void set_environment_variable(const std::string& name, const std::string& value) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) throw system_failure("cannot set " + name);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace qpchain
