// The node-aware alltoall, alltoallv and alltoallw. Within a node, blocks go by its board.
//
// `node_direct` sends every other block straight to its rank. `node_relay` collects a node's short
// blocks for another node at one rank, which sends them as one message.
#include <bit>

#include "collectives/builders/builders.hpp"
#include "collectives/model/estimates.hpp"
#include "collectives/patterns/node.hpp"
#include "collectives/patterns/window.hpp"
#include "support/bytes.hpp"

namespace qpchain::builders {
namespace {

// Blocks for other nodes that are on their way at once. In place, each holds a window aside.
constexpr std::size_t active_blocks = 16;

// Up to here, a block's copies on the way cost less than a message of its own.
constexpr std::uint64_t longest_relayed = 1 * KiB;
constexpr std::uint64_t shortest_relayed = 16;
// What a rank sets aside for the bundles that it reads. Only what they hold is ever touched.
constexpr std::uint64_t bundle_memory = 8 * MiB;

void exchange_in_node(ChainBuilder& chain, const Call& call, Node& node) {
    const std::uint32_t label = node.take_labels(node.ranks().size());
    const auto route_to = [&](Rank rank) {
        return Route{label + static_cast<std::uint32_t>(node.topology().seat(rank).index_in_node)};
    };
    const Route to_here = route_to(call.rank);
    if (!call.in_place) {
        for (Rank i = 1; i < node.size(); ++i)
            chain.send(node.ahead(i), outgoing_block(call, node.ahead(i)), route_to(node.ahead(i)));
        chain.copy(incoming_block(call, call.rank), outgoing_block(call, call.rank));
        for (Rank i = 1; i < node.size(); ++i)
            chain.wait(node.ahead(-i), incoming_block(call, node.ahead(-i)), to_here);
        return;
    }
    // In each round, two ranks whose indexes have the same sum swap blocks, by way of a copy.
    std::uint64_t longest = 0;
    for (const Rank rank : node.ranks()) {
        if (rank != call.rank) longest = std::max(longest, incoming_block(call, rank).bytes);
    }
    const Region spare = chain.scratch(longest);
    for (Rank round = 0; round < node.size(); ++round) {
        const Rank partner = node.ranks()[static_cast<std::size_t>(
            (round + node.size() - node.index()) % node.size())];
        if (partner == call.rank) continue;
        const Region block = incoming_block(call, partner);
        chain.copy(spare.part(0, block.bytes), block);
        chain.send(partner, spare.part(0, block.bytes), route_to(partner));
        chain.wait(partner, block, to_here);
    }
}

// Blocks of at least `shortest` bytes to and from other nodes, in the rounds of alltoall_pairwise.
// `meanwhile` comes between the sends and the waits.
template <class Meanwhile>
void exchange_between_nodes(ChainBuilder& chain, const Call& call, const Node& node,
                            std::uint64_t shortest, const Meanwhile& meanwhile) {
    std::vector<Rank> partners;
    for (Rank round = 0; round < call.size && node.size() < call.size; ++round) {
        const Rank partner = (round + call.size - call.rank) % call.size;
        if (!node.holds(partner)) partners.push_back(partner);
    }
    Throttle sends(active_blocks);
    Throttle waits(active_blocks);
    for (const Rank partner : partners) {
        if (outgoing_block(call, partner).bytes >= shortest)
            chain.send(partner, outgoing_block(call, partner), sends);
    }
    meanwhile();
    for (const Rank partner : partners) {
        if (incoming_block(call, partner).bytes >= shortest)
            chain.wait_swapping(partner, incoming_block(call, partner), waits);
    }
}

// With equal blocks every step takes as long, so a node can send to one other at a time.
void exchange_in_step(ChainBuilder& chain, const Call& call, Node& node) {
    const Rank nodes = node.topology().node_count();
    const Rank seats = node.topology().largest_node();
    if (nodes == 1) return exchange_in_node(chain, call, node);
    // no_rank if that node has fewer ranks.
    const auto partner = [&](Rank step, Rank direction) {
        const std::span<const Rank> there =
            node.ranks_of((node.number() + nodes + direction * (1 + step / seats)) % nodes);
        const auto seat =
            static_cast<std::size_t>((node.index() + seats + direction * (step % seats)) % seats);
        return seat < there.size() ? there[seat] : no_rank;
    };
    in_window(
        chain, call.network, call.bytes * static_cast<std::uint64_t>(seats), (nodes - 1) * seats,
        [&](Rank step, TaskId after) {
            if (const Rank to = partner(step, 1); to != no_rank)
                chain.send(to, outgoing_block(call, to), after);
        },
        [&](Rank step) {
            if (step == 0) exchange_in_node(chain, call, node);
            if (const Rank from = partner(step, -1); from != no_rank)
                chain.wait(from, incoming_block(call, from));
        });
}

// Each node's ranks are cut into lanes. For every other node, one rank of a lane is its relay: it
// sends that node's same lane all that its own node has for it, and receives the reverse.
class Relays {
public:
    Relays(const Node& node, Rank lanes)
        : node_(node), lanes_(lanes), own_lane(cut(node.number()).holding(node.index())) {}

    // Calls visit(node) for the other nodes, starting with the next or the previous.
    template <class Visit>
    void for_each_other(Rank direction, const Visit& visit) const {
        const Rank nodes = node_.topology().node_count();
        for (Rank i = 1; i < nodes; ++i) visit((node_.number() + nodes + direction * i) % nodes);
    }
    std::span<const Rank> lane(Rank on, Rank which) const {
        return node_.ranks_of(on).subspan(cut(on)[which].first, cut(on)[which].count);
    }
    Rank relay(Rank on, Rank which, Rank other) const {
        const std::span<const Rank> ranks = lane(on, which);
        return ranks[static_cast<std::size_t>(other) % ranks.size()];
    }
    Rank own_relay(Rank other) const { return relay(node_.number(), own_lane, other); }
    Rank far_relay(Rank other) const { return relay(other, own_lane, node_.number()); }

private:
    Subgroups cut(Rank on) const {
        return {{static_cast<Rank>(node_.ranks_of(on).size()), lanes_}};
    }

    const Node& node_;
    Rank lanes_;

public:
    const Rank own_lane;
};

// The blocks of some ranks, if they lie side by side.
std::optional<Region> run_of(std::span<const Rank> ranks, Region first) {
    if (ranks.back() - ranks.front() + 1 != std::ssize(ranks)) return std::nullopt;
    return first.part(0, ranks.size() * first.bytes);
}

void relay_blocks(ChainBuilder& chain, const Call& call, Node& node, Rank lanes) {
    const Relays relays(node, lanes);
    const auto nodes = static_cast<std::uint32_t>(node.topology().node_count());
    const std::uint32_t to_relay = node.take_labels(nodes * static_cast<std::size_t>(lanes));
    const std::uint32_t from_relay = node.take_labels(nodes * node.ranks().size());
    const auto nth = [&call](Region blocks, std::size_t first, std::size_t count = 1) {
        return blocks.part(first * call.bytes, count * call.bytes);
    };
    const auto outgoing_run = [&](std::span<const Rank> ranks) {
        if (const auto run = run_of(ranks, outgoing_block(call, ranks[0]))) return *run;
        const Region run = chain.scratch(ranks.size() * call.bytes);
        for (std::size_t i = 0; i < ranks.size(); ++i)
            chain.copy(nth(run, i), outgoing_block(call, ranks[i]));
        return run;
    };
    const auto route_in = [&](Rank other, Rank lane) {
        return Route{to_relay + static_cast<std::uint32_t>(other * lanes + lane)};
    };
    const auto route_out = [&](Rank other, Rank reader) {
        return Route{from_relay +
                     static_cast<std::uint32_t>(other * node.size() +
                                                node.topology().seat(reader).index_in_node)};
    };

    relays.for_each_other(1, [&](Rank other) {
        for (Rank lane = 0; lane < lanes; ++lane) {
            const Rank relay = relays.relay(node.number(), lane, other);
            if (relay != call.rank)
                chain.send(relay, outgoing_run(relays.lane(other, lane)), route_in(other, lane));
        }
    });
    relays.for_each_other(1, [&](Rank other) {
        if (relays.own_relay(other) != call.rank) return;
        const std::span<const Rank> readers = relays.lane(other, relays.own_lane);
        const Region message = chain.scratch(node.ranks().size() * readers.size() * call.bytes);
        for (std::size_t i = 0; i < node.ranks().size(); ++i) {
            const Region row = nth(message, i * readers.size(), readers.size());
            if (node.ranks()[i] == call.rank) {
                chain.copy(row, outgoing_run(readers));
            } else {
                chain.wait(node.ranks()[i], row, route_in(other, relays.own_lane));
            }
        }
        chain.send(relays.far_relay(other), message);
    });
    exchange_in_node(chain, call, node);

    // A message has a row for each sender, and each reader gets a column of it.
    const std::span<const Rank> readers = relays.lane(node.number(), relays.own_lane);
    relays.for_each_other(-1, [&](Rank other) {
        if (relays.own_relay(other) != call.rank) return;
        const std::span<const Rank> senders = node.ranks_of(other);
        const Region message = chain.scratch(senders.size() * readers.size() * call.bytes);
        chain.wait(relays.far_relay(other), message);
        for (std::size_t reader = 0; reader < readers.size(); ++reader) {
            const bool is_own = readers[reader] == call.rank;
            const Region column = chain.scratch(is_own ? 0 : senders.size() * call.bytes);
            for (std::size_t i = 0; i < senders.size(); ++i) {
                chain.copy(is_own ? incoming_block(call, senders[i]) : nth(column, i),
                           nth(message, i * readers.size() + reader));
            }
            if (!is_own) chain.send(readers[reader], column, route_out(other, readers[reader]));
        }
    });
    relays.for_each_other(-1, [&](Rank other) {
        if (relays.own_relay(other) == call.rank) return;
        const std::span<const Rank> senders = node.ranks_of(other);
        const auto run = run_of(senders, incoming_block(call, senders[0]));
        const Region column = run ? *run : chain.scratch(senders.size() * call.bytes);
        chain.wait(relays.own_relay(other), column, route_out(other, call.rank));
        for (std::size_t i = 0; !run && i < senders.size(); ++i)
            chain.copy(incoming_block(call, senders[i]), nth(column, i));
    });
}

// A relay does not know the counts, so blocks travel in bundles, and all of a lane's ranks read the
// bundle for it. A block that is too long goes by itself: its two ends both know that.
void relay_bundles(ChainBuilder& chain, const Call& call, Node& node, Rank lanes) {
    const Relays relays(node, lanes);
    const auto nodes = static_cast<std::uint32_t>(node.topology().node_count());
    const std::uint32_t to_relay = node.take_labels(nodes * static_cast<std::size_t>(lanes));
    const std::uint32_t from_relay = node.take_labels(nodes);
    const std::uint64_t parcels =
        static_cast<std::uint64_t>(call.size) *
        static_cast<std::uint64_t>((node.topology().largest_node() + lanes - 1) / lanes);
    // Where fewer than half of a node's ranks are relays, each has more to copy.
    const std::uint64_t worth_relaying = longest_relayed * 2 * (nodes - 1) *
                                         static_cast<std::uint64_t>(lanes) /
                                         static_cast<std::uint64_t>(node.topology().largest_node());
    const std::uint64_t longest =
        std::clamp(std::bit_floor(std::min(bundle_memory / parcels, worth_relaying)),
                   shortest_relayed, longest_relayed);
    const std::uint64_t each = chain.set_longest_parcel(longest);
    const auto capacity = [each](std::size_t readers) {
        return bundle_header_bytes + readers * each;
    };
    std::vector<Parcel> list;
    const auto parcels_of = [&](std::span<const Rank> ranks, Region (*block)(const Call&, Rank)) {
        list.clear();
        for (const Rank rank : ranks)
            list.push_back({rank, block(call, rank).place(), block(call, rank).bytes});
        return std::span<const Parcel>(list);
    };
    const auto route_in = [&](Rank other, Rank lane) {
        return Route{to_relay + static_cast<std::uint32_t>(other * lanes + lane), true};
    };

    relays.for_each_other(1, [&](Rank other) {
        for (Rank lane = 0; lane < lanes; ++lane) {
            const Rank relay = relays.relay(node.number(), lane, other);
            if (relay == call.rank) continue;
            const Region bundle = chain.scratch(capacity(relays.lane(other, lane).size()));
            chain.bundle(bundle, parcels_of(relays.lane(other, lane), outgoing_block));
            chain.send(relay, bundle, route_in(other, lane));
        }
    });
    relays.for_each_other(1, [&](Rank other) {
        if (relays.own_relay(other) != call.rank) return;
        const std::span<const Rank> readers = relays.lane(other, relays.own_lane);
        const std::uint64_t bytes = capacity(readers.size());
        const Region bundles = chain.scratch(node.ranks().size() * bytes);
        for (std::size_t i = 0; i < node.ranks().size(); ++i) {
            if (node.ranks()[i] == call.rank) {
                chain.bundle(bundles.part(i * bytes, bytes), parcels_of(readers, outgoing_block));
            } else {
                chain.wait(node.ranks()[i], bundles.part(i * bytes, bytes),
                           route_in(other, relays.own_lane));
            }
        }
        const Region message = chain.scratch(bundles.bytes);
        chain.merge(message, bundles, static_cast<std::uint32_t>(node.size()));
        chain.send(relays.far_relay(other), message, Route{0, true});
    });
    const std::span<const Rank> lane = relays.lane(node.number(), relays.own_lane);
    std::vector<Rank> readers(lane.begin(), lane.end());
    std::erase(readers, call.rank);
    const auto receive_bundles = [&](bool as_relay) {
        relays.for_each_other(-1, [&](Rank other) {
            if ((relays.own_relay(other) == call.rank) != as_relay) return;
            const Region message =
                chain.scratch(node.ranks_of(other).size() * capacity(lane.size()));
            const Route route{from_relay + static_cast<std::uint32_t>(other), true};
            chain.wait(as_relay ? relays.far_relay(other) : relays.own_relay(other), message,
                       as_relay ? Route{0, true} : route);
            if (as_relay) chain.post(readers, message, route);
            chain.unbundle(message, parcels_of(node.ranks_of(other), incoming_block));
        });
    };
    // Between two relays, the bundle comes before any long block.
    exchange_between_nodes(chain, call, node, longest + 1, [&] {
        exchange_in_node(chain, call, node);
        receive_bundles(true);
    });
    receive_bundles(false);
}

}  // namespace

void alltoall_node_direct(ChainBuilder& chain, const Call& call) {
    Node node(chain, call);
    if (call.collective == Collective::alltoall && !call.in_place)
        return exchange_in_step(chain, call, node);
    exchange_between_nodes(chain, call, node, 1, [&] { exchange_in_node(chain, call, node); });
}

void alltoall_node_relay(ChainBuilder& chain, const Call& call) {
    Node node(chain, call);
    relay_blocks(chain, call, node, estimates::alltoall_node_relay(CostModel(call)).lanes);
}

void alltoallv_node_relay(ChainBuilder& chain, const Call& call) {
    Node node(chain, call);
    relay_bundles(chain, call, node, estimates::alltoallv_node_relay(CostModel(call)).lanes);
}

}  // namespace qpchain::builders
