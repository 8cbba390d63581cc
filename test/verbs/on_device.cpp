// Checks the verbs transport on the Soft-RoCE guest's device, and measures its receive memory.
//
//   on_device [receive-memory | link-down]
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "support/file_descriptor.hpp"
#include "test/verbs/setup.hpp"

namespace qpchain::verbs_test {
namespace {

using namespace contract;

// As the kernel counts it, whatever the transport believes.
std::uint64_t pinned_bytes() {
    const std::unique_ptr<FILE, int (*)(FILE*)> status(std::fopen("/proc/self/status", "r"),
                                                       std::fclose);
    std::string line(256, '\0');
    while (status && std::fgets(line.data(), static_cast<int>(line.size()), status.get())) {
        if (line.starts_with("VmPin:")) return std::strtoull(line.data() + 6, nullptr, 10) * KiB;
    }
    throw Error("the kernel does not report VmPin");
}

struct Footprint {
    std::uint64_t counted = 0;
    std::uint64_t pinned = 0;
};

// For one side of `connections` queue pairs that have all carried a full-sized message.
Footprint receive_memory(ReceiveMode mode, std::uint32_t depth, std::uint32_t connections) {
    Setup setup{.name = "memory", .mode = mode};
    const std::uint64_t before = pinned_bytes();
    Rig rig(setup.subject());
    QpAttributes attributes = rig.data_attributes();
    attributes.receive_depth = depth;
    for (std::uint32_t i = 0; i < connections; ++i) {
        rig.stream({&rig.connect(0, 1, attributes)}, 1, [](std::uint32_t) {
            return MessageSize{40, 8 * KiB};
        });
    }
    return {rig.transport(1).counters().receive_memory_bytes, (pinned_bytes() - before) / 2};
}

void receive_memory_is_flat(std::uint32_t connections) {
    const auto measure = [](const char* name, ReceiveMode mode, std::uint32_t depth,
                            std::uint32_t count) {
        const Footprint found = receive_memory(mode, depth, count);
        std::printf("%s, %u receives, %u connections: %s of receive buffers, %s pinned\n", name,
                    depth, count, format_bytes(found.counted).c_str(),
                    format_bytes(found.pinned).c_str());
        return found;
    };
    const Footprint one_shared = measure("shared", ReceiveMode::shared, 256, 1);
    const Footprint all_shared = measure("shared", ReceiveMode::shared, 256, connections);
    const Footprint one = measure("per-peer", ReceiveMode::per_peer, 32, 1);
    const Footprint all = measure("per-peer", ReceiveMode::per_peer, 32, connections);
    expect(all_shared.counted == one_shared.counted &&
               all_shared.pinned < one_shared.pinned + 64 * KiB,
           "shared receive memory grew with the connections");
    expect(all.counted == connections * one.counted && all.pinned >= all.counted,
           "the count of receive memory is wrong");
}

void expect_unsupported(Setup setup, std::string_view capability) {
    try {
        Rig rig(setup.subject());
        rig.connect(0, 1, rig.data_attributes());
    } catch (const UnsupportedRequest& error) {
        const std::string_view text = error.what();
        return expect(text.find("rxe0") != text.npos && text.find(capability) != text.npos, text);
    }
    throw Error(cat("Soft-RoCE was taken to have ", capability));
}

void absent_modes_are_named() {
    expect_unsupported({.name = "xrc", .mode = ReceiveMode::xrc}, "XRC");
    Setup setup;
    setup.options.protocol = VerbsProtocol::srd;
    expect_unsupported(setup, "SRD");
    setup.options = {};
    setup.options.posting = VerbsPosting::mlx5;
    expect_unsupported(setup, "mlx5");
}

void routable_gid_is_chosen() {
    const std::vector<VerbsPort> ports = survey_verbs_ports({});
    expect(ports.size() == 1 && ports[0].chosen && ports[0].gid == "::ffff:192.0.2.1",
           "the IPv4 GID was not chosen");
}

// Runs `check` in a child that has lost root's exemption from the limit, and must print nothing.
// It has to come before any other use of libibverbs, which looks at the limit only once.
void under_memory_limit(rlim_t bytes, void (*check)()) {
    constexpr uid_t nobody = 65534;
    const FileDescriptor output(memfd_create("output", 0));
    const pid_t child = fork();
    if (child == 0) {
        const rlimit limit{bytes, bytes};
        dup2(output.get(), STDERR_FILENO);
        if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || (geteuid() == 0 && setuid(nobody) != 0))
            _exit(1);
        std::fputs(judge("", check).detail.c_str(), stderr);
        _exit(0);
    }
    int status = 1;
    waitpid(child, &status, 0);
    std::string text(1000, '\0');
    text.resize(std::max<ssize_t>(0, pread(output.get(), text.data(), text.size(), 0)));
    expect(status == 0 && text.empty(), cat("status ", status, ", output: ", text));
}

void refuses_to_open() {
    try {
        Setup().subject().open(0);
    } catch (const Error& error) {
        return expect(std::string_view(error.what()).find("ulimit -l") != std::string_view::npos,
                      error.what());
    }
    throw Error("it opened");
}

void warns_once() {
    Setup setup;
    const auto transport = setup.subject().open(0);
    const Blob memory(MiB);
    for (std::size_t offset = 0; offset < MiB; offset += 16 * KiB) {
        expect(transport->register_memory(Bytes(memory).subspan(offset, 16 * KiB),
                                          Access::local_read) != nullptr,
               "the cache used up the limit");
    }
    for (int attempt = 0; attempt < 2; ++attempt) {
        expect(!transport->register_memory(memory, Access::local_read), "the limit did not hold");
    }
    expect(setup.warnings.size() == 1 && setup.warnings[0].find("64 KiB") != std::string::npos,
           "not one warning that names the limit");
}

// The caller takes the link down once this has printed a line. All parameters are the defaults.
void dead_link_is_reported() {
    Setup setup;
    ContractSubject subject = setup.subject();
    subject.patience_seconds = 30;
    subject.progress = [] { usleep(100); };
    Rig rig(subject);
    rig.connect(0, 1, rig.data_attributes());
    std::puts("connected");
    std::fflush(stdout);
    expect_outage_failure(rig, 0);
}

// Returns whether it failed.
bool report(std::string_view group, const ContractResult& result) {
    using Outcome = ContractResult::Outcome;
    if (result.outcome == Outcome::not_applicable) return false;
    const bool failed = result.outcome == Outcome::failed;
    std::puts(cat(failed ? "FAIL: " : "PASS: ", "soft-roce/", group, '/', result.name,
                  failed ? ": " + result.detail : "")
                  .c_str());
    return failed;
}

bool any_check_fails() {
    bool failed = report("device", judge("tiny_memory_limit_is_silent",
                                         [] { under_memory_limit(16 * KiB, refuses_to_open); }));
    failed |= report("device", judge("memory_limit_warns_once",
                                     [] { under_memory_limit(64 * KiB, warns_once); }));
    failed |= report("device", judge("routable_gid_is_chosen", routable_gid_is_chosen));
    failed |= report("device", judge("absent_modes_are_named", absent_modes_are_named));
    failed |= report("device", judge("receive_memory_is_flat", [] { receive_memory_is_flat(16); }));
    for (const VerbsPosting posting : {VerbsPosting::classic, VerbsPosting::extended}) {
        for (const ReceiveMode mode : {ReceiveMode::per_peer, ReceiveMode::shared}) {
            // Soft-RoCE splits at 8 MiB. That takes a while, and once for each API is enough.
            const bool shared = mode == ReceiveMode::shared;
            Setup setup{.name = cat(shared ? "srq-" : "rc-",
                                    posting == VerbsPosting::classic ? "classic" : "extended"),
                        .mode = mode,
                        .long_write_bytes = (shared ? 1 : 17) * MiB + 13};
            setup.options.posting = posting;
            for (const ContractResult& result : run_all_checks(setup)) {
                failed |= report(setup.name, result);
            }
        }
    }
    return failed;
}

}  // namespace
}  // namespace qpchain::verbs_test

int main(int count, char** arguments) {
    using namespace qpchain::verbs_test;
    if (count == 1) return any_check_fails() ? 1 : 0;
    if (count == 2 && std::string_view(arguments[1]) == "receive-memory") {
        return report("device",
                      judge("receive_memory_is_flat", [] { receive_memory_is_flat(256); }));
    }
    if (count == 2 && std::string_view(arguments[1]) == "link-down") {
        return report("device", judge("dead_link_is_reported", dead_link_is_reported));
    }
    std::fputs("usage: on_device [receive-memory | link-down]\n", stderr);
    return 2;
}
