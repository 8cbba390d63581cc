#include "core/profile/profiler.hpp"

#include <numeric>

namespace qpchain {
namespace {

constexpr std::size_t most_freed_teams = 1000;
constexpr std::size_t most_freed_bytes = 32 * MiB;
constexpr const char* other_teams_id = "other";

struct PassedCall {
    Profiler* profiler = nullptr;
    TeamProfile* team = nullptr;
    CallSite site;
    Ticks began = 0;
    unsigned depth = 0;
};
constinit thread_local PassedCall passed_call;

OutputFile open_output(std::string_view parameter, const std::string& path) {
    try {
        return path.empty() ? OutputFile() : OutputFile(path);
    } catch (const Error& error) {
        throw Error(cat(parameter_prefix, parameter, ": ", error.what()));
    }
}

// By key: how many of a communicator's ranks still have the samples of its last calls.
using Holders = std::map<std::uint64_t, std::uint64_t>;

std::string text_of_holders(const Holders& holders) {
    std::string text;
    for (const auto& [key, count] : holders)
        (text += text_of(bytes_of(key))) += text_of(bytes_of(count));
    return text;
}

void add_holders(Holders& holders, const std::string& text) {
    Bytes rest = bytes_of_text(text);
    while (const auto entry = take<std::array<std::uint64_t, 2>>(rest))
        holders[(*entry)[0]] += (*entry)[1];
}

struct Sum {
    void merge(const Sum& other) { value += other.value; }

    std::int64_t value = 0;
};

}  // namespace

Profiler::Profiler(Engine& engine, Runtime& runtime, const ProfileOptions& options, PeerId self,
                   std::uint32_t job_size)
    : engine_(engine),
      runtime_(runtime),
      profiles_(!options.profile.empty()),
      self_(self),
      job_size_(job_size) {
    if (self == 0) {
        profile_file_ = open_output("profile", options.profile);
        trace_file_ = open_output("trace", options.trace);
    }
    if (!options.trace.empty())
        Engine::Guard(engine).trace_tasks(trace_.emplace(options.trace_events));
    // Long enough to know the rate within a few percent.
    while (static_cast<double>(ticks_now() - rate_.began()) * rate_.seconds_per_tick() < 20e-6) {
    }
    least_wait_ticks_ = static_cast<Ticks>(least_wait_seconds / rate_.seconds_per_tick());
}

TeamProfile& Profiler::open(std::uint64_t key, const Members& team) {
    TeamProfile& opened = teams_[key];
    opened.key = key;
    opened.members = &team;
    opened.kept_at_first = kept_ticks_.load(std::memory_order_relaxed);
    return opened;
}

void Profiler::keep(TeamProfile& team) {
    if (team.kept_members) return;
    team.members = &team.kept_members.emplace(*team.members);
    if (team.is_traced) trace_->name_communicator(team.key, team.members->name());
}

void Profiler::close(TeamProfile& team) noexcept {
    const std::size_t bytes = team.samples.capacity() * (sizeof(CallSample) + sizeof(void*)) +
                              static_cast<std::size_t>(team.members->size()) * sizeof(PeerId);
    try {
        if (team.totals.empty()) return static_cast<void>(teams_.erase(team.key));
        keep(team);
        if (freed_teams_ < most_freed_teams && freed_bytes_ + bytes <= most_freed_bytes) {
            ++freed_teams_;
            freed_bytes_ += bytes;
            return;
        }
        for (const auto& [kind, totals] : team.totals) {
            CallTotals& all = other_totals_[kind];
            all.calls += totals.calls;
            all.bytes += totals.bytes;
            all.ticks += totals.ticks;
            all.waiting_seconds += totals.waiting_seconds;
        }
    } catch (const std::exception&) {
        // With no memory, its calls are missing from the profile.
    }
    unexamined_calls_ += team.samples.size();
    teams_.erase(team.key);
}

void Profiler::trace_call(TeamProfile& team, const CallSite& site, Ticks began,
                          Ticks ended) noexcept {
    if (site.totals == &team.refused) return;
    const Engine::Guard guard(engine_);
    team.is_traced = team.is_traced || !trace_->is_full();
    trace_->add_call(site.totals->kind, team.key, site.bytes, began, ended);
}

void Profiler::end_started(TeamProfile& team, const CallSite& site, Ticks began) noexcept {
    const Ticks ended = ticks_now();
    {
        const Engine::Guard guard(engine_);
        add(site, ended - began);
    }
    if (trace_) trace_call(team, site, began, ended);
}

void Profiler::begin_passed_call(TeamProfile& team, const CallSite& site, Ticks began) {
    if (passed_call.depth++ > 0) return;
    passed_call = {this, &team, site, began, 1};
    team.is_passing = true;
}

void Profiler::end_passed_call() noexcept {
    if (passed_call.depth == 0 || --passed_call.depth > 0) return;
    passed_call.team->is_passing = false;
    passed_call.profiler->end_blocking(*passed_call.team, passed_call.site, passed_call.began,
                                       false);
}

void Profiler::examine(TeamProfile& team) {
    std::vector<CallLateness> found;
    std::size_t unexamined = 0;
    try {
        Conference conference(engine_, *team.members,
                              mix(mix(team.key, hash_of("profile")), team.batches++));
        if (profiles_) {
            found = find_lateness(conference, team.samples,
                                  {.seconds_per_tick = rate_.seconds_per_tick(),
                                   .is_shared = team.is_on_one_node,
                                   .kept_at_first = team.kept_at_first});
        }
    } catch (const Error&) {
        // The engine has said why, and the program's next call fails likewise.
        unexamined = team.samples.size();
    }
    const Engine::Guard guard(engine_);
    for (const CallLateness& call : found) {
        team.totals_of_samples[call.sample]->waiting_seconds += call.waited_seconds;
        late_seconds_ += call.late_seconds;
    }
    unexamined_calls_ += unexamined;
    team.samples.clear();
    team.totals_of_samples.clear();
    team.kept_at_first = kept_ticks_.load(std::memory_order_relaxed);
}

// Every rank goes through its communicators in the order of their keys, so none waits in a circle.
void Profiler::examine_remainders(Conference& job) {
    Holders holders;
    for (const auto& [key, team] : teams_) {
        if (!team.samples.empty()) holders[key] = 1;
    }
    job.gather([&](const std::string& text) { add_holders(holders, text); },
               [&] { return text_of_holders(holders); });
    const std::string all = job.broadcast(text_of_holders(holders));
    holders.clear();
    add_holders(holders, all);
    for (auto& [key, team] : teams_) {
        if (holders[key] == static_cast<std::uint64_t>(team.members->size())) examine(team);
        unexamined_calls_ += team.samples.size();
    }
}

Profile Profiler::own_profile(double seconds) const {
    const double seconds_per_tick = rate_.seconds_per_tick();
    Profile profile;
    profile.unexamined_calls = unexamined_calls_;
    Profile::Process process{.world_rank = self_,
                             .host = Engine::Guard(engine_).network().own_location().host,
                             .seconds = seconds,
                             .late_seconds = late_seconds_};
    const auto add_team = [&](const std::string& id, const Profile::Communicator& communicator,
                              const std::map<CallKind, CallTotals>& all) {
        for (const auto& [kind, totals] : all) {
            if (totals.calls == 0) continue;
            profile.communicators[id] = communicator;
            const double time = static_cast<double>(totals.ticks) * seconds_per_tick;
            const double waiting = std::min(time, totals.waiting_seconds);
            profile.calls[{name_of(kind.collective, kind.form), kind.size_class, id,
                           std::string(kind.algorithm), kind.is_on_nic ? "nic" : "host"}] = {
                1,
                static_cast<double>(totals.calls),
                static_cast<double>(totals.bytes),
                time,
                time,
                time,
                waiting};
            if (kind.form == Form::blocking) process.collective_seconds += time;
            process.waiting_seconds += waiting;
        }
    };
    for (const auto& [key, team] : teams_) {
        add_team(cat(key),
                 {team.members->name(), static_cast<std::uint32_t>(team.members->size()), self_},
                 team.totals);
    }
    add_team(other_teams_id, {"other freed communicators", 0, self_}, other_totals_);
    profile.processes.push_back(std::move(process));
    return profile;
}

void Profiler::write_profile(Conference& job, double seconds) {
    examine_remainders(job);
    Profile profile = own_profile(seconds);
    job.gather([&](const std::string& text) { profile.merge(parse_profile(text)); },
               [&] { return format_profile(profile); });
    if (self_ != 0) return;
    for (const Profile::Process& process : profile.latest())
        runtime_.print(
            cat("late world_rank=", process.world_rank, " seconds=", process.late_seconds));
    profile_file_.write(format_profile(profile));
}

// Ranks on rank 0's node share its clock. Others take the end of an allreduce for the same instant.
void Profiler::write_trace(Conference& job) {
    const double seconds_per_tick = rate_.seconds_per_tick();
    std::array<Sum, 1> dropped{{{static_cast<std::int64_t>(trace_->dropped())}}};
    job.combine(std::span<Sum>(dropped));
    std::array<Sum, 2> clock{};
    if (self_ == 0) {
        clock[0].value = rate_.began();
        clock[1].value = static_cast<Ticks>(static_cast<double>(ticks_now() - rate_.began()) *
                                            seconds_per_tick * 1e9);
    }
    job.combine(std::span<Sum>(clock));
    Ticks origin = ticks_now() -
                   static_cast<Ticks>(static_cast<double>(clock[1].value) / 1e9 / seconds_per_tick);
    std::string host;
    {
        const Engine::Guard guard(engine_);
        host = guard.network().own_location().host;
        if (self_ == 0 || runtime_.locate(0).same_node) origin = clock[0].value;
    }
    const std::string events = trace_->format(self_, host, origin, seconds_per_tick);
    if (self_ != 0) return job.send(0, events);
    trace_file_.write(Trace::file_head());
    trace_file_.write(events);
    for (Rank rank = 1; rank < job.size(); ++rank) trace_file_.write(",\n" + job.receive(rank));
    trace_file_.write(Trace::file_tail(static_cast<std::uint64_t>(dropped[0].value)));
    if (dropped[0].value > 0) {
        runtime_.print(cat("the trace has dropped the last ", dropped[0].value, " events; ",
                           parameter_prefix, "trace_events sets how many a rank keeps"));
    }
}

void Profiler::finish() {
    const double seconds =
        static_cast<double>(ticks_now() - rate_.began()) * rate_.seconds_per_tick();
    {
        const Engine::Guard guard(engine_);
        for (auto& entry : teams_) keep(entry.second);
    }
    std::vector<PeerId> world(job_size_);
    std::iota(world.begin(), world.end(), 0);
    const FixedMembers members("the job, for its profile", static_cast<Rank>(self_),
                               std::move(world));
    Conference job(engine_, members, hash_of("profile"));
    try {
        if (profiles_) write_profile(job, seconds);
        if (trace_) write_trace(job);
        // No rank goes on to close its queues while another still needs it.
        job.broadcast({});
    } catch (const Error& error) {
        runtime_.print(cat("no profile or trace: ", error.what()));
    }
    for (OutputFile* file : {&profile_file_, &trace_file_}) {
        if (const std::string fault = file->close(); !fault.empty()) runtime_.print(fault);
    }
}

}  // namespace qpchain
