// The verbs transport on the device model: its modes, and what every test case does.
#pragma once

#include "test/device-model/device_model.hpp"
#include "test/verbs/setup.hpp"

namespace qpchain::verbs_test {

namespace model = device_model;

struct Mode {
    const char* name;
    model::DeviceConfig device;
    VerbsPosting posting = VerbsPosting::automatic;
    ReceiveMode receives = ReceiveMode::per_peer;
};

const std::vector<Mode>& all_modes();
const Mode& mode_named(std::string_view name);

// Resets the model, and gives each of `nodes` the mode's device. Process 0 is on node 0, and the
// others are on node 1.
Setup start_model(const Mode& mode, std::uint64_t seed = 1, unsigned nodes = 2);
// Throws an Error if the model was misused or anything is still open.
void expect_clean_model();

// An empty folder that is removed at exit.
const std::string& scratch_folder();

// Runs `body` in each mode, from a fresh model to a clean one.
void in_every_mode(const std::function<void(const Mode&, Setup&)>& body);

// The message of the Error, of exactly this kind, that `action` must throw.
std::string ordinary_error_of(const std::function<void()>& action);
std::string unsupported_request_of(const std::function<void()>& action);

inline contract::MessageSize varied_size(std::uint32_t number) {
    return {40, number % 4 == 3 ? 8 * KiB : number * 37 % 300};
}

}  // namespace qpchain::verbs_test
