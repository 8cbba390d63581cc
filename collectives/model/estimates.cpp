#include "collectives/model/estimates.hpp"

#include <bit>

#include "collectives/patterns/multi_tree.hpp"
#include "support/bytes.hpp"

namespace qpchain::estimates {
namespace {

using Count = CostModel::Count;
constexpr Picoseconds hop = CostModel::hop;
constexpr Picoseconds flag = CostModel::flag;
constexpr Picoseconds task = CostModel::task;
constexpr Picoseconds copy = CostModel::copy;

// These bound a chain's tasks, whatever the length of its message.
constexpr Count most_trees = 32;
constexpr Count most_tree_messages = 256;
constexpr Count most_allreduce_segments = 4;
constexpr Count most_slices = 1024;
constexpr Picoseconds segment_margin = 32;
// Transports gather shorter messages into one, which undoes a pipeline.
constexpr Count shortest_segment = 16 * KiB;
// A queue pair has about as many credits, so all their RTSs can leave at the start.
constexpr Count most_segments = 32;

constexpr Count assumed_block = 64;
// All of a lane's ranks read each bundle for it.
constexpr Count most_bundle_readers = 16;

constexpr Count divide_up(Count total, Count parts) {
    return (total + parts - 1) / parts;
}

Layout plus(Layout layout, Picoseconds more) {
    if (layout.time != never) layout.time += more;
    return layout;
}

// Two stages, through which data passes in that many segments.
Picoseconds overlapped(Picoseconds first, Picoseconds second, Count segments) {
    return std::max(first, second) + std::min(first, second) / segments;
}

// The rounds of a butterfly over all ranks. Those past a power of two fold first.
template <class Cost>
Picoseconds butterfly(const CostModel& model, Count folds, Count total_bytes, const Cost& cost) {
    Picoseconds time =
        std::has_single_bit(model.ranks) ? 0 : folds * model.exchange(1, total_bytes);
    for (Count distance = 1; 2 * distance <= model.ranks; distance *= 2) time += cost(distance);
    return time;
}

Picoseconds halving(const CostModel& model, Count total_bytes) {
    return butterfly(model, 1, total_bytes, [&](Count distance) {
        return model.exchange(distance, total_bytes / (2 * distance));
    });
}

// A message goes through several trees between the nodes, while the nodes do `local` work on it.
Layout through_trees(const CostModel& model, Count lanes, Picoseconds local, Picoseconds per_byte) {
    if (model.nodes == 1) return {local};
    Layout best;
    const Count most = std::min(model.nodes - 1, most_trees);
    for (Count trees = 1; trees <= most; trees = trees < most ? std::min(2 * trees, most) : never) {
        const patterns::MultiTree shape(static_cast<Rank>(model.nodes), static_cast<Rank>(trees));
        const Count depth = shape.depth();
        const Count width = std::max<Count>(trees, shape.arity);
        for (Count segments = 1; segments == 1 || segments * trees * lanes <= most_tree_messages;
             segments *= 2) {
            const Count piece = model.bytes / (lanes * segments * trees);
            if (segments > 1 && (segments > most_segments || piece * trees < shortest_segment))
                break;
            const Picoseconds each =
                std::max(lanes * model.port(piece),
                         model.lanes_of_a_rank(lanes) * (model.overhead() + piece * per_byte));
            const Picoseconds filling = depth * model.latency() + (depth - 1) * shape.arity * each;
            Picoseconds time = filling + overlapped(segments * width * each, local, segments);
            // Nothing keeps several trees in step, so their senders meet at a node's port.
            if (trees > 1 && model.crowds_ports(model.bytes)) time += time / 4;
            best.keep_better({time, 1, 1, static_cast<Rank>(segments), static_cast<Rank>(trees)},
                             segment_margin);
        }
    }
    return best;
}

Layout allgather_between_nodes(const CostModel& model) {
    return model.k_ing([&](Count radix, Count nodes) {
        return model.round(radix - 1, nodes * model.node * model.bytes);
    });
}

// Where nodes do not hold consecutive ranks, each rank sorts all the blocks.
Picoseconds sorting(const CostModel& model) {
    return model.in_order ? 0 : model.ranks * (task + model.bytes * copy);
}

Picoseconds exchange_in_node(const CostModel& model, Count block) {
    return model.node == 1 ? 0 : hop + 2 * (model.node - 1) * (flag + block * copy);
}

Layout exchange_directly(const CostModel& model, Count block) {
    return {std::max(exchange_in_node(model, block),
                     model.round(model.ranks - model.node, block, model.node))};
}

// Up to the arrival of the messages between nodes.
Picoseconds relay_out(const CostModel& model, Count block, Count lanes) {
    const Count others = model.nodes - 1;
    const Count run = divide_up(model.node, lanes) * block;
    const Count handled = divide_up(others * lanes, model.node);
    const Picoseconds collecting =
        hop + (others * lanes + handled * model.node) * (flag + run * copy);
    const Picoseconds crossing = std::max(
        model.round(handled, 0), model.latency() + others * lanes * model.port(model.node * run));
    return collecting + std::max(crossing, exchange_in_node(model, block));
}

}  // namespace

Layout barrier_k_ing(const CostModel& model) {
    if (model.nodes > 1) return {};
    constexpr Count radix = patterns::default_radix;
    Picoseconds time =
        model.ranks <= radix || std::has_single_bit(model.ranks) ? 0 : 2 * model.exchange(1, 0);
    for (Count span = model.ranks; span > 1; span /= radix)
        time += CostModel::on_queue_pairs(hop + std::min(span, radix) * CostModel::pair);
    return {time};
}

Layout barrier_node_tree(const CostModel& model) {
    return plus(model.k_ing([&](Count radix, Count) { return model.round(radix - 1, 0); }),
                model.fan_in(0) + model.fan_out(0));
}

Layout bcast_node_tree(const CostModel& model) {
    const Layout tree =
        model.k_ing([&](Count radix, Count) { return model.round(radix - 1, model.bytes); });
    return plus(tree, model.fan_out(model.bytes));
}

Layout bcast_node_slices(const CostModel& model) {
    if (model.nodes == 1) return {};
    return through_trees(model, 1, model.fan_out(model.bytes), 0);
}

Layout reduce_binomial(const CostModel& model) {
    return {butterfly(model, 1, model.bytes, [&](Count distance) {
        return distance < model.smallest_node || model.nodes == 1
                   ? model.exchange(distance, model.bytes)
                   : model.round(1, model.bytes) + model.bytes * copy;
    })};
}

Layout reduce_node_tree(const CostModel& model) {
    return plus(model.k_ing([&](Count radix, Count) {
        return model.round(radix - 1, model.bytes) + (radix - 1) * model.bytes * copy;
    }),
                model.fan_in(model.bytes));
}

Layout reduce_node_slices(const CostModel& model) {
    return CostModel::over_lanes(model.node, [&](Count lanes) {
        const Picoseconds to_root = lanes == 1 ? 0 : hop + lanes * flag + model.bytes * copy;
        return through_trees(model, lanes, model.reduce_slices(model.bytes, lanes, lanes) + to_root,
                             copy);
    });
}

Layout allreduce_recursive_doubling(const CostModel& model) {
    return {butterfly(model, 2, model.bytes,
                      [&](Count distance) { return model.exchange(distance, model.bytes); })};
}

Layout allreduce_by_halving(const CostModel& model) {
    return {2 * halving(model, model.bytes)};
}

Layout allreduce_node_tree(const CostModel& model) {
    return plus(reduce_node_tree(model), model.fan_out(model.bytes));
}

Layout allreduce_node_slices(const CostModel& model) {
    return CostModel::over_lanes(model.node, [&](Count lanes) {
        Layout best;
        const Count most = model.nodes > 1 && model.node > 1 ? most_allreduce_segments : 1;
        for (Count segments = 1; segments <= most; segments *= 2) {
            const Count slices = lanes * segments;
            Layout each = model.k_ing([&](Count radix, Count nodes) {
                const Count piece = model.bytes / slices * nodes / model.nodes;
                const Count messages = (radix - 1) * segments;
                return 2 * model.round(messages, piece, lanes) +
                       model.lanes_of_a_rank(lanes) * messages * piece * copy;
            });
            each.time = overlapped(each.time,
                                   model.reduce_slices(model.bytes, lanes, slices) +
                                       model.share_slices(model.bytes, lanes, slices),
                                   segments);
            each.segments = static_cast<Rank>(segments);
            // Segments overlap only if each is long against a round.
            if (segments == 1 || model.port(model.bytes / segments) >= 4 * model.latency())
                best.keep_better(each, segment_margin);
        }
        return best;
    });
}

Layout gather_node_direct(const CostModel& model) {
    return {
        std::max(model.gather(model.bytes), model.round(model.ranks - model.node, model.bytes))};
}

Layout gather_node_tree(const CostModel& model) {
    if (model.nodes == 1) return {};
    return plus(allgather_between_nodes(model), model.gather(model.bytes) + sorting(model));
}

Layout allgather_node_tree(const CostModel& model) {
    return plus(
        allgather_between_nodes(model),
        model.gather(model.bytes) + model.fan_out(model.ranks * model.bytes) + sorting(model));
}

Layout allgather_node_slices(const CostModel& model) {
    Layout best = allgather_between_nodes(model);
    const Count from_others = (model.ranks - model.node) * model.bytes;
    const Count posts = patterns::radix_for(static_cast<Rank>(model.nodes), best.rounds) - 1;
    if (posts > 0)
        best.time = overlapped(best.time, model.fan_out(from_others), posts) +
                    posts * best.rounds * 2 * flag;
    return plus(best, model.share_slices(model.node * model.bytes, model.node, model.node) +
                          sorting(model));
}

Layout alltoall_bruck(const CostModel& model) {
    if (model.nodes == 1) return {};
    const Count blocks = model.ranks / 2;
    Picoseconds time = 0;
    for (Count distance = 1; distance < model.ranks; distance *= 2)
        time +=
            model.exchange(distance, blocks * model.bytes) + blocks * (task + model.bytes * copy);
    return {time};
}

Layout alltoall_node_direct(const CostModel& model) {
    return exchange_directly(model, model.bytes);
}

Layout alltoall_node_relay(const CostModel& model) {
    if (model.nodes == 1 || model.node == 1) return {};
    return CostModel::over_lanes(model.smallest_node, [&](Count lanes) {
        const Count readers = divide_up(model.node, lanes);
        const Count handled = divide_up((model.nodes - 1) * lanes, model.node);
        const Picoseconds post = flag + model.node * model.bytes * copy;
        const Picoseconds handing_out =
            readers == 1 ? 0
                         : handled * readers * (model.node * (task + model.bytes * copy) + post) +
                               hop + (model.nodes - 1) * post;
        return Layout{relay_out(model, model.bytes, lanes) + handing_out + 2 * sorting(model)};
    });
}

Layout alltoallv_node_direct(const CostModel& model) {
    return exchange_directly(model, assumed_block);
}

Layout alltoallv_node_relay(const CostModel& model) {
    const Count lanes = std::min(divide_up(model.node, most_bundle_readers), model.smallest_node);
    // Padding no block, a bundle still has a header for each.
    Layout layout{model.nodes == 1 || model.node == 1
                      ? never
                      : relay_out(model, parcel_header_bytes, lanes) + hop +
                            2 * model.nodes * flag};
    layout.lanes = static_cast<Rank>(lanes);
    return layout;
}

Layout reduce_scatter_recursive_halving(const CostModel& model) {
    return {halving(model, model.ranks * model.bytes) + model.exchange(model.ranks, model.bytes)};
}

Layout reduce_scatter_node_tree(const CostModel& model) {
    const Layout between = model.k_ing([&](Count radix, Count nodes) {
        const Count part = nodes * model.node * model.bytes;
        return model.round(radix - 1, part) + (radix - 1) * part * copy;
    });
    return plus(between, model.fan_in(model.ranks * model.bytes) + model.gather(model.bytes) +
                             sorting(model));
}

Layout reduce_scatter_node_slices(const CostModel& model) {
    return CostModel::over_lanes(model.node, [&](Count lanes) {
        if (lanes * model.nodes > most_slices) return Layout{};
        const Count readers = divide_up(model.node, lanes);
        const Count slice = readers * model.bytes;
        const Layout between = model.k_ing([&](Count radix, Count nodes) {
            return model.round((radix - 1) * nodes, slice, lanes) +
                   model.lanes_of_a_rank(lanes) * (radix - 1) * nodes * slice * copy;
        });
        const Picoseconds handing_out = readers == 1 ? 0 : hop + readers * flag + slice * copy;
        return plus(between,
                    model.reduce_slices(model.ranks * model.bytes, lanes, lanes * model.nodes) +
                        handing_out + sorting(model));
    });
}

Layout scan_recursive_doubling(const CostModel& model) {
    Picoseconds time = 0;
    for (Count distance = 1; distance < model.ranks; distance *= 2)
        time += model.exchange(distance, model.bytes);
    return {time};
}

Layout scan_pipelined(const CostModel& model) {
    const Count crossings = model.in_order ? model.nodes - 1 : model.ranks - 1;
    const Picoseconds within = CostModel::on_queue_pairs(
        hop + 2 * (CostModel::pair + std::min(model.bytes, 32 * KiB) * copy));
    const Picoseconds across = model.round(1, std::min(model.bytes, 512 * KiB)) * 2;
    return {
        (model.ranks - 1 - crossings) * within + crossings * across +
        std::max(2 * model.bytes * copy, model.port(model.bytes) * (crossings / model.nodes + 1))};
}

}  // namespace qpchain::estimates
