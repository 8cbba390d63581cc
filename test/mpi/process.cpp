#include "test/mpi/process.hpp"

#include <fcntl.h>
#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <map>

#include "support/file_descriptor.hpp"
#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

std::string contents_of(const std::string& path) {
    const FileDescriptor file(open(path.c_str(), O_RDONLY));
    std::string text;
    std::array<char, 4096> chunk{};
    for (ssize_t got = 0; (got = read(file.get(), chunk.data(), chunk.size())) > 0;) {
        text.append(chunk.data(), got);
    }
    return text;
}

std::vector<std::string> paths_like(const char* pattern) {
    glob_t found{};
    glob(pattern, 0, nullptr, &found);
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return paths;
}

// What follows the label on a line such as "VmRSS:  1234 kB".
std::string status_text(const std::string& task, std::string_view name) {
    const std::string status = contents_of(task + "/status");
    const std::string label = cat('\n', name, ':');
    const std::size_t at = status.find(label);
    require(at != std::string::npos, cat(name, " in ", task, "/status"));
    return status.substr(at + label.size());
}

long status_field(const std::string& task, std::string_view name) {
    return std::stol(status_text(task, name));
}

bool is_shared_resource(std::string_view path) {
    // Open MPI 4.1 and 5.0 each leave one of their own open.
    for (const char* const theirs : {"/dev/shm/open_mpi.", "/dev/shm/sm_segment."})
        if (path.find(theirs) != std::string_view::npos) return false;
    return path.find("/dev/shm/") != std::string_view::npos ||
           path.find("/dev/infiniband/") != std::string_view::npos;
}

// From the link in /proc to the file's name.
std::map<std::string, std::string> shared_descriptors() {
    std::map<std::string, std::string> found;
    for (const std::string& link : paths_like("/proc/self/fd/*")) {
        std::array<char, 256> target{};
        if (readlink(link.c_str(), target.data(), target.size() - 1) < 0) continue;
        if (is_shared_resource(target.data())) found[link] = target.data();
    }
    return found;
}

std::vector<std::string> shared_mappings() {
    std::vector<std::string> found;
    const std::string maps = contents_of("/proc/self/maps");
    for (const std::string_view line : split(maps, '\n')) {
        if (is_shared_resource(line)) found.emplace_back(line);
    }
    return found;
}

}  // namespace

std::uint64_t status_bytes(std::string_view name) {
    return status_field("/proc/self", name) * KiB;
}

std::uint64_t resident_bytes() {
    return status_bytes("VmRSS");
}

std::size_t open_descriptors() {
    return paths_like("/proc/self/fd/*").size();
}

std::vector<std::string> threads_open_to(int signal) {
    std::vector<std::string> tasks = paths_like("/proc/self/task/*");
    std::erase_if(tasks, [signal](const std::string& task) {
        return (std::stoull(status_text(task, "SigBlk"), nullptr, 16) >> (signal - 1) & 1) != 0;
    });
    return tasks;
}

bool populate_mpi_segments() {
    const std::vector<std::string> paths = paths_like("/dev/shm/*_segment.*");
    return !paths.empty() && std::all_of(paths.begin(), paths.end(), [](const std::string& path) {
        const FileDescriptor file(open(path.c_str(), O_RDWR));
        return posix_fallocate(file.get(), 0, lseek(file.get(), 0, SEEK_END)) == 0;
    });
}

std::vector<std::string> leftovers() {
    std::vector<std::string> found;
    // A thread stays listed for a moment after it has been joined.
    eventually([&found] {
        found.clear();
        for (const std::string& task : paths_like("/proc/self/task/*")) {
            if (task != cat("/proc/self/task/", getpid()))
                found.push_back(cat("the thread ", trim(contents_of(task + "/comm"))));
        }
        // An emulator has one of its own.
        const auto emulator = std::find(found.begin(), found.end(), "the thread qemu-aarch64");
        if (emulator != found.end()) found.erase(emulator);
        return found.empty();
    });
    for (const auto& [link, name] : shared_descriptors()) found.push_back("the file " + name);
    for (const std::string& line : shared_mappings()) found.push_back("the mapping " + line);
    return found;
}

std::vector<struct stat> open_shared_files() {
    std::vector<struct stat> files;
    for (const auto& [link, name] : shared_descriptors()) {
        require(stat(link.c_str(), &files.emplace_back()) == 0, "to inspect " + name);
    }
    return files;
}

std::vector<std::string> mapped_shared_inodes() {
    constexpr std::size_t inode_field = 4;
    std::vector<std::string> inodes;
    for (const std::string& line : shared_mappings()) {
        inodes.emplace_back(split(line, ' ').at(inode_field));
    }
    return inodes;
}

long progress_thread_wakeups() {
    for (const std::string& task : paths_like("/proc/self/task/*")) {
        if (!contents_of(task + "/comm").starts_with("qpchain")) continue;
        return status_field(task, "voluntary_ctxt_switches") +
               status_field(task, "nonvoluntary_ctxt_switches");
    }
    return -1;
}

void deny_cross_memory_attach() {
    std::array<sock_filter, 5> rules{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    }};
    const sock_fprog filter{rules.size(), rules.data()};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    require(process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0) < 0 && errno == EPERM,
            "a kernel with seccomp filters");
}

}  // namespace qpchain::mpi_test
