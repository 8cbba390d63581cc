// A path of edges with a whole edge on it keeps two tasks apart in time. A path of fragment and
// exchange edges only keeps the later task behind the earlier, byte for byte, which orders their
// accesses if both start at the same offset.
#include <algorithm>
#include <tuple>

#include "chain/check/checker.hpp"
#include "chain/check/fault.hpp"

namespace qpchain::check {
namespace {

// For each task, a set of earlier ones.
class Ancestry {
public:
    explicit Ancestry(std::size_t tasks) : words_((tasks + 63) / 64), bits_(tasks * words_) {}

    bool has(TaskId task, TaskId ancestor) const {
        return (bits_[task * words_ + ancestor / 64] >> ancestor % 64 & 1) != 0;
    }
    void add(TaskId task, TaskId ancestor) {
        bits_[task * words_ + ancestor / 64] |= std::uint64_t{1} << ancestor % 64;
    }
    void inherit(TaskId task, const Ancestry& from, TaskId parent) {
        for (std::size_t i = 0; i <= parent / 64; ++i) {
            bits_[task * words_ + i] |= from.bits_[parent * words_ + i];
        }
    }

private:
    std::size_t words_;
    std::vector<std::uint64_t> bits_;
};

struct Touch {
    Region region;
    TaskId task;
    bool writes;
};

}  // namespace

void freedom_from_races(const Chain& chain, Rank rank) {
    Ancestry ahead(chain.tasks.size());
    Ancestry finished(chain.tasks.size());
    std::vector<Touch> touches;
    for (TaskId id = 0; id < chain.tasks.size(); ++id) {
        for (const Dependency& dependency : chain.dependencies_of(chain.tasks[id])) {
            const bool whole = dependency.edge == Edge::whole;
            ahead.inherit(id, ahead, dependency.task);
            ahead.add(id, dependency.task);
            finished.inherit(id, whole ? ahead : finished, dependency.task);
            if (whole) finished.add(id, dependency.task);
        }
        for_each_access(chain, chain.tasks[id], [&](const Region& region, bool writes) {
            if (region.buffer != Buffer::send) touches.push_back({region, id, writes});
        });
    }

    std::sort(touches.begin(), touches.end(), [](const Touch& a, const Touch& b) {
        return std::tie(a.region.buffer, a.region.offset) <
               std::tie(b.region.buffer, b.region.offset);
    });
    for (auto a = touches.begin(); a != touches.end(); ++a) {
        for (auto b = a + 1; b != touches.end() && a->region.overlaps(b->region); ++b) {
            if (a->task == b->task || (!a->writes && !b->writes)) continue;
            const TaskId earlier = std::min(a->task, b->task);
            const TaskId later = std::max(a->task, b->task);
            if (finished.has(later, earlier)) continue;
            if (ahead.has(later, earlier) && a->region.offset == b->region.offset) continue;
            throw fault(rank, later,
                        cat("races with task ", earlier, " at offset ", b->region.offset));
        }
    }
}

}  // namespace qpchain::check
