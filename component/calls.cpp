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
        if (form != qpchain::Form::persistent) release();
        // Last: the request may be freed, and this reused, at once.
        qpchain_ompi_complete(request, error);
    }

    void release() {
        if (alone.stream) communicator->close(alone);
        binding.clear();
    }

    int explain_exception() const {
        return qpchain::explain_exception(*communicator, collective, form);
    }

    // Runs `work` for a new call. If that fails, no completion follows.
    template <class Work>
    int begin(qpchain_communicator* on, qpchain_collective new_collective, qpchain::Form new_form,
              const Work& work) {
        communicator = &qpchain::unwrap(on);
        collective = new_collective;
        form = new_form;
        int error = MPI_SUCCESS;
        try {
            error = error_code_of(work());
        } catch (const std::exception&) {
            error = explain_exception();
        }
        if (error != MPI_SUCCESS) release();
        return error;
    }

    ompi_request_t* request;
    Communicator* communicator = nullptr;
    qpchain_collective collective = qpchain_barrier;
    qpchain::Form form = qpchain::Form::nonblocking;
    qpchain::Binding binding;
    qpchain::LoneCall alone;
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
                  const qpchain_arguments* arguments, uint64_t label) {
    return call->begin(communicator, arguments->collective, qpchain::Form::nonblocking, [&] {
        if (label == 0) return call->communicator->start(*arguments, call->binding, *call);
        call->alone = call->communicator->prepare_alone(*arguments, label, false, call->binding);
        return call->communicator->start(call->alone, call->binding, *call);
    });
}

int qpchain_prepare_persistent(qpchain_pending_call* call, qpchain_communicator* communicator,
                               const qpchain_arguments* arguments, bool reproducible) {
    return call->begin(communicator, arguments->collective, qpchain::Form::persistent, [&] {
        call->alone = call->communicator->prepare_alone(*arguments, 0, reproducible, call->binding);
        return qpchain::Outcome::success;
    });
}

int qpchain_start_persistent(qpchain_pending_call* call) {
    try {
        return error_code_of(call->communicator->start(call->alone, call->binding, *call));
    } catch (const std::exception&) {
        return call->explain_exception();
    }
}

void qpchain_release_persistent(qpchain_pending_call* call) {
    call->release();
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
