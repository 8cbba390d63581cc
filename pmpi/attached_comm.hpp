// What qpchain attaches to one of the program's communicators.
//
// Nothing here sees a communicator being made, so it works however that was done. The ranks agree
// on a name for it, and on whether to take its calls, within the first call that they could take.
#pragma once

#include "core/team.hpp"
#include "pmpi/admission.hpp"

namespace qpchain::pmpi {

struct Job;

// In place of an error code: the call is for the MPI library, and nothing has been done.
inline constexpr int passed_on = -1000;
// The same, by a rule. The profile times such a call until it is told of the end.
inline constexpr int passed_down = -1001;

class AttachedComm final : private Communicator {
public:
    AttachedComm(Job& job, MPI_Comm handle);

    MPI_Comm handle() const { return handle_; }
    // `qpchain_enable` counts only for a communicator that `is_new`.
    void read_info(MPI_Info info, bool is_new);

    // Returns an error code, with which the error handler has been called, or one of the two above.
    // It throws only if memory runs out.
    [[gnu::always_inline]] int call(Arguments& arguments, qpchain_collective collective) {
        if (passes_all_on_) [[unlikely]]
            return pass_on(collective, reason_);
        if (const char* refusal = admission_.refusal_of(arguments, collective)) [[unlikely]]
            return pass_on(collective, refusal);
        return takes_every_call_ ? run(arguments) : check_and_run(arguments);
    }

private:
    std::string name() const override;
    bool errors_are_fatal() const override;
    PeerId process_of(Rank rank) const override {
        return static_cast<PeerId>(world_ranks_[static_cast<std::size_t>(rank)]);
    }
    void list_neighbours(Call& call) const override;

    void pass_all_on(const char* reason);
    int pass_on(qpchain_collective collective, const char* reason);
    bool find_world_ranks();
    void make_team();
    void notice_gpu();
    int check_and_run(const qpchain_arguments& arguments);
    int run(const qpchain_arguments& arguments);

    Job& job_;
    MPI_Comm handle_;
    bool passes_all_on_ = false;
    // There is a team, and no limit on a call's size or doubt about its buffers.
    bool takes_every_call_ = false;
    bool is_reproducible_ = false;
    bool suspects_buffers_ = false;
    // Null where the program has asked for it, which is not counted.
    const char* reason_ = nullptr;
    std::uint64_t most_bytes_ = UINT64_MAX;
    Admission admission_;
    std::vector<int> world_ranks_;  // until the team has read them
    std::optional<Team> team_;
};

}  // namespace qpchain::pmpi
