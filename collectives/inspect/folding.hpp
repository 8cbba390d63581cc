// A job as equal parts, each of which does to the k-th part after it what that one does to the k-th
// after that. An all-to-all is such a job. Part 0 can then stand for all of them: what it sends to
// part k arrives as what it awaits from part -k, or from part k if the parts swap in pairs.
#pragma once

#include <optional>

#include "collectives/inspect/scenario.hpp"

namespace qpchain {

struct Folding {
    static Folding none(Rank ranks) { return {.seats = ranks}; }
    // The parts are the nodes, else the domains, else the ranks. Nothing if they are unequal, or
    // the call is of another kind.
    static std::optional<Folding> of(const Scenario& scenario) {
        if (!name_of(scenario.collective).starts_with("alltoall")) return std::nullopt;
        const bool is_one_node = scenario.nodes == 1;
        const Rank parts = !is_one_node           ? scenario.nodes
                           : scenario.domains > 1 ? scenario.domains
                                                  : scenario.ranks;
        if (scenario.ranks % parts != 0) return std::nullopt;
        return Folding{scenario.ranks / parts, parts, is_one_node ? parts : 1,
                       !is_one_node && scenario.round_robin};
    }

    Rank rank_at(Rank seat, Rank part) const {
        return is_dealt ? seat * parts + part : part * seats + seat;
    }

    // Sends and waits pair up in this order. One of the two ranks is in part 0.
    std::uint64_t route(Rank sender, Rank receiver) const {
        const Rank distance =
            (part_of(receiver) + (swaps ? 1 : -1) * part_of(sender) + parts) % parts;
        return static_cast<std::uint64_t>(
            (std::int64_t{distance} * seats + seat_of(sender)) * seats + seat_of(receiver));
    }
    // Another part may give a job to another of its seats.
    bool can_pair(std::uint64_t send, std::uint64_t wait) const {
        const auto routes = static_cast<std::uint64_t>(std::int64_t{seats} * seats);
        return send == wait || (send >= routes && send / routes == wait / routes);
    }

    Rank seat_of(Rank rank) const { return is_dealt ? rank / parts : rank % seats; }
    Rank part_of(Rank rank) const { return is_dealt ? rank % parts : rank / seats; }

    Rank seats = 1;  // in a part
    Rank parts = 1;
    Rank parts_in_node = 1;
    bool is_dealt = false;
    bool swaps = false;
};

}  // namespace qpchain
