// What the preload library has once, from MPI_Init to MPI_Finalize.
#pragma once

#include "core/given_settings.hpp"
#include "pmpi/comm_table.hpp"

namespace qpchain::pmpi {

struct Job {
    // Collective. `own_comm` is a duplicate of MPI_COMM_WORLD that returns errors.
    Job(std::unique_ptr<OwnedComm> own_comm, const GivenSettings& given);

    // Collective. Prints the report.
    void finish();

    // Any thread may call these.
    void count_fallback(qpchain_collective collective, Form form, const char* reason) {
        if (context.settings().report) count_for_report(collective, form, reason);
    }
    // Below 2^63, and different from every other that a process of the job makes.
    std::uint64_t new_communicator_name();
    // World rank 0 prints one line, for whichever comes first.
    void explain_gpu();
    void explain_late_gpu();

private:
    void count_for_report(qpchain_collective collective, Form form, const char* reason);

    std::unique_ptr<OwnedComm> owned_comm_;
    std::atomic<std::uint32_t> names_made_ = 0;
    std::atomic_flag has_explained_gpu_;

public:
    MPI_Comm comm;
    PublicLibrary library;
    Context context;
    // A longer call goes to the MPI library if its communicator spans nodes.
    const std::uint64_t most_bytes_between_nodes;
    CommTable communicators;
};

// Null while every call goes straight to the MPI library. Not a smart pointer: MPI may be used from
// exit handlers, and a process that exits without MPI_Finalize may have threads in it.
extern constinit Job* current_job;

// Runs `work`, and ends the job if it throws: to carry on alone would hang the other ranks.
template <class Work>
[[gnu::always_inline]] inline auto or_abort(const Work& work) noexcept {
    try {
        return work();
    } catch (const std::exception& error) {
        print_line(error.what());
        abort_job();
    }
}

}  // namespace qpchain::pmpi
