// Times a process's calls for `coll_qpchain_profile` and `coll_qpchain_trace`, and at the end has
// rank 0 write those files for the whole job.
#pragma once

#include <list>

#include "core/profile/profile.hpp"
#include "core/profile/team_profile.hpp"
#include "core/profile/trace.hpp"
#include "core/settings.hpp"
#include "support/output_file.hpp"

namespace qpchain {

class Profiler {
public:
    // Rank 0 opens the files, and throws an Error that names the parameter if it cannot.
    Profiler(Engine& engine, Runtime& runtime, const ProfileOptions& options, PeerId self,
             std::uint32_t job_size);

    // The caller of these two holds the guard.
    TeamProfile& open(std::uint64_t key, const Members& team);
    void close(TeamProfile& team) noexcept;
    bool traces() const { return trace_.has_value(); }

    // The rest is for a caller that holds none. `is_sampled`: all ranks have made the call.
    [[gnu::always_inline]] void end_blocking(TeamProfile& team, const CallSite& site, Ticks began,
                                             bool is_sampled) {
        const Ticks ended = ticks_now();
        add(site, ended - began);
        // Relaxed: threads that add at once can only misplace a delay.
        const Ticks kept = kept_ticks_.load(std::memory_order_relaxed);
        if (ended - began >= least_wait_ticks_)
            kept_ticks_.fetch_add(ended - began, std::memory_order_relaxed);
        if (is_sampled) {
            team.samples.push_back({began, ended, kept, site.totals->sample_kind});
            team.totals_of_samples.push_back(site.totals);
        }
        if (trace_) [[unlikely]]
            trace_call(team, site, began, ended);
    }
    void end_started(TeamProfile& team, const CallSite& site, Ticks began) noexcept;
    // Collective on the team.
    void examine(TeamProfile& team);

    // A blocking call has been left to the MPI library. The front end says when it has returned.
    // The calls that the library makes meanwhile are part of it.
    void begin_passed_call(TeamProfile& team, const CallSite& site, Ticks began);
    static void end_passed_call() noexcept;

    // Collective on the job. It prints what goes wrong.
    void finish();

private:
    static void add(const CallSite& site, Ticks ticks) {
        ++site.totals->calls;
        site.totals->bytes += site.bytes;
        site.totals->ticks += ticks;
    }
    void trace_call(TeamProfile& team, const CallSite& site, Ticks began, Ticks ended) noexcept;
    void keep(TeamProfile& team);
    void examine_remainders(Conference& job);
    Profile own_profile(double seconds) const;
    void write_profile(Conference& job, double seconds);
    void write_trace(Conference& job);

    Engine& engine_;
    Runtime& runtime_;
    const bool profiles_;
    const PeerId self_;
    const std::uint32_t job_size_;
    OutputFile profile_file_;
    OutputFile trace_file_;
    TickRate rate_;
    Ticks least_wait_ticks_ = 0;
    std::atomic<Ticks> kept_ticks_ = 0;
    std::optional<Trace> trace_;

    // The guard protects the rest.
    std::map<std::uint64_t, TeamProfile> teams_;
    // Freed communicators past a bound are added up here, and their last calls go unexamined.
    std::map<CallKind, CallTotals> other_totals_;
    std::size_t freed_teams_ = 0;
    std::size_t freed_bytes_ = 0;
    std::uint64_t unexamined_calls_ = 0;
    double late_seconds_ = 0;
};

}  // namespace qpchain
