#include "transport/verbs/sysfs.hpp"

#include <fcntl.h>
#include <glob.h>

#include <array>
#include <cstdlib>

#include "support/file_descriptor.hpp"
#include "transport/verbs/verbs_transport.hpp"

namespace qpchain {
namespace verbs {
namespace {

// libibverbs honours the same variable.
std::string class_folder() {
    const char* root = std::getenv("SYSFS_PATH");
    return cat(root != nullptr ? root : "/sys", "/class");
}

std::vector<std::string> paths_matching(const std::string& pattern) {
    glob_t found{};
    const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
    if (glob(pattern.c_str(), 0, nullptr, &found) != 0) return {};
    return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

std::string last_component(std::string_view path) {
    return std::string(path.substr(path.rfind('/') + 1));
}

// udev may rename a device, so its driver tells more than its name.
std::string driver_or_name(const std::string& device_folder) {
    std::array<char, 512> target{};
    const ssize_t length =
        readlink((device_folder + "/device/driver").c_str(), target.data(), target.size() - 1);
    return last_component(length > 0 ? target.data() : device_folder.c_str());
}

}  // namespace

std::string read_text_file(const std::string& path) {
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    std::string text;
    std::array<char, 4096> block;
    while (file && text.size() < MiB) {
        const ssize_t length = read(file.get(), block.data(), block.size());
        if (length <= 0) break;
        text.append(block.data(), static_cast<std::size_t>(length));
    }
    return text;
}

std::optional<std::uint8_t> global_traffic_class(const std::string& device, unsigned port) {
    constexpr std::string_view label = "Global tclass=";
    const std::string text =
        read_text_file(cat(class_folder(), "/infiniband/", device, "/tc/", port, "/traffic_class"));
    if (!text.starts_with(label)) return std::nullopt;
    const auto number = parse_number(split(std::string_view(text).substr(label.size()), '\n')[0]);
    if (!number || *number > 255) return std::nullopt;
    return static_cast<std::uint8_t>(*number);
}

}  // namespace verbs

std::string find_mpi_native_adapter() {
    using namespace verbs;
    for (const std::string& folder : paths_matching(class_folder() + "/infiniband/*")) {
        const std::string driver = driver_or_name(folder);
        const char* fabric = driver.starts_with("efa")    ? "EFA"
                             : driver.starts_with("hfi1") ? "Omni-Path"
                                                          : nullptr;
        if (fabric == nullptr) continue;
        if (read_text_file(folder + "/ports/1/state").find("DOWN") != std::string::npos) continue;
        return cat(fabric, " (", last_component(folder), ")");
    }
    const std::vector<std::string> cassini = paths_matching(class_folder() + "/cxi/cxi*");
    return cassini.empty() ? "" : cat("Slingshot (", last_component(cassini.front()), ")");
}

}  // namespace qpchain
