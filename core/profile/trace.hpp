// One rank's timeline, for `coll_qpchain_trace`. The engine's guard protects it.
#pragma once

#include <map>

#include "core/profile/call_kind.hpp"
#include "engine/host/executor_state.hpp"

namespace qpchain {

class Trace final : public TaskTracer {
public:
    // It keeps the first `capacity` events. Memory is touched only as they come.
    explicit Trace(std::size_t capacity) : capacity_(capacity) { events_.reserve(capacity); }

    void add_call(const CallKind& kind, std::uint64_t communicator, std::uint64_t bytes,
                  Ticks began, Ticks ended) noexcept;
    void on_task(const Task& task, PeerId peer, Ticks began, Ticks ended) noexcept override;
    // For a communicator of which a call has been kept.
    void name_communicator(std::uint64_t key, std::string name) { names_[key] = std::move(name); }

    bool is_full() const { return events_.size() == capacity_; }
    std::uint64_t dropped() const { return dropped_; }

    // Events in the Trace Event format, separated by commas. `origin` is time 0.
    std::string format(PeerId self, const std::string& host, Ticks origin, double seconds_per_tick);
    // What goes before and after all ranks' events.
    static std::string_view file_head();
    static std::string file_tail(std::uint64_t dropped);

private:
    struct Event {
        Ticks began = 0;
        Ticks ended = 0;
        std::uint64_t bytes = 0;
        // A call's communicator, or a task's peer.
        std::uint64_t subject = 0;
        std::optional<TaskKind> task;
        CallKind call;
    };

    void add(const Event& event) noexcept;

    std::size_t capacity_;
    std::vector<Event> events_;
    std::uint64_t dropped_ = 0;
    std::map<std::uint64_t, std::string> names_;
};

}  // namespace qpchain
