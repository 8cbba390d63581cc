// The transport contract on shared memory and on the PML.
#include <deque>
#include <map>

#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/oob_network.hpp"
#include "transport/contract/contract.hpp"
#include "transport/pml/pml_transport.hpp"
#include "transport/shm/shm_transport.hpp"

namespace qpchain::unit {
namespace {

// `claimed` must be among the checks that apply.
void expect_contract_kept(const ContractSubject& subject, std::string_view claimed) {
    bool has_run = false;
    for (const ContractResult& result : run_contract(subject)) {
        if (result.outcome == ContractResult::Outcome::failed)
            throw Error(cat(result.name, ": ", result.detail));
        if (result.name == claimed) has_run = result.outcome == ContractResult::Outcome::passed;
    }
    EXPECT(has_run);
}

TEST_CASE(shm_keeps_the_contract) {
    for (const bool attach : {true, false}) {
        const auto open = [attach](PeerId /*self*/) {
            return open_shm_transport({.attach = attach});
        };
        expect_contract_kept({.open = open}, attach ? "attached_copies" : "long_messages");
    }
}

TEST_CASE(pml_keeps_the_contract) {
    constexpr PeerId most_processes = 3;
    std::optional<OobNetwork> network;
    std::deque<OobQueue> queues;
    const auto open = [&](PeerId self) {
        if (self == 0) {
            network.emplace(most_processes, 1);
            queues.clear();
        }
        return open_pml_transport(queues.emplace_back());
    };
    const auto carry = [&] {
        for (PeerId self = 0; self < queues.size(); ++self) {
            OobNetwork::Port port(*network, self);
            OobBatch outgoing;
            OobBatch events;
            queues[self].take_outgoing(outgoing);
            for (OobMessage& message : outgoing.messages) port.send(std::move(message));
            port.poll(events);
            for (OobMessage& message : events.sent) queues[self].note_sent(std::move(message));
            for (OobMessage& message : events.messages) queues[self].deliver(std::move(message));
        }
    };
    expect_contract_kept({.open = open, .progress = carry}, "long_messages");
}

TEST_CASE(shm_names_a_directory_that_it_cannot_use) {
    expect_text(refusal_of([] { open_shm_transport({.directory = "/absent"}); }),
                "cannot create shared memory in /absent");
}

}  // namespace
}  // namespace qpchain::unit
