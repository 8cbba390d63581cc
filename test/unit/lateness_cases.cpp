// Who is charged for a wait, from made-up calls on ranks whose clocks are hours apart.
#include <cmath>
#include <thread>

#include "core/profile/lateness.hpp"
#include "engine/fixed_members.hpp"
#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/cluster.hpp"

namespace qpchain::unit {
namespace {

// In true milliseconds, by rank.
struct MadeUpCall {
    CallSample::Kind kind;
    std::array<double, 4> entered;
    std::array<double, 4> left;
};

// "late/waited" for each rank, in milliseconds.
std::string lateness_in(const std::vector<MadeUpCall>& calls) {
    constexpr std::size_t ranks = 4;
    Cluster cluster({.size = ranks, .media = {Medium::shm}});
    std::array<std::string, ranks> results;
    std::atomic<std::size_t> finished = 0;
    const auto examine = [&](PeerId rank) {
        const double ticks_per_ms = 1e6 * (2 + rank);
        const auto ticks = [&](double ms) {
            return static_cast<Ticks>((ms + 7.2e6 * (rank * 3 % 4)) * ticks_per_ms);
        };
        std::vector<CallSample> samples;
        Ticks kept = 0;
        for (const MadeUpCall& call : calls) {
            samples.push_back({ticks(call.entered[rank]), ticks(call.left[rank]), kept, call.kind});
            kept += samples.back().left - samples.back().entered;
        }
        const FixedMembers members("all", static_cast<Rank>(rank), {0, 1, 2, 3});
        Conference conference(cluster[rank].engine(), members, 1);
        CallLateness sum;
        for (const CallLateness& call : find_lateness(
                 conference, samples, {1e-3 / ticks_per_ms, false, [&] { return ticks(1000); }})) {
            sum.late_seconds += call.late_seconds;
            sum.waited_seconds += call.waited_seconds;
        }
        results[rank] =
            cat(std::lround(sum.late_seconds * 1e3), "/", std::lround(sum.waited_seconds * 1e3));
        for (++finished; finished < ranks; std::this_thread::yield()) cluster[rank].take_turn();
    };
    {
        std::vector<std::jthread> threads;
        for (PeerId rank = 0; rank < ranks; ++rank) threads.emplace_back(examine, rank);
    }
    return join(results, " ");
}

TEST_CASE(a_late_rank_is_charged_once_and_moving_data_is_no_wait) {
    EXPECT_EQUAL(lateness_in({{CallSample::Kind::synchronising, {0, 0, 30, 0}, {80, 80, 80, 80}}}),
                 "0/30 0/30 30/0 0/30");
    EXPECT_EQUAL(lateness_in({{CallSample::Kind::synchronising, {0, 0, 0, 0}, {80, 80, 80, 80}}}),
                 "0/0 0/0 0/0 0/0");
}

TEST_CASE(a_rank_that_passes_a_delay_on_is_not_charged) {
    // Rank 3 is late for a reduce to rank 0, which is then late for its own bcast.
    EXPECT_EQUAL(
        lateness_in({{CallSample::Kind::loose, {0, 0, 0, 40}, {40.002, 0.001, 0.001, 40.001}},
                     {CallSample::Kind::loose,
                      {40.003, 0.002, 0.002, 40.002},
                      {40.004, 40.005, 40.005, 40.005}}}),
        "0/40 0/40 0/40 40/0");
}

TEST_CASE(a_late_rank_is_found_although_an_anchor_is_inexact) {
    // Rank 0's times all seem 3 ms early, so it seems to leave the reduce before rank 3 enters.
    EXPECT_EQUAL(
        lateness_in(
            {{CallSample::Kind::loose, {0, 0, 0, 40}, {40.002, 0.001, 0.001, 40.001}},
             {CallSample::Kind::anchor, {53, 50, 50, 50}, {53.001, 50.001, 50.001, 50.001}}}),
        "0/40 0/0 0/0 40/0");
}

}  // namespace
}  // namespace qpchain::unit
