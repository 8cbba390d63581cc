#pragma once

#include <map>
#include <vector>

#include "transport/verbs/buffers.hpp"
#include "transport/verbs/completions.hpp"
#include "transport/verbs/qp_budget.hpp"
#include "transport/verbs/vendors.hpp"

namespace qpchain::verbs {

// What all queue pairs of one transport share.
struct Resources : Immovable {
    Resources(const VerbsOptions& options, Port port, std::shared_ptr<QpBudget> process_budget,
              MemoryWatcher* watcher, std::function<void(const std::string&)> warn,
              TransportCounters& totals);

    StagingPool& staging_for(std::uint32_t buffer_bytes) {
        return staging
            .try_emplace(buffer_bytes, cache, buffer_bytes, device.options().staging_bytes)
            .first->second;
    }
    void stir(PeerId peer) {
        if (ready_peers.empty() || ready_peers.back() != peer) ready_peers.push_back(peer);
    }

    std::shared_ptr<QpBudget> budget;  // of all the process's ports
    Device device;
    std::optional<SrdLimits> srd;  // if that is the protocol
    TransportCounters& counters;
    RegistrationCache cache;
    Completions completions;
    std::map<std::uint32_t, StagingPool> staging;
    VerbsPosting posting;             // never automatic
    std::vector<PeerId> ready_peers;  // since the last Transport::poll
    DoorbellHalves doorbell_halves;
    bool quiesced = false;
};

}  // namespace qpchain::verbs
