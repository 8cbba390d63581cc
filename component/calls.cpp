// The calls that the C side makes for communicators and collectives. No exception gets past them.
#include <mpi.h>

#include "component/ompi_library.hpp"
#include "core/request.hpp"

namespace {

int error_code_of(qpchain::Outcome outcome) {
    switch (outcome) {
        case qpchain::Outcome::success: return MPI_SUCCESS;
        case qpchain::Outcome::mismatch: return MPI_ERR_NOT_SAME;
        case qpchain::Outcome::bad_arguments: return MPI_ERR_ARG;
        case qpchain::Outcome::out_of_memory: return MPI_ERR_NO_MEM;
        case qpchain::Outcome::passed_down: return qpchain_passed_down;
        case qpchain::Outcome::peer_aborted:
        case qpchain::Outcome::endpoint_failed: break;
    }
    return MPI_ERR_OTHER;
}

}  // namespace

struct qpchain_communicator final : qpchain::Communicator {
    explicit qpchain_communicator(const qpchain_membership& membership)
        : handle(membership.handle),
          own_name(membership.name),
          team(qpchain::the_context(), *this,
               {membership.context, membership.group, membership.rank, membership.size}) {}

    std::string name() const override { return own_name; }
    bool errors_are_fatal() const override { return qpchain_ompi_errors_are_fatal(handle); }
    qpchain::PeerId process_of(qpchain::Rank rank) const override {
        return qpchain_ompi_process_of(handle, rank);
    }
    void list_neighbours(qpchain::Call& call) const override {
        const qpchain_neighbourhood neighbourhood = qpchain_ompi_neighbourhood(handle);
        call.cartesian = neighbourhood.cartesian;
        const auto neighbour = [this](bool is_source, int index) {
            return std::max(qpchain::no_rank, qpchain_ompi_neighbour(handle, is_source, index));
        };
        for (int i = 0; i < neighbourhood.sources; ++i) call.sources.push_back(neighbour(true, i));
        for (int i = 0; i < neighbourhood.destinations; ++i)
            call.destinations.push_back(neighbour(false, i));
    }

    ompi_communicator_t* handle;
    const char* own_name;
    qpchain::Team team;
};

struct qpchain_pending_call final : qpchain::Request {
    explicit qpchain_pending_call(ompi_request_t* owner)
        : Request(qpchain::the_context().library()), request(owner) {}

    void on_complete(qpchain::Outcome outcome) noexcept override {
        qpchain_ompi_complete(request, error_code_of(outcome));
    }

    ompi_request_t* request;
};

int qpchain_run(qpchain_communicator* communicator, const qpchain_arguments* arguments) {
    qpchain::Team& team = communicator->team;
    const qpchain::Outcome outcome = qpchain::Request::outcome_of(
        team.context(), [&]() __attribute__((always_inline)) { return team.run(*arguments); });
    return outcome == qpchain::Outcome::success ? MPI_SUCCESS : error_code_of(outcome);
}

qpchain_pending_call* qpchain_pending_call_create(ompi_request_t* request) {
    return new (std::nothrow) qpchain_pending_call(request);
}

void qpchain_pending_call_destroy(qpchain_pending_call* call) {
    delete call;
}

int qpchain_start(qpchain_pending_call* call, qpchain_communicator* communicator,
                  const qpchain_arguments* arguments, uint64_t label) {
    return error_code_of(call->start(communicator->team, *arguments, label));
}

int qpchain_prepare_persistent(qpchain_pending_call* call, qpchain_communicator* communicator,
                               const qpchain_arguments* arguments, bool reproducible) {
    return error_code_of(call->prepare_persistent(communicator->team, *arguments, reproducible));
}

int qpchain_start_persistent(qpchain_pending_call* call) {
    return error_code_of(call->start_persistent());
}

void qpchain_release_persistent(qpchain_pending_call* call) {
    call->release();
}

bool qpchain_knows_group(const void* group) {
    const qpchain::Engine::Guard guard(qpchain::the_context().engine());
    return qpchain::the_context().groups().knows(group);
}

qpchain_communicator* qpchain_communicator_create(const qpchain_membership* membership) {
    try {
        return new qpchain_communicator(*membership);
    } catch (const std::exception&) {
        return nullptr;
    }
}

void qpchain_communicator_destroy(qpchain_communicator* communicator) {
    delete communicator;
}

void qpchain_set_reproducible(qpchain_communicator* communicator, bool reproducible) {
    communicator->team.set_reproducible(reproducible);
}
