#include "engine/nic/nic_executor.hpp"

namespace qpchain {

NicExecutor::NicExecutor(HostExecutor& host) : state_{host} {
    host.state().network.oob().subscribe(Topic::offload, this);
}

void NicExecutor::adopt(const std::shared_ptr<Stream>& stream) {
    if (state_.ready.capacity() <= streams_.size()) {
        pass_.reserve(2 * streams_.size() + 1);
        state_.ready.reserve(2 * streams_.size() + 1);
    }
    streams_.try_emplace(stream->key, state_, stream);
}

void NicExecutor::propose(const Stream& stream, Agreement::Proposal proposal) {
    stream_of(stream).propose(std::move(proposal));
}

void NicExecutor::refuse(const Stream& stream, Collective collective, Outcome outcome,
                         std::string_view cause) {
    try {
        // Now, though the call may have to wait for its turn: the error may end the job.
        FailureReporter& reporter = state_.host.state().reporter;
        reporter.print(stream, collective, outcome,
                       cat(reporter.describe_self(stream), ' ', cause));
        stream_of(stream).refuse(collective, outcome, std::string(cause));
    } catch (const std::bad_alloc&) {
        abort_all();
    }
    advance(Caller::application);
}

void NicExecutor::start(Plan& plan, const Operands& operands, Completion& completion) {
    auto& nic_plan = static_cast<NicPlan&>(plan);
    state_.ended.reserve(state_.ended.size() + outstanding() + 1);
    stream_of(*nic_plan.on_host->stream).start(nic_plan, operands, completion);
    advance(Caller::application);
}

bool NicExecutor::advance(Caller caller) {
    bool worked = false;
    std::swap(pass_, state_.ready);
    for (NicStream* stream : pass_) {
        try {
            if (stream->advance(caller)) worked = true;
        } catch (const std::bad_alloc&) {
            abort_all();
        }
        if (stream->is_gone()) streams_.erase(stream->key());
    }
    pass_.clear();
    try {
        if (state_.posted_calls > 0) check_for_stalls();
    } catch (const std::bad_alloc&) {
        abort_all();
    }
    return worked;
}

void NicExecutor::check_for_stalls() {
    const std::optional<std::int64_t> now_ms = stall_timer_.due(state_.host.state().options);
    if (!now_ms) return;
    for (auto& entry : streams_) {
        if (entry.second.has_posted_calls()) entry.second.check_for_stall(*now_ms);
    }
}

void NicExecutor::abort_all() noexcept {
    for (auto& entry : streams_) entry.second.abort();
    state_.host.abort_all();
}

bool NicExecutor::run_callback(EngineLock& lock) {
    if (state_.ended.empty()) return false;
    const auto [completion, outcome] = state_.ended.front();
    state_.ended.pop();
    const bool has_more = has_callbacks();
    lock.unlock();
    completion->complete(outcome);
    return has_more;
}

// A notice begins with its stream's key. One for a stream that has gone is dropped.
void NicExecutor::on_oob_message(OobMessage& message, Bytes body) {
    Bytes rest = body;
    const auto found = streams_.find(take<std::uint64_t>(rest).value_or(0));
    if (found != streams_.end())
        found->second.on_notice(state_.host.state().network.endpoint_to(message.peer), body);
}

}  // namespace qpchain
