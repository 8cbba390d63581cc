// What must happen before what, when all ranks run a series of compiled calls on one stream. It is
// worked out from the entries alone, as devices would act on them.
#pragma once

#include <map>
#include <span>
#include <string>

#include "chain/nic/work_program.hpp"

namespace qpchain {

class WorkGraph {
public:
    using EventId = std::uint32_t;
    // All ranks' programs for one call.
    using Programs = std::span<const WorkProgram>;

    struct Event {
        Rank rank = 0;
        std::uint32_t call = 0;
        // Null for the host's start and its finish.
        const WorkEntry* entry = nullptr;
        Rank peer = 0;
        // The first of an entry's is the one before it on its queue, or the start.
        std::vector<EventId> causes{};
    };

    // A host starts a call once the one `window` calls earlier has finished there. Throws an Error
    // if an entry waits for something that no rank does.
    WorkGraph(std::span<const Programs> calls, std::uint32_t window);

    const std::vector<Event>& events() const { return events_; }
    EventId start(std::uint32_t call, Rank rank) const {
        return 2 * (call * ranks_ + static_cast<std::uint32_t>(rank));
    }
    EventId finish(std::uint32_t call, Rank rank) const { return start(call, rank) + 1; }
    const WorkProgram& program(std::uint32_t call, Rank rank) const {
        return calls_[call][static_cast<std::size_t>(rank)];
    }
    // For a write or an add: the wait that it meets in the peer's chain.
    TaskId wait_met_by(const Event& event) const;
    // "rank 3, call 0: entry 2 on its queue to rank 5"
    std::string describe(EventId id) const;

private:
    void add_entries(std::uint32_t call, Rank rank);
    void link_receives();
    void link_flags();
    void link_counters();

    std::span<const Programs> calls_;
    std::uint32_t ranks_;
    std::vector<Event> events_;
    // By owner and peer, over all calls.
    std::map<std::pair<Rank, Rank>, std::vector<EventId>> queues_;
};

}  // namespace qpchain
