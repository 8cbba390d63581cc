#include "test/verbs/on_model.hpp"

#include <cstdlib>
#include <filesystem>

namespace qpchain::verbs_test {
namespace {

using contract::expect;

// Small limits, so that modest transfers are split.
model::DeviceConfig with_short_messages(model::DeviceConfig device) {
    device.ports[0].max_message = 64 * KiB;
    return device;
}

model::DeviceConfig efa_with(bool write) {
    model::DeviceConfig device = model::efa_device();
    device.max_rdma_bytes = 64 * KiB;
    device.rdma_write = write;
    return device;
}

class Folder {
public:
    Folder() {
        const char* parent = std::getenv("TMPDIR");
        path = cat(parent != nullptr ? parent : "/tmp", "/qpchain-test-XXXXXX");
        expect(mkdtemp(path.data()) != nullptr, "cannot make " + path);
    }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder() {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
    }

    void clear() const {
        for (const auto& entry : std::filesystem::directory_iterator(path)) remove_all(entry);
    }

    std::string path;
};

const Folder& node_folder() {
    static const Folder folder;
    return folder;
}

std::string error_of(const std::function<void()>& action, bool unsupported_request) {
    try {
        action();
    } catch (const Error& error) {
        expect((dynamic_cast<const UnsupportedRequest*>(&error) != nullptr) == unsupported_request,
               cat("the wrong kind of error: ", error.what()));
        return error.what();
    }
    throw Error("no error was thrown");
}

}  // namespace

const std::vector<Mode>& all_modes() {
    using enum VerbsPosting;
    static const auto infiniband = with_short_messages(model::infiniband_device());
    static const auto roce = with_short_messages(model::roce_device());
    static const auto connectx = with_short_messages(model::mlx5_device());
    static const std::vector<Mode> modes{
        {"rc-classic", infiniband, classic},
        {"rc-extended", roce, extended},
        {"srq-classic", roce, classic, ReceiveMode::shared},
        {"srq-extended", infiniband, extended, ReceiveMode::shared},
        {"xrc-classic", infiniband, classic, ReceiveMode::xrc},
        {"xrc-extended", connectx, extended, ReceiveMode::xrc},
        {"srd-read", efa_with(false)},
        {"srd-write", efa_with(true)},
        {"mlx5", connectx, mlx5},
        {"mlx5-srq", connectx, mlx5, ReceiveMode::shared},
    };
    return modes;
}

const Mode& mode_named(std::string_view name) {
    for (const Mode& mode : all_modes()) {
        if (mode.name == name) return mode;
    }
    throw Error(cat("no mode ", name));
}

Setup start_model(const Mode& mode, std::uint64_t seed, unsigned nodes) {
    model::reset(seed);
    node_folder().clear();
    for (unsigned node = 0; node < nodes; ++node) model::add_device(node, mode.device);
    Setup setup{.name = mode.name,
                .mode = mode.receives,
                .long_write_bytes = 300 * KiB + 13,
                .before_open = [](PeerId process) { model::select_node(process == 0 ? 0 : 1); }};
    setup.options.posting = mode.posting;
    setup.options.node_directory = node_folder().path;
    if (mode.device.family == model::Family::efa) setup.options.protocol = VerbsProtocol::srd;
    setup.watcher.also = model::pages_released;
    setup.excuse_bad_key = [] {
        for (const std::string& violation : model::take_violations())
            expect(violation.find("rkey") != std::string::npos, violation);
    };
    return setup;
}

const std::string& scratch_folder() {
    static const Folder folder;
    folder.clear();
    return folder.path;
}

void expect_clean_model() {
    const std::vector<std::string> violations = model::take_violations();
    if (!violations.empty()) throw Error("the model reports: " + violations.front());
    expect(model::counts().objects == 0, cat(model::counts().objects, " objects were left open"));
}

void in_every_mode(const std::function<void(const Mode&, Setup&)>& body) {
    std::vector<std::string> failures;
    for (const Mode& mode : all_modes()) {
        try {
            Setup setup = start_model(mode);
            body(mode, setup);
            expect_clean_model();
        } catch (const Error& error) {
            failures.push_back(cat(mode.name, ": ", error.what()));
        }
    }
    expect(failures.empty(), join(failures, "\n"));
}

std::string ordinary_error_of(const std::function<void()>& action) {
    return error_of(action, false);
}

std::string unsupported_request_of(const std::function<void()>& action) {
    return error_of(action, true);
}

}  // namespace qpchain::verbs_test
