#include "tools/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstdlib>

#include "support/file_descriptor.hpp"

namespace qpchain::tools {
namespace {

std::vector<char*> argv_of(Words& command) {
    std::vector<char*> argv;
    for (std::string& word : command) argv.push_back(word.data());
    argv.push_back(nullptr);
    return argv;
}

bool is_program(const std::string& path) {
    struct stat status {};
    return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
           access(path.c_str(), X_OK) == 0;
}

pid_t spawn_writing_to(const FileDescriptor& output, Words& command) {
    const std::vector<char*> argv = argv_of(command);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
    pid_t child = 0;
    const int code = posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0) throw system_failure("cannot start " + command[0], code);
    return child;
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
    if (name.find('/') != std::string::npos)
        return is_program(name) ? std::optional(name) : std::nullopt;
    const std::string path = environment_variable("PATH").value_or("/usr/bin:/bin");
    for (const std::string_view folder : split(path, ':')) {
        std::string candidate = cat(folder.empty() ? "." : folder, "/", name);
        if (is_program(candidate)) return candidate;
    }
    return std::nullopt;
}

void replace_process(Words command) {
    execv(command[0].c_str(), argv_of(command).data());
    throw system_failure("cannot start " + command[0]);
}

Finished capture(Words command, const std::function<void(std::string_view)>& on_line) {
    int ends[2] = {};
    if (pipe2(ends, O_CLOEXEC) != 0) throw system_failure("cannot make a pipe");
    const FileDescriptor from_child(ends[0]);
    const pid_t child = spawn_writing_to(FileDescriptor(ends[1]), command);

    Finished finished;
    std::size_t shown = 0;
    for (;;) {
        char bytes[4096];
        const ssize_t count = read(from_child.get(), bytes, sizeof bytes);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) break;
        finished.output.append(bytes, static_cast<std::size_t>(count));
        for (std::size_t end = 0; (end = finished.output.find('\n', shown)) != std::string::npos;
             shown = end + 1)
            if (on_line) on_line(std::string_view(finished.output).substr(shown, end - shown));
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR) throw system_failure("cannot wait for " + command[0]);
    finished.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return finished;
}

}  // namespace qpchain::tools
