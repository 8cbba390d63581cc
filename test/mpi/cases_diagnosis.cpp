// Wrong programs get an explanation. The cases provoke it, and the job table says how it must read.
#include <algorithm>
#include <vector>

#include "test/mpi/calls.hpp"
#include "test/mpi/group.hpp"
#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

constexpr int beyond = -77;

int handler_calls = 0;

void count_error(MPI_Comm* /*comm*/, int* /*code*/, ...) {
    ++handler_calls;
}

// Runs a call on which ranks disagree, on a communicator of its own with the given name. `call`
// gets a buffer of `count` integers with more behind it, and returns MPI's result.
void provoke(const std::string& name, int count, bool must_fail,
             const std::function<int(int* buffer, MPI_Comm comm)>& call) {
    const Group group(Neighbourhood::none);
    MPI_Comm_set_name(group.comm, name.c_str());
    MPI_Comm_set_errhandler(group.comm, MPI_ERRORS_RETURN);
    std::vector<int> buffer(count, 1);
    buffer.resize(count + MiB, beyond);

    const int result = call(buffer.data(), group.comm);
    expect(result != MPI_SUCCESS || !must_fail, name + " succeeded");
    // Once a call has failed, its buffer is the application's again.
    const std::vector<int> on_return = buffer;
    meet();
    expect(buffer == on_return, name + " wrote after it returned");
    expect(std::all_of(buffer.begin() + count, buffer.end(), [](int n) { return n == beyond; }),
           name + " wrote past its buffer");
}

// For two ranks.
const Case mismatches_return("mismatches_return", [] {
    const bool is_first = world_rank() == 0;
    for (const Form form : all_forms) {
        const auto sum = [&](const char* name, int count, MPI_Op op) {
            provoke(cat(name, '-', name_of(Collective::allreduce, form)), count, true,
                    [&](int* buffer, MPI_Comm comm) {
                        return allreduce.run(form, MPI_IN_PLACE, buffer, count, MPI_INT, op, comm);
                    });
        };
        sum("bytes", is_first ? 8 : 4, MPI_SUM);
        sum("large", is_first ? 200'000 : 100'000, MPI_SUM);
        sum("lopsided", is_first ? 200'000 : 1, MPI_SUM);
        sum("operation", 4, is_first ? MPI_SUM : MPI_MAX);
    }
    // A root may be through before anyone can tell it.
    for (const int count : {4, 200'000}) {
        const int own = is_first ? count : count / 2;
        provoke(cat("bcast-", count), own, !is_first,
                [&](int* buffer, MPI_Comm comm) { return bcast(buffer, own, MPI_INT, 0, comm); });
    }
    provoke("collective", 4, !is_first, [&](int* buffer, MPI_Comm comm) {
        return is_first ? bcast(buffer, 4, MPI_INT, 0, comm)
                        : allreduce(MPI_IN_PLACE, buffer, 4, MPI_INT, MPI_SUM, comm);
    });

    int ranks = 1;
    allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(ranks == 2, "the errors spread to MPI_COMM_WORLD");
});

// For three ranks and a binary tree: rank 2 waits for rank 1, and hears from rank 0.
const Case mismatched_root("mismatched_root", [] {
    const bool is_last = world_rank() == 2;
    provoke("root", 4, is_last, [&](int* buffer, MPI_Comm comm) {
        return bcast(buffer, 4, MPI_INT, is_last ? 1 : 0, comm);
    });
});

const Case mismatch_calls_handler("mismatch_calls_handler", [] {
    const Group group(Neighbourhood::none);
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(group.comm, handler);
    MPI_Errhandler_free(&handler);
    std::array<int, 2> buffer{};
    allreduce(MPI_IN_PLACE, buffer.data(), 1 + group.rank, MPI_INT, MPI_SUM, group.comm);
    expect(handler_calls == 1, cat("the handler ran ", handler_calls, " times"));
});

// Ends the job, since MPI_COMM_WORLD has MPI_ERRORS_ARE_FATAL.
const Case mismatch_is_fatal("mismatch_is_fatal", [] {
    std::array<int, 8> buffer{};
    allreduce(MPI_IN_PLACE, buffer.data(), world_rank() == 0 ? 8 : 4, MPI_INT, MPI_SUM,
              MPI_COMM_WORLD);
    fail("the call returned");
});

// Rank 1 comes to the twelfth barrier more than twice `stall_seconds` late, which must be 1.
const Case stall("stall", [] {
    for (int call = 1; call < 12; ++call) barrier(MPI_COMM_WORLD);
    if (world_rank() == 0) raise_event("entering");
    if (world_rank() == 1) {
        await_event("entering");
        pause_for(2'500'000);
    }
    barrier(MPI_COMM_WORLD);
});

// Ends the job. Each of two ranks takes the other for the root, so neither ever sends.
const Case roots_wait_for_each_other("roots_wait_for_each_other", [] {
    int value = 0;
    MPI_Request request = bcast.start(&value, 1, MPI_INT, 1 - world_rank(), MPI_COMM_WORLD);
    int done = 0;
    for (const double until = now() + 2; now() < until && !done; pause_for(100)) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    expect(!done, "a broadcast without a root completed");
    meet();
    MPI_Abort(MPI_COMM_WORLD, 1);
});

// An MPI_T counter, read as its increase since this object was made.
class Counter {
public:
    explicit Counter(const std::string& name) {
        int provided = 0;
        int index = 0;
        int count = 0;
        MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
        require(MPI_T_pvar_get_index(name.c_str(), MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS,
                "the counter " + name);
        MPI_T_pvar_session_create(&session_);
        MPI_T_pvar_handle_alloc(session_, index, nullptr, &handle_, &count);
        MPI_T_pvar_start(session_, MPI_T_PVAR_ALL_HANDLES);
        first_ = read();
    }
    Counter(const Counter&) = delete;
    Counter& operator=(const Counter&) = delete;
    ~Counter() {
        MPI_T_pvar_handle_free(session_, &handle_);
        MPI_T_pvar_session_free(&session_);
        MPI_T_finalize();
    }

    std::uint64_t increase() const { return read() - first_; }

private:
    std::uint64_t read() const {
        std::uint64_t value = 0;
        MPI_T_pvar_read(session_, handle_, &value);
        return value;
    }

    MPI_T_pvar_session session_ = MPI_T_PVAR_SESSION_NULL;
    MPI_T_pvar_handle handle_ = MPI_T_PVAR_HANDLE_NULL;
    std::uint64_t first_ = 0;
};

// For two ranks, where an allreduce sends its vector once.
const Case counters("counters", [] {
    barrier(MPI_COMM_WORLD);
    const Counter calls("coll_qpchain_calls");
    const Counter bytes("coll_qpchain_bytes");
    const Counter hits("coll_qpchain_cache_hits");
    std::array<int, 25> buffer{};
    for (int call = 0; call < 100; ++call) {
        allreduce(MPI_IN_PLACE, buffer.data(), 25, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    expect(calls.increase() == 100, cat(calls.increase(), " calls"));
    expect(bytes.increase() == 100 * sizeof buffer, cat(bytes.increase(), " bytes"));
    expect(hits.increase() == 99, cat(hits.increase(), " cache hits"));
});

// Needs tiny queues, which rank 0 fills while rank 1 stays out of MPI.
const Case credit_stalls("credit_stalls", [] {
    const Counter stalls("coll_qpchain_credit_stalls");
    // More than a queue or the board holds.
    std::array<int, 600> values{};
    bcast(values.data(), 1, MPI_INT, 0, MPI_COMM_WORLD);
    meet();
    if (world_rank() != 0) await_event("sent");
    std::vector<MPI_Request> requests;
    requests.reserve(values.size());
    for (int& value : values)
        requests.push_back(bcast.start(&value, 1, MPI_INT, 0, MPI_COMM_WORLD));
    if (world_rank() == 0) raise_event("sent");
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    expect(world_rank() != 0 || stalls.increase() > 0, "no credit stall was counted");
});

}  // namespace
}  // namespace qpchain::mpi_test
