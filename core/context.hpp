// What a process has once, from MPI_Init or its first session until the last of them ends.
#pragma once

#include "core/process_group.hpp"
#include "core/profile/profiler.hpp"
#include "core/report.hpp"
#include "engine/engine.hpp"

namespace qpchain {

class Context {
public:
    // `agreed_settings` is what apply_values has returned.
    Context(MpiLibrary& library, const qpchain_process& process, Settings settings,
            std::string agreed_settings);

    MpiLibrary& library() const { return library_; }
    const Settings& settings() const { return settings_; }
    Engine& engine() { return engine_; }
    // These two need the engine's guard.
    Statistics& statistics() { return statistics_; }
    GroupTable& groups() { return groups_; }

    // Null without a profile or a trace.
    Profiler* profiler() const { return profiler_.get(); }
    // If not empty, one of their files cannot be written, and the front end must stop the job.
    const std::string& output_fault() const { return output_fault_; }

    // Comes before any plan is made, since a plan made without the board would never look there.
    void finish_joining(const Engine::Guard& guard) {
        join_board(guard);
        may_join_board_ = false;
    }

    // Collective on the job, and the first step of its end: writes the profile and the trace.
    void write_profile() const {
        if (profiler_) profiler_->finish();
    }
    // Ends the progress thread and all use of the library, but for printing.
    void shut_down();
    // After that, if the report is wanted from this rank.
    void print_report();

private:
    NetworkSetup network_setup(std::string agreed_settings);
    // Does nothing if the board's address is not yet known.
    void join_board(const Engine::Guard& guard);
    std::vector<PeerId> local_peers() const;
    std::unique_ptr<Transport> open(TransportKind kind, OobQueue& oob);
    std::optional<ThreadPlacement> place_progress_thread();

    MpiLibrary& library_;
    qpchain_process process_;
    Settings settings_;
    Engine engine_;
    Statistics statistics_;
    GroupTable groups_;
    std::unique_ptr<Profiler> profiler_;
    std::string output_fault_;
    bool may_join_board_;
    std::string topology_line_;
};

}  // namespace qpchain
