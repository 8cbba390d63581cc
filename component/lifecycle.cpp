// The calls that the C side makes for the job as a whole. No exception gets past them.
#include <mpi.h>
#include <unistd.h>

#include <algorithm>

#include "component/ompi_library.hpp"
#include "component/unknown_parameters.hpp"
#include "core/context.hpp"
#include "core/priority.hpp"

namespace qpchain {
namespace {

// Nothing static in the component may have a destructor. A program may use MPI from an exit handler
// or a static destructor, which can run after ours would have.

// The priority, and then those of Settings. Only their names, defaults and help may be used.
Parameters all_parameters() {
    Settings defaults;
    int priority = 0;
    Parameters parameters = declare_parameters(defaults);
    parameters.insert(parameters.begin(), priority_parameter(priority));
    for (Parameter& parameter : parameters) parameter.parse = nullptr;
    return parameters;
}

// Where Open MPI keeps the values of all_parameters().
constinit std::array<char*, 128> parameter_values{};
std::size_t parameter_count = 0;

std::string value_at(std::size_t index) {
    return parameter_values[index] != nullptr ? parameter_values[index] : "";
}

// Throws an Error that gives the parameter's name and its valid values.
int parse_priority() {
    int priority = 0;
    try {
        priority_parameter(priority).parse(value_at(0));
    } catch (const Error& error) {
        throw Error(
            cat(parameter_prefix, "priority cannot be \"", value_at(0), "\": ", error.what()));
    }
    return priority;
}

// Returns the lines that peers must share, or throws as apply_values does.
std::string read_settings(Settings& settings) {
    std::vector<std::string> values;
    for (std::size_t i = 1; i < parameter_count; ++i) values.push_back(value_at(i));
    return apply_values(settings, values);
}

// It is made before the job, in time for Open MPI's exchange among all processes.
struct PublishedBoard {
    explicit PublishedBoard(const std::string& directory) : file(directory) {}

    shm::BoardFile file;
    shm::BoardAddress address = file.address();
    std::string text = cat(address.process, ' ', address.descriptor, ' ', address.inode);
};
PublishedBoard* published_board = nullptr;

struct Job {
    Job(const qpchain_process& process, Settings settings, std::string agreed_settings)
        : library(process),
          context(library, process, std::move(settings), std::move(agreed_settings)) {}

    OmpiLibrary library;
    Context context;
    // What is wrong with a parameter, if anything.
    std::string bad_parameter;
};

// Not a smart pointer: a process that exits without MPI_Finalize must not tear the job down under
// its other threads.
Job* current_job = nullptr;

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

Context& the_context() {
    return current_job->context;
}

}  // namespace qpchain

using qpchain::current_job;
using qpchain::without_exceptions;

bool qpchain_register_parameters(void) {
    bool registered = false;
    without_exceptions([&registered] {
        qpchain::parameter_count = 0;
        for (qpchain::Parameter& parameter : qpchain::all_parameters()) {
            char*& value = qpchain::parameter_values.at(qpchain::parameter_count++);
            value = parameter.default_value.data();
            if (qpchain_ompi_register(parameter.name.c_str(), parameter.help.c_str(), &value) < 0)
                return;
        }
        registered = true;
    });
    return registered;
}

int qpchain_priority(void) {
    try {
        return qpchain::parse_priority();
    } catch (const std::exception&) {
        // Any that makes Open MPI offer a communicator, which is when the job is stopped.
        return 0;
    }
}

const char* qpchain_make_board_file(void) {
    try {
        qpchain::Settings settings;
        qpchain::read_settings(settings);
        if (qpchain::published_board == nullptr && settings.lists(qpchain::TransportKind::shm))
            qpchain::published_board = new qpchain::PublishedBoard(settings.shm.directory);
    } catch (const std::exception&) {
        // A bad parameter is reported when the job begins, and a bad directory by the transport.
    }
    return qpchain::published_board != nullptr ? qpchain::published_board->text.c_str() : nullptr;
}

void qpchain_close_board_file(void) {
    delete std::exchange(qpchain::published_board, nullptr);
}

int qpchain_job_begin(const qpchain_process* process) {
    return without_exceptions([process] {
        qpchain::Settings settings;
        std::string agreed;
        std::string refusal;
        try {
            qpchain::parse_priority();
            agreed = qpchain::read_settings(settings);
        } catch (const qpchain::Error& error) {
            refusal = error.what();
            settings = {};
        }
        if (process->rank == 0) qpchain::warn_of_unknown_parameters(qpchain::all_parameters());
        current_job = new qpchain::Job(*process, std::move(settings), std::move(agreed));
        current_job->bad_parameter =
            refusal.empty() ? current_job->context.output_fault() : refusal;
    });
}

void qpchain_stop_if_misconfigured(void) {
    if (!current_job->bad_parameter.empty())
        current_job->library.stop_job(current_job->bad_parameter);
}

void qpchain_job_write_profile(void) {
    without_exceptions([] { current_job->context.write_profile(); });
}

int qpchain_end_passed_call(int result) {
    qpchain::Profiler::end_passed_call();
    return result;
}

void qpchain_job_disconnect(void) {
    without_exceptions([] { current_job->library.oob_channel().disconnect(); });
}

void qpchain_job_shut_down(void) {
    without_exceptions([] {
        current_job->context.shut_down();
        current_job->library.oob_channel().close();
    });
}

void qpchain_job_end(void) {
    without_exceptions([] { current_job->context.print_report(); });
    delete std::exchange(current_job, nullptr);
}

// The preload library looks this up, so that it can leave all calls to the component.
extern "C" __attribute__((visibility("default"))) bool qpchain_component_is_running(void) {
    return current_job != nullptr;
}

int qpchain_progress(void) {
    bool worked = false;
    without_exceptions([&worked] { worked = current_job->context.engine().on_runtime_progress(); });
    return worked ? 1 : 0;
}

unsigned long long qpchain_read_counter(qpchain_counter counter) {
    if (current_job == nullptr) return 0;
    const qpchain::Engine::Guard guard(current_job->context.engine());
    switch (counter) {
        case qpchain_calls: return current_job->context.statistics().all_calls();
        case qpchain_bytes: return current_job->context.statistics().bytes_sent;
        case qpchain_cache_hits: return current_job->context.statistics().cache_hits;
        case qpchain_credit_stalls: break;
    }
    return guard.counters().credit_stalls;
}

bool qpchain_reports(void) {
    return current_job->context.settings().report;
}

bool qpchain_passes_calls_down(void) {
    const auto names_library = [](const qpchain::Rule& rule) {
        return rule.algorithm != nullptr && rule.algorithm->build == nullptr;
    };
    const auto& all = current_job->context.settings().algorithms.by_collective;
    return std::any_of(all.begin(), all.end(), [&](const std::vector<qpchain::Rule>& rules) {
        return std::any_of(rules.begin(), rules.end(), names_library);
    });
}

void qpchain_count_fallback(qpchain_collective collective, qpchain_form form, const char* reason) {
    without_exceptions([=] {
        const qpchain::Engine::Guard guard(current_job->context.engine());
        current_job->context.statistics().count_fallback(
            static_cast<qpchain::Collective>(collective), static_cast<qpchain::Form>(form), reason);
    });
}
