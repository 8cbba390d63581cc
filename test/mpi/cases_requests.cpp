// Nonblocking and persistent collectives are ordinary MPI requests.
#include <algorithm>
#include <deque>
#include <numeric>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

using Requests = std::vector<MPI_Request>;
using Indices = std::vector<int>;

Indices first_indices(std::size_t count) {
    Indices indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
}

// Each completes some of the requests and returns which, or may return none and be called again.
struct Completion {
    const char* name;
    Indices (*complete)(Requests& requests, int count, int first_pending);
};

const std::array<Completion, 9> completions{{
    {"MPI_Wait",
     [](Requests& requests, int, int first) {
         MPI_Status status{};
         MPI_Wait(&requests[first], &status);
         int cancelled = 1;
         MPI_Test_cancelled(&status, &cancelled);
         expect(!cancelled, "the status says cancelled");
         return Indices{first};
     }},
    {"MPI_Test",
     [](Requests& requests, int, int first) {
         int done = 0;
         MPI_Test(&requests[first], &done, MPI_STATUS_IGNORE);
         return Indices(done, first);
     }},
    {"MPI_Request_get_status",
     [](Requests& requests, int, int first) {
         int done = 0;
         MPI_Request_get_status(requests[first], &done, MPI_STATUS_IGNORE);
         if (done) MPI_Test(&requests[first], &done, MPI_STATUS_IGNORE);
         return Indices(done, first);
     }},
    {"MPI_Waitall",
     [](Requests& requests, int count, int) {
         std::vector<MPI_Status> statuses(count);
         MPI_Waitall(count, requests.data(), statuses.data());
         return first_indices(count);
     }},
    {"MPI_Testall",
     [](Requests& requests, int count, int) {
         int done = 0;
         MPI_Testall(count, requests.data(), &done, MPI_STATUSES_IGNORE);
         return first_indices(done ? count : 0);
     }},
    {"MPI_Waitany",
     [](Requests& requests, int count, int) {
         int index = 0;
         MPI_Waitany(count, requests.data(), &index, MPI_STATUS_IGNORE);
         return Indices{index};
     }},
    {"MPI_Testany",
     [](Requests& requests, int count, int) {
         int index = 0;
         int done = 0;
         MPI_Testany(count, requests.data(), &index, &done, MPI_STATUS_IGNORE);
         return Indices(done, index);
     }},
    {"MPI_Waitsome",
     [](Requests& requests, int count, int) {
         Indices indices(count);
         MPI_Waitsome(count, requests.data(), &count, indices.data(), MPI_STATUSES_IGNORE);
         indices.resize(count);
         return indices;
     }},
    {"MPI_Testsome",
     [](Requests& requests, int count, int) {
         Indices indices(count);
         MPI_Testsome(count, requests.data(), &count, indices.data(), MPI_STATUSES_IGNORE);
         indices.resize(count);
         return indices;
     }},
}};

// Six collectives and a message around the ring, in one array of requests.
void complete_with(const Group& group, const Completion& completion, std::size_t& turn) {
    constexpr int collectives = 6;
    std::deque<Trial> trials;
    Requests requests;
    for (int index = 0; index < collectives; ++index) {
        const Form form = index % 2 == 0 ? Form::nonblocking : Form::persistent;
        trials.emplace_back(group,
                            Shape{nth_collective(++turn), form, index < 4 ? 3 : 5000, index});
        trials.back().start();
        requests.push_back(trials.back().request());
    }
    int previous = -1;
    MPI_Irecv(&previous, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, group.comm,
              &requests.emplace_back());
    MPI_Issend(&group.rank, 1, MPI_INT, (group.rank + 1) % group.size, 0, group.comm,
               &requests.emplace_back());

    Indices pending = first_indices(requests.size());
    while (!pending.empty()) {
        const auto count = static_cast<int>(requests.size());
        for (const int index : completion.complete(requests, count, pending.front())) {
            require(std::erase(pending, index) == 1, cat(completion.name, " to name each once"));
            if (index >= collectives) continue;
            trials[index].verify();
            trials[index].request() = requests[index];
            expect((requests[index] == MPI_REQUEST_NULL) == (index % 2 == 0),
                   cat(completion.name, " must free a request unless it is persistent"));
        }
    }
    expect((previous + 1) % group.size == group.rank, cat("a wildcard receive got ", previous));
}

const Case wait_and_test("wait_and_test", [] {
    const Group group;
    std::size_t turn = 0;
    for (const Completion& completion : completions) complete_with(group, completion, turn);
});

// Ranks go through the communicators in different orders, and wait in different orders.
const Case outstanding("outstanding", 4000, [](int calls) {
    std::deque<Group> groups(std::clamp(calls / 200, 2, 20));
    std::deque<Trial> trials;
    for (std::size_t step = 0; step < groups.size(); ++step) {
        const std::size_t which = (step + world_rank()) % groups.size();
        for (std::size_t call = 0; call < calls / groups.size(); ++call) {
            const int words = call % 37 == 0 ? 5000 : static_cast<int>(1 + which + call % 5);
            trials.emplace_back(groups[which], Shape{nth_collective(call), Form::nonblocking, words,
                                                     static_cast<int>(call)});
            trials.back().start();
        }
    }
    Trial(groups[0], {}).run();
    for (; !trials.empty(); world_rank() % 2 == 0 ? trials.pop_front() : trials.pop_back()) {
        (world_rank() % 2 == 0 ? trials.front() : trials.back()).finish();
    }
});

// Each rank starts the same requests in its own order, with new input each time.
const Case persistent_order("persistent_order", [] {
    const Group group;
    std::deque<Trial> trials;
    for (std::size_t index = 0; index < 2 * collective_count; ++index) {
        const int words = index < collective_count ? 2 : 3000;
        trials.emplace_back(group, Shape{nth_collective(index), Form::persistent, words, 1});
    }
    // A request that was never started is complete, and can be freed.
    Trial idle(group, {.form = Form::persistent});
    MPI_Wait(&idle.request(), MPI_STATUS_IGNORE);

    for (int round = 0; round < 3; ++round) {
        Indices order = first_indices(trials.size());
        for (std::size_t last = order.size() - 1; last > 0; --last) {
            std::swap(order[last], order[mix(mix(round, group.rank), last) % (last + 1)]);
        }
        Requests requests;
        for (const int index : order) {
            trials[index].refill();
            requests.push_back(trials[index].request());
        }
        if (round == 1) {
            MPI_Startall(static_cast<int>(requests.size()), requests.data());
        } else {
            for (MPI_Request& request : requests) MPI_Start(&request);
        }
        Trial(group, {.form = all_forms[round]}).run();
        for (Trial& trial : trials) trial.finish();
    }
});

// New objects are made where the freed ones were, before the call can end.
const Case freed_objects("freed_objects", [] {
    for (const Collective collective :
         {Collective::allreduce, Collective::bcast, Collective::scan, Collective::allgatherv,
          Collective::alltoallw, Collective::neighbor_alltoallw}) {
        for (const Form form : {Form::nonblocking, Form::persistent}) {
            Group group;
            Trial trial(group, {collective, form, 8000, 1, false, Fold::ordered, 2});
            if (group.rank == 1) pause_for(2000);
            trial.start();
            trial.free_types_and_operation();
            MPI_Comm_free(&group.comm);
            Handles successors;
            successors.operation(Fold::sum, 1);
            for (std::size_t layout = 0; layout < layouts.size(); ++layout) successors.type(layout);
            trial.finish();
            if (form == Form::persistent) trial.run();
        }
    }
});

// MPI_Comm_idup issues collectives of its own from inside progress, among the application's.
const Case duplicate_while_busy("duplicate_while_busy", 20, [](int rounds) {
    for (int round = 0; round < rounds; ++round) {
        const Group parent(Neighbourhood::none);
        std::array<MPI_Comm, 2> copies{};
        std::array<MPI_Request, 2> requests{};
        Trial between(parent, {Collective::bcast, Form::nonblocking, 100, round});
        if (parent.rank == round % parent.size) pause_for(1000);
        MPI_Comm_idup(parent.comm, copies.data(), requests.data());
        pause_sometimes(2);
        between.start();
        pause_sometimes(2);
        MPI_Comm_idup(parent.comm, &copies[1], &requests[1]);
        MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
        between.finish();
        for (MPI_Comm& copy : copies) {
            int ranks = 1;
            allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, copy);
            expect(ranks == parent.size, cat("counted ", ranks, " ranks on the copy"));
            MPI_Comm_free(&copy);
        }
    }
});

}  // namespace
}  // namespace qpchain::mpi_test
