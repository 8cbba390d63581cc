// What all the calls of the host executor share.
#pragma once

#include <optional>
#include <set>

#include "engine/host/failure_reporter.hpp"
#include "engine/host/flow_control.hpp"
#include "engine/host/node_board.hpp"

namespace qpchain {

class UserReduction;

// Hears of each task of a traced plan, once its call has ended. `peer` means nothing for a local
// task.
class TaskTracer {
public:
    virtual ~TaskTracer() = default;
    virtual void on_task(const Task& task, PeerId peer, Ticks began, Ticks ended) noexcept = 0;
};

struct EngineCounters {
    // Sends that found no credit, no run-ahead or no room, and had to wait.
    std::uint64_t credit_stalls = 0;
    // Payload that runs copied into, out of or aside from transport buffers.
    std::uint64_t copied_bytes = 0;
    // Calls that the inline path did not finish.
    std::uint64_t runs = 0;
    // What the NIC executor has sent, and to whom it has had queues.
    Traffic gated;
    std::set<PeerId> gated_peers;
};

struct ExecutorState {
    ExecutorState(const EngineOptions& engine_options, NetworkSetup setup, Runtime& library,
                  EndpointListener& listener)
        : options(engine_options),
          runtime(library),
          network(std::move(setup), library, listener),
          flow_control(options, network.job_size(), streams),
          reporter(library, network) {}

    // A send has to wait. Tries of one call in a row count once.
    void count_stall(std::uint64_t serial) {
        if (std::exchange(last_stalled_call, serial) != serial) ++counters.credit_stalls;
    }

    const EngineOptions options;
    Runtime& runtime;
    Recycler memory;
    Network network;
    std::optional<NodeBoard> board;
    StreamTable streams{memory};
    FlowControl flow_control;
    FailureReporter reporter;
    Scheduler scheduler;
    EngineCounters counters;
    TaskTracer* tracer = nullptr;
    // Who is in the executor now. Tasks that need an application thread wait for one here.
    Caller caller = Caller::application;
    WaitQueue awaiting_application;
    // Running calls that have a peer which is not yet connected, and may use its early endpoint.
    std::size_t early_runs = 0;
    // Differs for every call, so that its shared sends are told from all others.
    std::uint64_t call_serial = 0;
    std::uint64_t last_stalled_call = 0;

    // A write's completion carries only a token. This holds the message that it stands for.
    std::pmr::map<std::uint32_t, Envelope> expected_writes{&memory};
    std::uint32_t last_write_token = 0;

    // The deferred callbacks. There is room in `ended` for every run.
    std::vector<UserReduction*> user_reductions;
    Fifo<Run*> ended;
    // An allocation has failed inside a pass, after which the executor aborts everything.
    bool is_out_of_memory = false;
};

}  // namespace qpchain
