// Every parameter of qpchain, and the transports they select. Needs nothing of Open MPI.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "collectives/algorithms.hpp"
#include "engine/options.hpp"
#include "qp-setup/interface.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/ucx/ucx_transport.hpp"
#include "transport/verbs/verbs_transport.hpp"

namespace qpchain {

// In order of preference.
enum class TransportKind : std::uint8_t { shm, verbs, ucx, pml };

std::string_view name_of(TransportKind kind);

enum class ProgressMode : std::uint8_t { automatic, thread, in_calls };

struct ProfileOptions {
    // Files; empty for none.
    std::string profile;
    std::string trace;
    std::uint32_t trace_events = 100'000;
};

struct Settings {
    bool lists(TransportKind kind) const {
        return std::find(transports.begin(), transports.end(), kind) != transports.end();
    }

    // In order of preference, whatever order the user gave.
    std::vector<TransportKind> transports{TransportKind::shm, TransportKind::verbs,
                                          TransportKind::ucx, TransportKind::pml};
    // `auto`: all of them, but verbs and ucx give way where the MPI library has a faster path.
    bool automatic_transports = true;
    ProgressMode progress = ProgressMode::automatic;
    bool reproducible = false;
    bool report = false;
    bool verbose = false;
    ProfileOptions profiling;
    SetupTable table;
    EngineOptions engine;
    AlgorithmRules algorithms;
    NetworkCosts network;
    ShmOptions shm;
    VerbsOptions verbs;
    UcxOptions ucx;
};

// All but `priority`. They refer to `settings`.
Parameters declare_parameters(Settings& settings);

// Parses the value of each parameter, in the order of declare_parameters, and checks that they fit
// together. Returns the lines that peers must share. Throws an Error that gives the parameter's
// full name and its valid values.
std::string apply_values(Settings& settings, std::span<const std::string> values);

// What a transport may ask of the process around it.
struct TransportServices {
    OobQueue* oob = nullptr;  // for pml
    MemoryWatcher* watcher = nullptr;
    std::function<void(const std::string&)> warn = [](const std::string&) {};
};

// Throws an Error that says why it cannot be opened.
std::unique_ptr<Transport> open_transport(TransportKind kind, const Settings& settings,
                                          const TransportServices& services = {});

}  // namespace qpchain
