#include "collectives/patterns/tree.hpp"

#include <algorithm>

namespace qpchain::patterns {
namespace {

// Each reducing wait that is active holds bounce buffers.
constexpr std::size_t reducing_children = 4;

// Cuts the members on either side of `head` into at most `arity` runs, the nearest first.
std::vector<Span> runs_around(Rank head, Span span, Rank arity) {
    const Rank below = head - span.first;
    const Rank above = span.end() - head - 1;
    Rank lower_runs = above == 0 ? arity : 0;
    if (below != 0 && above != 0) {
        const auto fair = static_cast<Rank>(std::int64_t{arity} * below / (below + above));
        lower_runs = std::clamp(fair, 1, arity - 1);
    }
    const Subgroups lower{{below, std::min(lower_runs, below)}};
    const Subgroups upper{{above, std::min(arity - lower.parts, above)}};

    std::vector<Span> runs;
    for (Rank i = lower.parts - 1; i >= 0; --i) {
        runs.push_back({span.first + lower[i].first, lower[i].count});
    }
    for (Rank i = 0; i < upper.parts; ++i) {
        runs.push_back({head + 1 + upper[i].first, upper[i].count});
    }
    return runs;
}

// On the way down, the largest subtree has the longest way to go.
std::vector<Tree::Child> farthest_first(const Tree& tree) {
    return {tree.children.rbegin(), tree.children.rend()};
}

}  // namespace

Tree knomial_tree(const Group& group, Rank root, Rank radix) {
    const auto run_at = [&group](std::int64_t first, std::int64_t width) {
        return Span{static_cast<Rank>(first),
                    static_cast<Rank>(std::min(width, group.size - first))};
    };
    Tree tree{no_rank, {group.me, 1}, {}};
    for (std::int64_t width = 1; width < group.size; width *= radix) {
        const Span merged = run_at(group.me - group.me % (width * radix), width * radix);
        const Rank holder = merged.contains(root) ? root : merged.first;
        if (holder != group.me) {
            tree.parent = group[holder];
            break;
        }
        for (std::int64_t at = tree.subtree.first - width; at >= merged.first; at -= width) {
            tree.children.push_back({group[static_cast<Rank>(at)], run_at(at, width), true});
        }
        for (std::int64_t at = tree.subtree.first + width; at < merged.end(); at += width) {
            tree.children.push_back({group[static_cast<Rank>(at)], run_at(at, width), false});
        }
        tree.subtree = merged;
    }
    return tree;
}

Tree kary_tree(const Group& group, Rank root, Rank arity) {
    Tree tree{no_rank, {0, group.size}, {}};
    for (Rank head = root; head != group.me; head = tree.subtree.first) {
        tree.parent = group[head];
        for (const Span run : runs_around(head, tree.subtree, arity)) {
            if (run.contains(group.me)) tree.subtree = run;
        }
    }
    for (const Span run : runs_around(group.me, tree.subtree, arity)) {
        tree.children.push_back({group[run.first], run, run.first < group.me});
    }
    return tree;
}

void stack(Tree& lower, const Tree& upper) {
    if (!lower.is_root()) return;
    lower.parent = upper.parent;
    lower.children.insert(lower.children.end(), upper.children.begin(), upper.children.end());
}

TaskId signal_up(ChainBuilder& chain, const Tree& tree, TaskId heard) {
    for (const Tree::Child& child : tree.children) heard = chain.await_signal(child.rank, heard);
    if (!tree.is_root()) chain.signal(tree.parent, heard);
    return heard;
}

TaskId signal_down(ChainBuilder& chain, const Tree& tree, TaskId heard) {
    if (!tree.is_root()) heard = chain.await_signal(tree.parent, heard);
    for (const Tree::Child& child : farthest_first(tree)) {
        chain.signal(child.rank, heard);
    }
    return heard;
}

void broadcast_down(ChainBuilder& chain, const Tree& tree, Region data, After after) {
    if (!tree.is_root()) chain.wait(tree.parent, data, after);
    std::vector<Rank> readers;
    readers.reserve(tree.children.size());
    for (const Tree::Child& child : farthest_first(tree)) {
        readers.push_back(child.rank);
    }
    chain.multicast(readers, data);
}

Region reduce_up(ChainBuilder& chain, const Tree& tree, Region input, Region accumulator) {
    Throttle throttle(reducing_children);
    Region partial = input;
    for (const Tree::Child& child : tree.children) {
        chain.wait(child.rank, {accumulator, partial, child.lower}, throttle);
        partial = accumulator;
    }
    if (!tree.is_root()) chain.send(tree.parent, partial);
    return partial;
}

void gather_up(ChainBuilder& chain, const Tree& tree, const Pieces& pieces, Rank me, Region own,
               View storage) {
    if (tree.children.empty() && !tree.is_root()) {
        chain.send(tree.parent, own);
        return;
    }
    chain.copy(storage[pieces[me]], own);
    for (const Tree::Child& child : tree.children) {
        chain.wait(child.rank, storage[pieces[child.subtree]]);
    }
    if (!tree.is_root()) chain.send(tree.parent, storage[pieces[tree.subtree]]);
}

void scatter_down(ChainBuilder& chain, const Tree& tree, const Pieces& pieces, View storage) {
    if (!tree.is_root()) chain.wait(tree.parent, storage[pieces[tree.subtree]]);
    for (const Tree::Child& child : farthest_first(tree)) {
        chain.send(child.rank, storage[pieces[child.subtree]]);
    }
}

}  // namespace qpchain::patterns
