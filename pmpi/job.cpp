#include "pmpi/job.hpp"

namespace qpchain::pmpi {
namespace {

// A longer message is written by RDMA, and with no cache its buffers are registered for each call.
constexpr std::uint64_t most_bytes_without_registering = 32 * KiB;

Settings without_progress_thread(Settings settings) {
    settings.progress = ProgressMode::in_calls;
    return settings;
}

bool could_use_rdma(const Settings& settings) {
    if (!settings.lists(TransportKind::verbs) && !settings.lists(TransportKind::ucx)) return false;
    try {
        return std::ranges::any_of(survey_verbs_ports(settings.verbs), &VerbsPort::usable);
    } catch (const Error&) {
        return false;
    }
}

std::uint64_t limit_between_nodes(MPI_Comm comm, const qpchain_process& process,
                                  const GivenSettings& given) {
    if (given.preload.pass_on_bytes) return *given.preload.pass_on_bytes;
    if (process.local_size == process.job_size) return PreloadOptions::no_limit;
    int has_rdma = process.local_rank == 0 && could_use_rdma(given.settings) ? 1 : 0;
    require_success(PMPI_Allreduce(MPI_IN_PLACE, &has_rdma, 1, MPI_INT, MPI_MAX, comm),
                    "agree on the network");
    return has_rdma != 0 ? most_bytes_without_registering : PreloadOptions::no_limit;
}

}  // namespace

constinit Job* current_job = nullptr;

Job::Job(std::unique_ptr<OwnedComm> own_comm, const GivenSettings& given)
    : owned_comm_(std::move(own_comm)),
      comm(*owned_comm_),
      library(comm, given.settings, given.preload.host_buffers),
      context(library, library.process(), without_progress_thread(given.settings), given.agreed),
      most_bytes_between_nodes(limit_between_nodes(comm, library.process(), given)),
      communicators(*this) {}

void Job::finish() {
    context.write_profile();
    // Until all ranks are here, a peer may still read this one's memory, or ask about a mismatch.
    MPI_Request barrier = MPI_REQUEST_NULL;
    require_success(PMPI_Ibarrier(comm, &barrier), "start a barrier");
    for (int done = 0, polls = 0; done == 0; polls = (polls + 1) % 64) {
        context.engine().progress();
        library.progress();
        require_success(PMPI_Test(&barrier, &done, MPI_STATUS_IGNORE), "complete a barrier");
        // The others may be computing for long yet.
        if (polls == 63) usleep(100);
    }
    context.shut_down();
    library.oob_channel().close();
    context.print_report();
}

void Job::count_for_report(qpchain_collective collective, Form form, const char* reason) {
    const Engine::Guard guard(context.engine());
    context.statistics().count_fallback(static_cast<Collective>(collective), form, reason);
}

std::uint64_t Job::new_communicator_name() {
    // Relaxed: the numbers only have to differ.
    return std::uint64_t{library.process().rank} << 32 |
           names_made_.fetch_add(1, std::memory_order_relaxed);
}

void Job::explain_gpu() {
    if (library.process().rank != 0 || has_explained_gpu_.test_and_set()) return;
    print_line(
        "collectives go to the MPI library, because it is GPU-aware and a GPU runtime is loaded; "
        "if all their buffers are on the host, set QPCHAIN_HOST_BUFFERS=1");
}

void Job::explain_late_gpu() {
    if (library.process().rank != 0 || has_explained_gpu_.test_and_set()) return;
    print_line(
        "a GPU runtime has been loaded, so the MPI library now copies each buffer for qpchain, and "
        "runs the collectives of new communicators; if all their buffers are on the host, set "
        "QPCHAIN_HOST_BUFFERS=1");
}

}  // namespace qpchain::pmpi
