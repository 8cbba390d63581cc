// Set-up, waking and shutting down.
#include <array>

#include "transport/contract/rig.hpp"

namespace qpchain::contract {
namespace {

MessageSize small_size(std::uint32_t /*number*/) {
    return {8, 8};
}

void expect_refusal(const std::function<void()>& action, std::string_view otherwise) {
    try {
        action();
    } catch (const Error&) {
        return;
    }
    throw Error(std::string(otherwise));
}

void short_identity_is_refused(const ContractSubject& subject) {
    Rig rig(subject);
    const Blob identity = rig.transport(1).identity();
    if (identity.empty()) throw NotApplicable{"identities"};
    for (const std::size_t size : {std::size_t{0}, identity.size() / 2, identity.size() - 1}) {
        expect_refusal([&] { rig.transport(0).add_peer(1, Bytes(identity).first(size)); },
                       "a truncated identity was accepted");
    }
    rig.stream({&rig.connect(0, 1, rig.data_attributes())}, 4, small_size);
}

void short_address_is_refused(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.create(0, 1, rig.data_attributes());
    const Blob address = end.other->pair->address();
    if (address.empty()) throw NotApplicable{"addresses"};
    for (const std::size_t size : {std::size_t{0}, address.size() - 1}) {
        expect_refusal([&] { end.pair->connect(Bytes(address).first(size)); },
                       "a truncated address was accepted");
    }
    end.other->pair->connect(end.pair->address());
    end.pair->connect(address);
    rig.stream({&end, end.other}, 4, small_size);
}

void probe_is_answered(const ContractSubject& subject) {
    Rig rig(subject);
    if (!rig.transport(0).capabilities().needs_probing) throw NotApplicable{"need to probe"};
    rig.probe(0, 1);
    End& end = rig.connect(0, 1, rig.data_attributes());
    rig.probe(0, 1);
    expect(!end.has_arrival() && !end.other->has_arrival(), "a probe arrived on a queue pair");
    rig.stream({&end, end.other}, 4, small_size);
}

void poll_names_the_sender(const ContractSubject& subject) {
    Rig rig(subject, 3);
    if (!rig.transport(0).capabilities().needs_polling) throw NotApplicable{"need to poll"};
    const std::array ends{&rig.connect(1, 0, rig.data_attributes()),
                          &rig.connect(2, 0, rig.data_attributes())};
    for (int round = 0; round < 4; ++round) {
        End& end = *ends[round % 2];
        rig.take_ready(0, end.owner);
        rig.wait("room to send", [&] { return end.try_send({8, 8}); });
        end.ring();
        rig.wait("poll to name the sender", [&] { return rig.take_ready(0, end.owner); });
        rig.receive_all(*end.other);
    }
}

void sleeper_is_woken(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.data_attributes());
    Transport& sleeper = rig.transport(1);
    if (sleeper.wake_descriptor() < 0) throw NotApplicable{"wake-up descriptor"};
    rig.stream({&end, end.other}, 1, small_size);
    for (int round = 0; round < 6; ++round) {
        rig.wait("arming to clear the wake-ups", [&] {
            if (!sleeper.arm()) return false;
            rig.poll(1);
            return !is_woken(sleeper);
        });
        rig.wait_polling(0, "room to send", [&] { return end.try_send({8, 8}); });
        end.ring();
        rig.wait_polling(0, "a wake-up", [&] { return is_woken(sleeper); });
        rig.receive_all(*end.other);
    }
}

void unconnected_pair_can_be_dropped(const ContractSubject& subject) {
    Rig rig(subject);
    End& dropped = rig.create(0, 1, rig.signal_attributes());
    dropped.pair.reset();
    dropped.other->pair.reset();
    rig.stream({&rig.connect(0, 1, rig.data_attributes())}, 4, small_size);
}

void leaving_after_quiesce_is_no_failure(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.data_attributes());
    rig.stream({&end, end.other}, 20, small_size);
    rig.transport(0).quiesce();
    rig.transport(1).quiesce();
    end.other->pair.reset();
    rig.linger();
}

constexpr auto all_connection_checks = std::to_array<Check>({
    {"short_identity_is_refused", short_identity_is_refused},
    {"short_address_is_refused", short_address_is_refused},
    {"probe_is_answered", probe_is_answered},
    {"poll_names_the_sender", poll_names_the_sender},
    {"sleeper_is_woken", sleeper_is_woken},
    {"unconnected_pair_can_be_dropped", unconnected_pair_can_be_dropped},
    {"leaving_after_quiesce_is_no_failure", leaving_after_quiesce_is_no_failure},
});

}  // namespace

std::span<const Check> connection_checks() {
    return all_connection_checks;
}

}  // namespace qpchain::contract
