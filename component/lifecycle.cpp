// The calls that the C side makes for the job as a whole. No exception gets past them.
#include <mpi.h>
#include <unistd.h>

#include <algorithm>

#include "component/job.hpp"
#include "component/priority.hpp"

namespace qpchain {
namespace {

// The parameters as Open MPI holds them.
struct Registry {
    Registry() {
        Settings defaults;
        int priority = 0;
        declared = declare_parameters(defaults);
        declared.insert(declared.begin(), priority_parameter(priority));
        for (Parameter& parameter : declared) {
            parameter.parse = nullptr;
            entries.push_back({parameter.name.c_str(), parameter.help.c_str(), nullptr});
        }
    }

    bool knows(std::string_view name) const {
        return std::any_of(declared.begin(), declared.end(),
                           [name](const Parameter& known) { return known.name == name; });
    }

    std::string value_at(std::size_t index) const {
        return entries[index].value != nullptr ? entries[index].value : "";
    }

    Parameters declared;  // the priority, and then those of Settings
    std::vector<qpchain_parameter> entries;
};

Registry& registry() {
    static Registry instance;
    return instance;
}

// Not a smart pointer: a process that exits without MPI_Finalize must not tear the job down under
// its other threads.
Job* current_job = nullptr;

// What is wrong with a parameter, if anything.
std::string& refusal() {
    static std::string cause;
    return cause;
}

// Open MPI ignores a parameter that nobody has registered, so a typing error would go unseen.
void warn_of_unknown_parameters() {
    const std::string prefix = cat("OMPI_MCA_", parameter_prefix);
    for (char** variable = environ; *variable != nullptr; ++variable) {
        const std::string_view text = *variable;
        if (!text.starts_with(prefix)) continue;
        const std::string_view name = text.substr(prefix.size(), text.find('=') - prefix.size());
        if (!registry().knows(name)) {
            print_line(
                cat("ignoring ", parameter_prefix, name,
                    ", which is not a parameter; see ompi_info --param coll qpchain --level 9"));
        }
    }
}

template <class Work>
int without_exceptions(const Work& work) noexcept {
    try {
        work();
        return MPI_SUCCESS;
    } catch (const std::exception& error) {
        print_line(error.what());
        return MPI_ERR_NO_MEM;
    }
}

}  // namespace

Job& the_job() {
    return *current_job;
}

}  // namespace qpchain

using qpchain::current_job;
using qpchain::without_exceptions;

qpchain_parameter* qpchain_parameters(size_t* count) {
    qpchain_parameter* entries = nullptr;
    without_exceptions([&] {
        qpchain::Registry& registry = qpchain::registry();
        // Open MPI copies the default, and frees its copy when the component closes.
        for (std::size_t i = 0; i < registry.entries.size(); ++i) {
            registry.entries[i].value = registry.declared[i].default_value.data();
        }
        *count = registry.entries.size();
        entries = registry.entries.data();
    });
    return entries;
}

int qpchain_priority(void) {
    int priority = -1;
    const int result = without_exceptions([&] {
        const std::string text = qpchain::registry().value_at(0);
        try {
            qpchain::priority_parameter(priority).parse(text);
        } catch (const qpchain::Error& error) {
            qpchain::refusal() = qpchain::cat(qpchain::parameter_prefix, "priority cannot be \"",
                                              text, "\": ", error.what());
            // Any that makes Open MPI offer a communicator.
            priority = 0;
        }
    });
    if (result != MPI_SUCCESS) qpchain_ompi_abort();
    return priority;
}

int qpchain_job_begin(const qpchain_process* process) {
    return without_exceptions([process] {
        std::vector<std::string> values;
        for (std::size_t i = 1; i < qpchain::registry().entries.size(); ++i)
            values.push_back(qpchain::registry().value_at(i));
        qpchain::Settings settings;
        std::string agreed;
        try {
            agreed = apply_values(settings, values);
        } catch (const qpchain::Error& error) {
            if (qpchain::refusal().empty()) qpchain::refusal() = error.what();
            settings = {};
        }
        if (process->rank == 0) qpchain::warn_of_unknown_parameters();
        current_job = new qpchain::Job(*process, std::move(settings), std::move(agreed));
    });
}

void qpchain_stop_if_misconfigured(void) {
    if (!qpchain::refusal().empty()) current_job->stop(qpchain::refusal());
}

void qpchain_job_take_leave(void) {
    without_exceptions([] { current_job->take_leave(); });
}

void qpchain_job_shut_down(void) {
    without_exceptions([] { current_job->shut_down(); });
}

void qpchain_job_end(void) {
    without_exceptions([] { current_job->print_report(); });
    delete std::exchange(current_job, nullptr);
}

int qpchain_progress(void) {
    bool worked = false;
    without_exceptions([&worked] { worked = current_job->engine().on_host_progress(); });
    return worked ? 1 : 0;
}

unsigned long long qpchain_read_counter(qpchain_counter counter) {
    if (current_job == nullptr) return 0;
    const qpchain::Engine::Guard guard(current_job->engine());
    switch (counter) {
        case qpchain_calls: return current_job->tally().all_calls();
        case qpchain_bytes: return current_job->tally().bytes_sent;
        case qpchain_cache_hits: return current_job->tally().cache_hits;
        case qpchain_credit_stalls: break;
    }
    return guard.workspace().counters.credit_stalls;
}

bool qpchain_reports(void) {
    return current_job->settings().report;
}

void qpchain_count_fallback(qpchain_collective collective, qpchain_form form, const char* reason) {
    without_exceptions([=] {
        const qpchain::Engine::Guard guard(current_job->engine());
        current_job->tally().count_fallback(static_cast<qpchain::Collective>(collective),
                                            static_cast<qpchain::Form>(form), reason);
    });
}
