// The transport contract on shared memory and on the PML.
#include <deque>
#include <map>

#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/post_office.hpp"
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
    std::optional<PostOffice> office;
    std::deque<Mailbox> mailboxes;
    const auto open = [&](PeerId self) {
        if (self == 0) {
            office.emplace(most_processes, 1);
            mailboxes.clear();
        }
        return open_pml_transport(mailboxes.emplace_back());
    };
    const auto carry = [&] {
        for (PeerId self = 0; self < mailboxes.size(); ++self) {
            std::vector<Letter> outgoing;
            std::vector<Letter> arrived;
            std::vector<Letter> departed;
            std::vector<std::shared_ptr<TaggedTransfer>> transfers;
            mailboxes[self].take_outgoing(outgoing, transfers);
            for (Letter& letter : outgoing) office->send(self, std::move(letter));
            office->collect(self, arrived, departed);
            for (Letter& letter : departed) mailboxes[self].note_departure(std::move(letter));
            for (Letter& letter : arrived) mailboxes[self].deliver(std::move(letter));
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
