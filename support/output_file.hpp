#pragma once

#include <fcntl.h>

#include "support/error.hpp"
#include "support/file_descriptor.hpp"

namespace qpchain {

// A file that is opened long before it is written, so that a bad path shows at once. What it held
// stays until the first write.
class OutputFile {
public:
    OutputFile() = default;
    // Throws an Error that names the path and the cause.
    explicit OutputFile(std::string path)
        : path_(std::move(path)),
          file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) {
        // A pipe that nobody reads would otherwise have blocked the opening.
        if (!file_ || fcntl(file_.get(), F_SETFL, 0) != 0)
            throw system_failure("cannot write " + path_);
    }

    // After a failure it does nothing, and close() says why.
    void write(std::string_view text) {
        // A device or a pipe cannot be emptied, and need not be.
        if (!std::exchange(is_begun_, true) && ftruncate(file_.get(), 0) != 0 && errno != EINVAL)
            error_ = errno;
        while (!text.empty() && error_ == 0) {
            const ssize_t count = ::write(file_.get(), text.data(), text.size());
            if (count < 0 && errno != EINTR) error_ = errno;
            if (count > 0) text.remove_prefix(static_cast<std::size_t>(count));
        }
    }
    // Empty if all has been written.
    std::string close() {
        file_ = {};
        return error_ == 0 ? "" : system_failure("cannot write " + path_, error_).what();
    }

private:
    std::string path_;
    FileDescriptor file_;
    bool is_begun_ = false;
    int error_ = 0;
};

}  // namespace qpchain
