#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace qpchain {

// A failure with a cause fit to show a user. The component turns it into an MPI error; none
// crosses into Open MPI.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// The user asked for something that cannot be had. Carrying on without it would hide the mistake,
// so this stops the job.
class UnsupportedRequest : public Error {
public:
    using Error::Error;
};

inline Error system_failure(const std::string& what, int code = errno) {
    return Error(what + ": " + std::generic_category().message(code));
}

}  // namespace qpchain
