// What the tests on a real device and on the model have in common.
#pragma once

#include <algorithm>

#include "transport/contract/rig.hpp"
#include "transport/verbs/verbs_transport.hpp"

namespace qpchain::verbs_test {

// Stands in for Open MPI's memory hooks: the test says what it is about to unmap.
class ManualWatcher final : public MemoryWatcher {
public:
    bool watch(Callback callback, void* context) override {
        if (accepts) watchers_.emplace_back(callback, context);
        return accepts;
    }
    void unwatch(void* context) override {
        std::erase_if(watchers_, [&](const auto& watcher) { return watcher.second == context; });
    }
    void release(const void* address, std::size_t bytes) const {
        for (const auto& [callback, context] : watchers_) callback(context, address, bytes);
        if (also) also(address, bytes);
    }

    bool accepts = true;
    void (*also)(const void* address, std::size_t bytes) = nullptr;

private:
    std::vector<std::pair<Callback, void*>> watchers_;
};

struct Setup {
    std::string name;
    VerbsOptions options{};
    ReceiveMode mode = ReceiveMode::per_peer;
    std::size_t long_write_bytes = 0;
    std::function<void(PeerId)> before_open{};
    std::function<void()> progress{};
    // Tells the model that a bad key was used on purpose.
    std::function<void()> excuse_bad_key = [] {};
    ManualWatcher watcher{};
    std::vector<std::string> warnings{};

    bool is_srd() const { return options.protocol == VerbsProtocol::srd; }
    // Refers to this object. With credits, no send may ever find the receiver not ready.
    ContractSubject subject() {
        if (mode == ReceiveMode::per_peer) options.rnr_retry = 0;
        return {.open =
                    [this](PeerId process) {
                        if (before_open) before_open(process);
                        return open_verbs_transport(
                            options, &watcher,
                            [this](const std::string& text) { warnings.push_back(text); });
                    },
                .mode = mode,
                .progress = progress,
                .long_write_bytes = long_write_bytes};
    }
};

// Runs the contract and then the checks that are particular to verbs. A check that applies when it
// should not, or the reverse, counts as failed, which holds the model and devices to one outcome.
std::vector<ContractResult> run_all_checks(const Setup& setup);

// Each throws an Error if it goes wrong.
void expect_failure(contract::Rig& rig, const contract::End& end, std::string_view cause);
// As a caller that only receives finds it.
void expect_outage_failure(contract::Rig& rig, PeerId process);
void transfer(contract::Rig& rig, contract::End& end, const Write& write);

}  // namespace qpchain::verbs_test
