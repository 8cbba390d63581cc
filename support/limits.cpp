#include "support/limits.hpp"

#include <dirent.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

std::uint64_t soft_limit(int resource) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(resource, &limit);
    return limit.rlim_cur;
}

// From a line such as "VmSize:  1234 kB".
std::uint64_t bytes_in_use(std::string_view label) {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(label)) return parse_bytes(line.substr(label.size())).value_or(0);
    }
    return 0;
}

}  // namespace

void require_address_space(std::uint64_t bytes, std::string_view purpose) {
    const auto require = [&](int resource, std::string_view label, std::string_view command) {
        const std::uint64_t limit = soft_limit(resource);
        if (limit == RLIM_INFINITY) return;
        const std::uint64_t spare = limit - std::min(limit, bytes_in_use(label));
        if (spare >= bytes) return;
        throw Error(cat(command, " leaves ", format_bytes(spare), ", and ", purpose, " needs ",
                        format_bytes(bytes)));
    };
    require(RLIMIT_AS, "VmSize:", "ulimit -v");
    require(RLIMIT_DATA, "VmData:", "ulimit -d");
}

std::uint64_t spare_descriptors() {
    const std::uint64_t limit = soft_limit(RLIMIT_NOFILE);
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir("/proc/self/fd"), closedir);
    if (!listing) return errno == EMFILE ? 0 : limit;
    std::uint64_t in_use = 0;
    while (readdir(listing.get()) != nullptr) ++in_use;
    return limit - std::min(limit, in_use);
}

}  // namespace qpchain
