// The budget of queue pairs, counted on the device.
#include "test/unit/harness/cases.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

using unit::expect_text;

constexpr std::uint32_t roles = 5;

// One process. Its peers have no queue pairs, so nothing is connected.
class Rank {
public:
    explicit Rank(Setup& setup, std::uint32_t own_roles = roles)
        : attributes_{.label = "role", .mode = setup.mode, .send_depth = 2, .receive_depth = 2},
          transport_(setup.subject().open(0)),
          identity_(setup.subject().open(1)->identity()) {
        transport_->expect_roles(own_roles);
    }

    std::unique_ptr<PathProbe> probe(PeerId peer) {
        return transport_->create_probe(peer, identity_);
    }
    // As the handshake does. False if the peer is over the budget.
    bool meet(PeerId peer) {
        try {
            probe(peer);
            transport_->add_peer(peer, identity_);
            return true;
        } catch (const OverBudget& error) {
            refusal = error.what();
            return false;
        }
    }
    void add_role(PeerId peer, std::string_view label = "role") {
        attributes_.label = label;
        receives_.push_back(transport_->create_receive_queue(attributes_));
        pairs_.push_back(transport_->create_queue_pair(peer, attributes_, *receives_.back()));
    }

    std::string refusal;

private:
    QpAttributes attributes_;
    std::unique_ptr<Transport> transport_;
    Blob identity_;
    std::vector<std::unique_ptr<ReceiveQueue>> receives_;
    std::vector<std::unique_ptr<QueuePair>> pairs_;
};

// Two roles connect at first contact, and the others after all peers have been met.
std::size_t peers_taken(Rank& rank, PeerId peers) {
    std::vector<PeerId> taken;
    for (PeerId peer = 0; peer < peers; ++peer) {
        if (!rank.meet(peer)) continue;
        taken.push_back(peer);
        rank.add_role(peer);
        rank.add_role(peer);
    }
    for (const PeerId peer : taken) {
        for (std::uint32_t role = 2; role < roles; ++role) rank.add_role(peer);
    }
    return taken.size();
}

TEST_CASE(by_default_a_node_of_128_ranks_makes_at_most_32768_queue_pairs) {
    for (const PeerId job : {1024, 65536}) {
        Setup setup = start_model(mode_named("srq-extended"));
        setup.options.local_ranks = 128;
        Rank rank(setup);
        EXPECT_EQUAL(peers_taken(rank, job - 128), 32768 / 128 / roles);
        EXPECT_EQUAL(model::device_counts(0, "ib0").most_queue_pairs, 255);
        expect_text(rank.refusal, "coll_qpchain_verbs_node_queue_pairs is 32768, for 128 ranks");
    }
}

TEST_CASE(the_devices_own_limit_bounds_the_budget) {
    Mode mode = mode_named("rc-classic");
    mode.device.max_queue_pairs = 100;
    Setup setup = start_model(mode);
    setup.options.local_ranks = 4;
    Rank rank(setup);
    EXPECT_EQUAL(peers_taken(rank, 50), 100 / 4 / roles);
    expect_text(rank.refusal, "max_qp of ib0 is 100");
}

TEST_CASE(probes_hold_a_peers_share_and_cannot_take_anothers) {
    Setup setup = start_model(mode_named("rc-classic"));
    setup.options.node_queue_pairs = 2 * roles + 1;
    Rank rank(setup);
    EXPECT(rank.meet(0));
    std::vector<std::unique_ptr<PathProbe>> probes;
    probes.push_back(rank.probe(1));
    EXPECT(!rank.meet(2));
    while (probes.size() < roles + 1) probes.push_back(rank.probe(1));
    expect_text(ordinary_error_of([&] { rank.probe(1); }), "budget of 11 queue pairs");
    for (std::uint32_t role = 0; role < roles; ++role) rank.add_role(0);
    // No path was found, so the share goes to the next peer.
    probes.clear();
    EXPECT(rank.meet(2));
    EXPECT_EQUAL(model::device_counts(0, "ib0").most_queue_pairs, 2 * roles + 1);
}

TEST_CASE(a_share_is_kept_for_a_second_rail_until_the_search_has_ended) {
    Setup setup = start_model(mode_named("rc-classic"));
    model::add_device(0, model::mlx5_device());
    setup.options.node_queue_pairs = 2 * roles + 1;
    Rank rank(setup);
    auto probe = rank.probe(0);
    EXPECT(!rank.meet(1));
    EXPECT(rank.meet(0));
    EXPECT(rank.meet(1));
}

TEST_CASE(xrc_and_srd_queue_pairs_count) {
    Setup setup = start_model(mode_named("xrc-classic"));
    setup.options.node_queue_pairs = 4;
    {
        Rank rank(setup, 0);
        EXPECT(rank.meet(0));
        // Each has an initiator and a target.
        rank.add_role(0, "first");
        rank.add_role(0, "second");
        expect_text(ordinary_error_of([&] { rank.add_role(0, "third"); }), "budget of 4");
        EXPECT_EQUAL(model::device_counts(0, "ib0").most_queue_pairs, 4);
    }
    setup = start_model(mode_named("srd-write"));
    setup.options.node_queue_pairs = setup.options.local_ranks = 8;
    {
        Rank rank(setup);
        EXPECT_EQUAL(peers_taken(rank, 3), 3);
    }
    ++setup.options.local_ranks;
    expect_text(ordinary_error_of([&] { setup.subject().open(0); }), "budget of 0");
}

}  // namespace
}  // namespace qpchain::verbs_test
