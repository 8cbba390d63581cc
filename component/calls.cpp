// The calls that the C side makes for collectives. No exception gets past them.
#include <mpi.h>

#include "component/communicator.hpp"

using qpchain::Communicator;

namespace qpchain {
namespace {

Communicator& unwrap(qpchain_communicator* communicator) {
    return *reinterpret_cast<Communicator*>(communicator);
}

// Explains the exception in flight, and returns its MPI error code.
[[gnu::noinline]] int explain_exception(const Communicator& communicator,
                                        qpchain_collective collective, Form form) noexcept {
    try {
        try {
            throw;
        } catch (const Error& error) {
            print_line(cat("error in ", name_of(static_cast<Collective>(collective), form), " on ",
                           communicator.name(), ": ", error.what()));
            return MPI_ERR_ARG;
        }
    } catch (const std::exception&) {
        print_line("error in a collective: out of memory");
        return MPI_ERR_NO_MEM;
    }
}

}  // namespace
}  // namespace qpchain

// The C++ half of a request.
struct qpchain_pending_call final : qpchain::Completion {
    explicit qpchain_pending_call(ompi_request_t* owner) : request(owner) {}

    void complete(qpchain::Outcome outcome) noexcept override {
        int error = error_code_of(outcome);
        try {
            if (outcome == qpchain::Outcome::success) binding.after_call();
        } catch (const std::exception&) {
            error = explain_exception();
        }
        if (form != qpchain::Form::persistent) binding.clear();
        // Last: the request may be freed, and this reused, at once.
        qpchain_ompi_complete(request, error);
    }

    int explain_exception() const {
        return qpchain::explain_exception(*communicator, collective, form);
    }

    // Runs `work` for a new call. If that throws, no completion follows.
    template <class Work>
    int begin(qpchain_communicator* on, qpchain_collective new_collective, qpchain::Form new_form,
              const Work& work) {
        communicator = &qpchain::unwrap(on);
        collective = new_collective;
        form = new_form;
        try {
            work();
            return MPI_SUCCESS;
        } catch (const std::exception&) {
            binding.clear();
            return explain_exception();
        }
    }

    ompi_request_t* request;
    Communicator* communicator = nullptr;
    qpchain_collective collective = qpchain_barrier;
    qpchain::Form form = qpchain::Form::nonblocking;
    qpchain::Binding binding;
    qpchain::Prepared persistent;
};

int qpchain_run(qpchain_communicator* communicator, const qpchain_arguments* arguments) {
    try {
        const qpchain::Outcome outcome = qpchain::unwrap(communicator).run(*arguments);
        return outcome == qpchain::Outcome::success ? MPI_SUCCESS : error_code_of(outcome);
    } catch (const std::exception&) {
        return qpchain::explain_exception(qpchain::unwrap(communicator), arguments->collective,
                                          qpchain::Form::blocking);
    }
}

qpchain_pending_call* qpchain_pending_call_create(ompi_request_t* request) {
    return new (std::nothrow) qpchain_pending_call(request);
}

void qpchain_pending_call_destroy(qpchain_pending_call* call) {
    delete call;
}

int qpchain_start(qpchain_pending_call* call, qpchain_communicator* communicator,
                  const qpchain_arguments* arguments) {
    return call->begin(communicator, arguments->collective, qpchain::Form::nonblocking,
                       [&] { call->communicator->start(*arguments, call->binding, *call); });
}

int qpchain_prepare_persistent(qpchain_pending_call* call, qpchain_communicator* communicator,
                               const qpchain_arguments* arguments, bool reproducible) {
    return call->begin(communicator, arguments->collective, qpchain::Form::persistent, [&] {
        call->persistent =
            call->communicator->prepare_persistent(*arguments, reproducible, call->binding);
    });
}

int qpchain_start_persistent(qpchain_pending_call* call) {
    try {
        qpchain::Job& job = call->communicator->job();
        const qpchain::Operands operands = call->binding.before_call();
        {
            qpchain::Engine::Guard guard(job.engine());
            call->persistent.count_call(job.tally());
            if (call->persistent.plan) {
                job.engine().start(guard, *call->persistent.plan, operands, *call);
                return MPI_SUCCESS;
            }
        }
        qpchain_ompi_complete(call->request, MPI_SUCCESS);
        return MPI_SUCCESS;
    } catch (const std::exception&) {
        return call->explain_exception();
    }
}

void qpchain_release_persistent(qpchain_pending_call* call) {
    call->communicator->close_persistent(call->persistent);
    call->binding.clear();
}

qpchain_communicator* qpchain_communicator_create(const qpchain_membership* membership) {
    try {
        return reinterpret_cast<qpchain_communicator*>(
            new Communicator(qpchain::the_job(), *membership));
    } catch (const std::exception&) {
        return nullptr;
    }
}

void qpchain_communicator_destroy(qpchain_communicator* communicator) {
    delete &qpchain::unwrap(communicator);
}

void qpchain_set_reproducible(qpchain_communicator* communicator, bool reproducible) {
    qpchain::unwrap(communicator).set_reproducible(reproducible);
}
