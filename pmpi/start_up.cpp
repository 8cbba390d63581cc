#include "pmpi/start_up.hpp"

#include <dlfcn.h>

#include <chrono>
#include <cstdio>

#include "pmpi/job.hpp"
#include "qpchain_config.h"

namespace qpchain::pmpi {
namespace {

#ifdef OPEN_MPI
constexpr bool built_for_open_mpi = true;
#else
constexpr bool built_for_open_mpi = false;
#endif

// MPI_Init has just brought the ranks together, so a rank that is silent for this long is absent.
constexpr std::uint32_t most_seconds_for_greeting = 20;

// Handles are pointers in Open MPI and integers in MPICH, so any other call could crash.
void require_own_library() {
    // The longest in any library; this header's limit may not be the running library's.
    std::vector<char> banner(std::max(MPI_MAX_LIBRARY_VERSION_STRING, 8192) + 1);
    int length = 0;
    PMPI_Get_library_version(banner.data(), &length);
    const std::string_view running = banner.data();
    const bool is_open_mpi = running.find("Open MPI") != std::string_view::npos;
    const bool is_mpich = running.find("MPICH") != std::string_view::npos ||
                          running.find("Intel(R) MPI") != std::string_view::npos;
    if (built_for_open_mpi ? !is_mpich : !is_open_mpi) return;
    std::string name(running.substr(0, running.find_first_of(",\n")));
    std::ranges::replace(name, '\t', ' ');
    print_line(cat("the preload library was built for " QPCHAIN_MPI_LIBRARY
                   ", and this program uses ",
                   name, "; build it again with --with-mpi=PREFIX of that library"));
    _exit(EXIT_FAILURE);
}

bool component_is_running() {
    // Open MPI opens it by its path, but the loader also knows it by this, its soname.
    void* component = dlopen("mca_coll_qpchain.so", RTLD_LAZY | RTLD_NOLOAD);
    if (component == nullptr) return false;
    const auto ask = reinterpret_cast<bool (*)()>(dlsym(component, "qpchain_component_is_running"));
    const bool is_running = ask != nullptr && ask();
    dlclose(component);
    return is_running;
}

// A rank without the library would leave the others waiting in their first collective. So each rank
// greets the next, which takes the message before the program can post a receive.
void require_library_on_all_ranks(std::uint32_t stall_seconds) {
    constexpr int greeting_tag = 32767;
    const int rank = rank_in(MPI_COMM_WORLD);
    const int size = size_of(MPI_COMM_WORLD);
    const int previous = (rank + size - 1) % size;
    std::array<MPI_Request, 2> requests{};
    PMPI_Irecv(nullptr, 0, MPI_BYTE, previous, greeting_tag, MPI_COMM_WORLD, requests.data());
    PMPI_Isend(nullptr, 0, MPI_BYTE, (rank + 1) % size, greeting_tag, MPI_COMM_WORLD, &requests[1]);
    const auto deadline = std::chrono::steady_clock::now() +
                          std::chrono::seconds(std::min(stall_seconds, most_seconds_for_greeting));
    for (int greeted = 0; greeted == 0; sched_yield()) {
        const bool is_late = stall_seconds != 0 && std::chrono::steady_clock::now() > deadline;
        PMPI_Test(requests.data(), &greeted, MPI_STATUS_IGNORE);
        if (greeted == 0 && is_late) {
            throw Error(cat("world rank ", previous, " runs without qpchain, but world rank ", rank,
                            " runs with it; start the job with `qpchain run`, or have the launcher "
                            "give LD_PRELOAD to every rank, and install qpchain on every node"));
        }
    }
    PMPI_Wait(&requests[1], MPI_STATUS_IGNORE);
}

// Empty if this rank has what rank 0 has.
std::string difference_from_rank_0(const GivenSettings& given, MPI_Comm comm) {
    const auto& limit = given.preload.pass_on_bytes;
    const std::string own =
        cat("priority=", given.priority < 0 ? "a negative one" : "one of 0 or more",
            "\npass_on_bytes=", limit ? cat(*limit) : "auto", "\n", given.agreed);
    std::string first = own;
    auto length = static_cast<int>(first.size());
    require_success(PMPI_Bcast(&length, 1, MPI_INT, 0, comm), "compare the parameters");
    first.resize(static_cast<std::size_t>(length));
    require_success(PMPI_Bcast(first.data(), length, MPI_CHAR, 0, comm), "compare the parameters");
    if (first == own) return {};

    const std::vector<std::string_view> our_lines = split(own, '\n');
    const std::vector<std::string_view> their_lines = split(first, '\n');
    const auto [ours, theirs] = std::ranges::mismatch(our_lines, their_lines);
    if (ours == our_lines.end() || theirs == their_lines.end())
        return cat("world ranks 0 and ", rank_in(comm), " run different releases of qpchain");
    const std::size_t equals = ours->find('=');
    const std::string name = cat(parameter_prefix, ours->substr(0, equals));
    return cat(name, " (", own_variable_for(name),
               ") must be the same on all ranks: world rank 0 has ",
               theirs->substr(theirs->find('=') + 1), ", world rank ", rank_in(comm), " has ",
               ours->substr(equals + 1));
}

// Collective. If any rank has a fault, the lowest such rank prints it and all of them exit.
void stop_on_fault(const std::string& fault, std::unique_ptr<OwnedComm>& comm) {
    const int rank = rank_in(*comm);
    int speaker = fault.empty() ? INT32_MAX : rank;
    require_success(PMPI_Allreduce(MPI_IN_PLACE, &speaker, 1, MPI_INT, MPI_MIN, *comm),
                    "compare the parameters");
    if (speaker == INT32_MAX) return;
    if (speaker == rank) print_line(fault);
    comm.reset();
    PMPI_Finalize();
    std::fflush(nullptr);
    _exit(EXIT_FAILURE);
}

int end_job(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
    or_abort([] { std::unique_ptr<Job>(std::exchange(current_job, nullptr))->finish(); });
    // MPICH 4.0 over UCX's TCP can hang if its ranks finalize at different times, as these now
    // would.
    return PMPI_Barrier(MPI_COMM_WORLD);
}

// MPI_Finalize, in whichever language, first deletes the attributes of MPI_COMM_SELF, the oldest
// last. So the program's own callbacks can still make collective calls.
void end_job_in_finalize() {
    int key = MPI_KEYVAL_INVALID;
    require_success(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, end_job, &key, nullptr),
                    "make an attribute key");
    require_success(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "set an attribute");
    PMPI_Comm_free_keyval(&key);
}

void begin_job(const McaValues& values) {
    const GivenSettings given(values);
    require_library_on_all_ranks(given.settings.engine.stall_seconds);

    auto comm =
        std::make_unique<OwnedComm>("make qpchain's communicator", PMPI_Comm_dup, MPI_COMM_WORLD);
    PMPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN);
    stop_on_fault(given.invalid.empty() ? values.own_fault() : given.invalid.front(), comm);
    stop_on_fault(difference_from_rank_0(given, *comm), comm);
    if (given.priority < 0) return;
    if (rank_in(*comm) == 0) {
        for (const std::string& name : given.unknown)
            print_line(cat("ignoring ", name, ", which is not a parameter"));
    }
    current_job = new Job(std::move(comm), given);
    end_job_in_finalize();
    if (const std::string& fault = current_job->context.output_fault(); !fault.empty())
        current_job->library.stop_job(fault);
}

McaValues before_init() noexcept {
    try {
        require_own_library();
        McaValues values({.has_open_mpi = built_for_open_mpi});
        // If the component is loaded too it will run the calls, and should obey the same variables.
        if (built_for_open_mpi) export_to_open_mpi(values, true);
        return values;
    } catch (const std::exception& error) {
        print_line(error.what());
        _exit(EXIT_FAILURE);
    }
}

}  // namespace

int start_up(const std::function<int()>& init) noexcept {
    const McaValues values = before_init();
    const int result = init();
    if (result == MPI_SUCCESS && !(built_for_open_mpi && component_is_running()))
        or_abort([&values] { begin_job(values); });
    return result;
}

void explain_missing_job(MPI_Comm comm) noexcept {
    static constinit std::atomic_flag has_looked;
    // Relaxed: it only keeps the line from being repeated.
    if (has_looked.test(std::memory_order_relaxed) || has_looked.test_and_set()) return;
    int has_world = 0;
    PMPI_Initialized(&has_world);
    if (has_world != 0 || comm == MPI_COMM_NULL) return;
    or_abort([comm] {
        if (GivenSettings(McaValues({.has_open_mpi = built_for_open_mpi})).settings.report &&
            rank_in(comm) == 0 && !component_is_running())
            print_line(
                "not used: the preload library starts in MPI_Init, which this program has not "
                "called");
    });
}

}  // namespace qpchain::pmpi
