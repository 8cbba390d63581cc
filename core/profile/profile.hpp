// The profile of a job, or of some of its ranks, and the file that holds it. docs/profile.md
// describes the format.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace qpchain {

struct Profile {
    static constexpr std::uint32_t format_version = 1;

    struct Communicator {
        std::string name;
        std::uint32_t size = 0;
        // The lowest of its world ranks, whose name for it this is.
        std::uint32_t world_rank = 0;
    };

    struct Kind {
        std::string collective;  // with its form: allreduce, iallreduce or allreduce_init
        // Sizes up to this power of two, and above half of it.
        std::uint64_t size_class = 0;
        std::string communicator;
        std::string algorithm;
        std::string executor;

        auto operator<=>(const Kind&) const = default;  // NOLINT(modernize-use-nullptr)
    };

    // Over the ranks that made such calls, of each rank's total.
    struct Calls {
        std::uint32_t ranks = 1;
        double calls = 0;
        double bytes = 0;
        double least_seconds = 0;
        double mean_seconds = 0;
        double most_seconds = 0;
        double waiting_seconds = 0;
    };

    // The last three are of its blocking calls.
    struct Process {
        std::uint32_t world_rank = 0;
        std::string host;
        double seconds = 0;
        double collective_seconds = 0;
        double waiting_seconds = 0;
        double late_seconds = 0;
    };

    // Adds other ranks, all higher than these.
    void merge(const Profile& other);
    // The ranks that others waited for, worst first: up to five, with a tenth of the worst's time.
    std::vector<Process> latest() const;
    // Means over the ranks.
    double mean_of(double Process::*seconds) const;

    std::map<std::string, Communicator> communicators;
    std::map<Kind, Calls> calls;
    std::vector<Process> processes;
    // The most, on any rank, of blocking calls whose waiting was not looked for.
    std::uint64_t unexamined_calls = 0;
};

std::string format_profile(const Profile& profile);
// Throws an Error that says what is wrong with the text.
Profile parse_profile(const std::string& text);

}  // namespace qpchain
