// Finds, for one collective and one number of ranks, the rules that timings bear out.
//
// All algorithms are first screened. The best of many noisy timings looks better than it is, so
// each winner is then timed afresh against qpchain's own choice, and only those runs count.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "collectives/algorithms.hpp"
#include "core/profile/profile.hpp"
#include "tools/statistics.hpp"

namespace qpchain::tools {

// By the size to time: the sizes that a rule for it may come to cover.
using TunedSizes = std::map<std::uint64_t, Interval>;
// By collective and ranks.
using TuningPlan = std::map<std::pair<Collective, std::uint64_t>, TunedSizes>;

// Of sizes that the user did not choose, those worth timing. Where a buffer has a block for each
// rank, the long ones would take hours in a large job, or more memory than its nodes have.
std::set<std::uint64_t> affordable_sizes(std::set<std::uint64_t> sizes, Collective collective,
                                         std::uint64_t ranks);
// Each reaches halfway to its neighbours on a logarithmic scale, and a factor of two at the ends.
TunedSizes sizes_with_reach(const std::set<std::uint64_t>& sizes);
// The calls of the profile that rules can choose for, each at its mean size.
TuningPlan plan_from(const Profile& profile);

// Higher is faster. Neither measure will do alone: an algorithm may let most ranks go early while
// its root takes longer, or end sooner but hold every rank until then.
struct Score {
    double mean_rank = 0;
    double last_rank = 0;
};
// By size.
using Scores = std::map<std::uint64_t, Score>;
// Runs one job with these rules.
using Timer =
    std::function<Scores(const std::vector<Rule>& rules, const std::set<std::uint64_t>& sizes)>;

struct Rounds {
    int screening = 3;
    int confirming = 6;

    // About as many as tune() runs.
    int jobs(Collective collective) const;
};

struct Finding {
    std::uint64_t bytes = 0;
    const Algorithm* algorithm = nullptr;
    // Over qpchain's own choice, in the fresh runs.
    Ratio gain;
    // What its rule covers. Nothing if the gain was not confirmed.
    std::optional<Interval> covers{};
};

// One for each size at which an algorithm has won the screening.
std::vector<Finding> tune(Collective collective, const TunedSizes& sizes, const Rounds& rounds,
                          const Timer& time);

// A parameter file that grows as findings come.
class TunedFile {
public:
    // The evidence is kept as comments.
    void add(Collective collective, std::uint64_t ranks, const std::vector<Finding>& findings);
    // `unfinished` collectives are still to be timed.
    std::string text(const std::set<Collective>& unfinished) const;

private:
    struct Section {
        std::string evidence;
        std::vector<Rule> rules;
    };

    std::map<Collective, Section> sections_;
};

}  // namespace qpchain::tools
