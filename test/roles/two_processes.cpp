// Runs the role of echo.hpp between two networks. Built by add-a-role, against a table that has it.
#include <cstdio>

#include "test/roles/echo.hpp"
#include "transport/pml/pml_transport.hpp"

namespace qpchain {
namespace {

// Nothing above qp-setup hears of the role.
struct LoneNetwork final : Directory, EndpointListener {
    explicit LoneNetwork(PeerId self)
        : network({.self = self, .job_size = 2, .transports = {{"pml", open_pml_transport}}}, *this,
                  *this) {}

    PeerLocation locate(PeerId peer) override { return {"here", true, 1 + peer}; }
    TopologyDigest digest_topology() override { return {}; }
    MatchResult on_signal(Endpoint& /*endpoint*/, std::uint32_t /*signal*/,
                          bool /*must_take*/) override {
        throw Error("a signal");
    }
    MatchResult on_data(Endpoint& /*endpoint*/, const Arrival& /*arrival*/,
                        bool /*must_take*/) override {
        throw Error("data");
    }
    void on_write(Endpoint& /*endpoint*/, std::uint32_t /*token*/) override {
        throw Error("a write");
    }
    void on_notice(Endpoint& /*endpoint*/, Bytes /*notice*/) override { throw Error("a notice"); }
    void on_failure(Endpoint& endpoint) override { std::puts(endpoint.failure().c_str()); }

    void take_turn(LoneNetwork& other) {
        network.receive(Caller::application, true);
        network.flush();
        OobBatch batch;
        network.oob().take_outgoing(batch);
        for (OobMessage& message : batch.messages) {
            other.network.oob().deliver({network.self(), message.bytes});
            network.oob().note_sent(std::move(message));
        }
    }

    Network network;
};

bool echoes_to_the_limit() {
    LoneNetwork first(0);
    LoneNetwork second(1);
    const auto take_turns = [&] {
        for (int turn = 0; turn < 10'000; ++turn) {
            first.take_turn(second);
            second.take_turn(first);
        }
    };
    Endpoint& endpoint = first.network.endpoint_to(1);
    endpoint.connect(static_cast<Role>(role_count - 1));
    take_turns();
    const Channel& channel = roles::echo::channel_of(endpoint);
    if (!channel.is_open() || channel.role().name != "echo" || roles::echo::live_states != 2)
        return false;
    roles::echo::State::of(channel).to_send = 1;
    take_turns();
    return roles::echo::State::of(channel).last_heard == roles::echo::limit;
}

}  // namespace
}  // namespace qpchain

int main() try {
    // The released form of receive_queues, with five entries, must still read.
    qpchain::SetupTable table;
    qpchain::apply_receive_queues(table, "P,0,4:P,256,4:P,256,4:P,256,4:P,0,4");
    return qpchain::echoes_to_the_limit() && qpchain::roles::echo::live_states == 0 ? 0 : 1;
} catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
}
