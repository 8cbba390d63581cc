#include "collectives/patterns/node.hpp"

#include <algorithm>
#include <utility>

#include "collectives/patterns/k_ing.hpp"

namespace qpchain::patterns {
namespace {

// The mean block up to which a second copy costs less than the reads that it saves the head.
constexpr std::uint64_t longest_by_domain = 512;

std::shared_ptr<const Topology> one_domain(Rank size) {
    const auto ranks = static_cast<std::size_t>(size);
    return std::make_shared<const Topology>(std::vector<std::uint32_t>(ranks),
                                            std::vector<Locality>(ranks));
}

Rank position_of(std::span<const Rank> ranks, Rank rank) {
    return static_cast<Rank>(std::find(ranks.begin(), ranks.end(), rank) - ranks.begin());
}

std::vector<Rank> children_of(const Tree& tree) {
    std::vector<Rank> ranks;
    ranks.reserve(tree.children.size());
    for (const Tree::Child& child : tree.children) ranks.push_back(child.rank);
    return ranks;
}

// What two domains must have in common to meet at a level. At level 0 that is everything.
constexpr int levels = 4;
bool meet_at(int level, const Locality& a, const Locality& b) {
    return level == 3 || (a.socket == b.socket &&
                          (level == 2 || (a.numa == b.numa && (level == 1 || a.cache == b.cache))));
}

}  // namespace

Node::Node(ChainBuilder& chain, const Call& call, Rank root)
    : chain_(chain),
      call_(call),
      root_(root),
      topology_(call.topology ? call.topology : one_domain(call.size)),
      seat_(topology_->seat(call.rank)) {}

Rank Node::lane_rank(Rank node, Rank which, Rank lanes) const {
    const std::span<const Rank> there = ranks_of(node);
    const Topology::Seat& root = topology_->seat(root_);
    const std::int64_t first = root.node == node ? root.index_in_node : 0;
    return there[static_cast<std::size_t>((first + which * std::ssize(there) / lanes) %
                                          std::ssize(there))];
}

Group Node::lane(Rank which, Rank lanes) const {
    return {topology_->node_count(), number(),
            [this, which, lanes](Rank node) { return lane_rank(node, which, lanes); }};
}

std::uint32_t Node::take_labels(std::size_t count) {
    return std::exchange(next_label_, next_label_ + static_cast<std::uint32_t>(count));
}

Tree Node::tree(Rank radix) const {
    const Topology::Node& node = topology_->node(number());
    const auto among = [&](std::span<const Rank> members, Rank most) {
        const auto count = static_cast<Rank>(members.size());
        // As even as so many levels allow.
        const int depth = count <= most ? 1 : count <= most * most ? 2 : 3;
        return knomial_tree(group_of(members, position_of(members, call_.rank)),
                            position_of(members, head()) % count,
                            std::max(2, radix_for(count, depth)));
    };
    // Going by domain would break rank order. Only this node's ranks need to know.
    if (!call_.commutative && !node.domains_in_rank_order) return among(ranks(), radix);

    const Locality& own = node.localities[static_cast<std::size_t>(seat_.domain)];
    const auto head_domain = static_cast<std::size_t>(topology_->seat(head()).domain);
    Tree whole = among(node.domains[static_cast<std::size_t>(seat_.domain)], radix);
    for (int level = 1; level < levels && whole.is_root() && node.domains.size() > 1; ++level) {
        // The heads of the groups below, in the order of their first domains.
        std::vector<Rank> members;
        for (std::size_t domain = 0; domain < node.domains.size(); ++domain) {
            const Locality& there = node.localities[domain];
            const auto is_with = [&](const Locality& other) {
                return meet_at(level - 1, there, other);
            };
            if (!meet_at(level, own, there) ||
                std::any_of(node.localities.begin(), node.localities.begin() + domain, is_with))
                continue;
            members.push_back(is_with(node.localities[head_domain]) ? head()
                                                                    : node.domains[domain].front());
        }
        stack(whole, among(members, node_radix));
    }
    return whole;
}

TaskId Node::signal_up(TaskId heard) {
    const Route route{take_labels(1)};
    const Tree up = tree(node_radix);
    for (const Tree::Child& child : up.children)
        heard = chain_.await_signal(child.rank, route, heard);
    if (!up.is_root()) chain_.post_signal({&up.parent, 1}, route, heard);
    return heard;
}

TaskId Node::signal_down(TaskId heard) {
    const Route route{take_labels(1)};
    const Tree down = tree(size());
    if (!down.is_root()) heard = chain_.await_signal(down.parent, route, heard);
    chain_.post_signal(children_of(down), route, heard);
    return heard;
}

Region Node::reduce_up(Region input, Region sum) {
    const Route route{take_labels(1)};
    const Tree up = tree(node_radix);
    if (sum.bytes == 0 && !up.children.empty()) sum = chain_.scratch(input.bytes);
    Region partial = input;
    for (const Tree::Child& child : up.children) {
        chain_.wait(child.rank, {sum, partial, child.lower}, route);
        partial = sum;
    }
    if (!up.is_root()) chain_.send(up.parent, partial, route);
    return partial;
}

void Node::share(Region data) {
    const Route route{take_labels(1)};
    if (!down_) down_readers_ = children_of(down_.emplace(tree(size())));
    if (!down_->is_root()) chain_.wait(down_->parent, data, route);
    chain_.post(down_readers_, data, route);
}

void Node::share_from(Rank writer, Region source, Region target, std::uint32_t label) {
    if (writer != call_.rank) return chain_.wait(writer, target, Route{label});
    all_others_.reserve(ranks().size());
    for (auto i = static_cast<Rank>(all_others_.size()) + 1; i < size(); ++i)
        all_others_.push_back(ahead(i));
    chain_.post(all_others_, source, Route{label});
}

std::vector<std::span<const Rank>> Node::slice_groups(Rank owners) const {
    const Rank most = std::max(least_slice_group, owners);
    std::vector<std::span<const Rank>> groups;
    for (const std::span<const Rank> domain : topology_->node(number()).domains) {
        const auto count = static_cast<Rank>(domain.size());
        const Subgroups cut{{count, (count + most - 1) / most}};
        for (Rank i = 0; i < cut.parts; ++i)
            groups.push_back(domain.subspan(cut[i].first, cut[i].count));
    }
    return groups;
}

// Each group reduces a slice at one of its ranks, and the owner then reads one sum from each group.
// So the bulk of the data stays within its cache. In turn t, a rank posts for the one t places
// ahead and reads from the one t places behind: all are busy, and each post is the next that its
// reader wants.
void Node::reduce_slices(std::span<Slice> slices) {
    const std::uint32_t label = take_labels(2 * slices.size());
    std::vector<Rank> owners;
    for (const Slice& slice : slices) owners.push_back(slice.owner);
    std::sort(owners.begin(), owners.end());
    owners.erase(std::unique(owners.begin(), owners.end()), owners.end());
    const auto groups = slice_groups(static_cast<Rank>(owners.size()));
    // The index in a group of the rank that reduces a slice for it.
    const auto holder_in = [&](Rank group, std::size_t slice) {
        const std::span<const Rank> members = groups[static_cast<std::size_t>(group)];
        const auto at = std::lower_bound(members.begin(), members.end(), slices[slice].owner);
        if (at != members.end() && *at == slices[slice].owner)
            return static_cast<std::size_t>(at - members.begin());
        const auto nth = std::lower_bound(owners.begin(), owners.end(), slices[slice].owner);
        return static_cast<std::size_t>(nth - owners.begin()) % members.size();
    };
    const auto group_of_rank = [&](Rank rank) {
        return static_cast<Rank>(std::find_if(groups.begin(), groups.end(),
                                              [rank](auto members) {
                                                  return std::binary_search(members.begin(),
                                                                            members.end(), rank);
                                              }) -
                                 groups.begin());
    };
    const auto group_count = static_cast<Rank>(groups.size());
    const Rank own_group = group_of_rank(call_.rank);
    const std::span<const Rank> members = groups[static_cast<std::size_t>(own_group)];
    const auto me = static_cast<std::size_t>(position_of(members, call_.rank));

    std::vector<std::vector<std::size_t>> held_by(members.size());
    std::vector<Region> partial;
    for (std::size_t i = 0; i < slices.size(); ++i) {
        held_by[holder_in(own_group, i)].push_back(i);
        partial.push_back(slices[i].input);
        if (slices[i].owner != call_.rank) slices[i].sum = {};
    }
    const auto add = [&](Rank from, std::size_t i, std::size_t step) {
        Region& sum = slices[i].sum;
        if (sum.bytes == 0) sum = chain_.scratch(partial[i].bytes);
        chain_.wait(from, {sum, partial[i], false},
                    Route{label + static_cast<std::uint32_t>(step)});
        partial[i] = sum;
    };

    for (std::size_t turn = 1; turn < members.size(); ++turn) {
        const std::size_t holder = (me + turn) % members.size();
        for (const std::size_t i : held_by[holder])
            chain_.send(members[holder], partial[i], Route{label + static_cast<std::uint32_t>(i)});
    }
    for (std::size_t turn = 1; turn < members.size(); ++turn) {
        for (const std::size_t i : held_by[me])
            add(members[(me + members.size() - turn) % members.size()], i, i);
    }
    for (Rank turn = 1; turn < group_count; ++turn) {
        const Rank ahead = (own_group + turn) % group_count;
        const Rank behind = (own_group + group_count - turn) % group_count;
        for (const std::size_t i : held_by[me]) {
            const auto step = static_cast<std::uint32_t>(slices.size() + i);
            if (group_of_rank(slices[i].owner) == ahead)
                chain_.send(slices[i].owner, partial[i], Route{label + step});
        }
        for (const std::size_t i : held_by[me]) {
            if (slices[i].owner == call_.rank)
                add(groups[static_cast<std::size_t>(behind)][holder_in(behind, i)], i,
                    slices.size() + i);
        }
    }
    for (std::size_t i = 0; i < slices.size(); ++i) slices[i].sum = partial[i];
}

void Node::gather(Region own, const std::function<Region(Rank)>& place) {
    const Route route{take_labels(1)};
    if (!is_head()) return chain_.send(head(), own, route);
    chain_.copy(place(index()), own);
    for (Rank i = 1; i < size(); ++i) chain_.wait(ahead(i), place((index() + i) % size()), route);
}

// Short blocks go by way of their domain's head, so that the node's head need not read a line from
// each rank in turn.
void Node::gather_packed(Region own, Region all, const std::function<std::uint64_t(Rank)>& start) {
    const Topology::Node& node = topology_->node(number());
    const auto between = [&](Region region, Rank origin, Rank first, Rank end) {
        return region.part(start(first) - start(origin), start(end) - start(first));
    };
    if (node.domains.size() == 1 || !node.domains_in_rank_order ||
        start(size()) > longest_by_domain * ranks().size())
        return gather(own, [&](Rank i) { return between(all, 0, i, i + 1); });

    const Route to_domain{take_labels(1)};
    const Route to_node{take_labels(1)};
    const std::vector<Rank>& domain = node.domains[static_cast<std::size_t>(seat_.domain)];
    const Rank collector = topology_->seat(head()).domain == seat_.domain ? head() : domain.front();
    if (call_.rank != collector) return chain_.send(collector, own, to_domain);

    const Rank first = index() - seat_.index_in_domain;
    const Rank end = first + static_cast<Rank>(domain.size());
    const Region blocks =
        is_head() ? between(all, 0, first, end) : chain_.scratch(start(end) - start(first));
    chain_.copy(between(blocks, first, index(), index() + 1), own);
    for (Rank i = first; i < end; ++i) {
        if (i != index())
            chain_.wait(ranks()[static_cast<std::size_t>(i)], between(blocks, first, i, i + 1),
                        to_domain);
    }
    if (!is_head()) return chain_.send(head(), blocks, to_node);
    for (const std::vector<Rank>& other : node.domains) {
        const Rank from = topology_->seat(other.front()).index_in_node;
        if (from != first)
            chain_.wait(other.front(),
                        between(all, 0, from, from + static_cast<Rank>(other.size())), to_node);
    }
}

void Node::scatter(Region own, const std::function<Region(Rank)>& place) {
    const std::uint32_t label = take_labels(ranks().size());
    const auto route_to = [label](Rank i) { return Route{label + static_cast<std::uint32_t>(i)}; };
    if (!is_head()) return chain_.wait(head(), own, route_to(index()));
    for (Rank i = 1; i < size(); ++i) {
        const Rank reader = (index() + i) % size();
        chain_.send(ahead(i), place(reader), route_to(reader));
    }
    if (own.bytes != 0) chain_.copy(own, place(index()));
}

}  // namespace qpchain::patterns
