#include "core/profile/trace.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace qpchain {
namespace {

// A viewer can show only events that nest on one line, so those that overlap get lines of their
// own.
class Lanes {
public:
    Lanes(std::string_view name, std::size_t first_id) : name_(name), first_id_(first_id) {}

    // Events come in the order of their beginnings.
    std::size_t id_for(Ticks began, Ticks ended) {
        auto lane =
            std::ranges::find_if(busy_until_, [began](Ticks until) { return until <= began; });
        if (lane == busy_until_.end()) lane = busy_until_.insert(lane, 0);
        *lane = ended;
        return first_id_ + static_cast<std::size_t>(lane - busy_until_.begin());
    }
    template <class Visit>
    void for_each(const Visit& visit) const {
        for (std::size_t lane = 0; lane < busy_until_.size(); ++lane)
            visit(first_id_ + lane, name_);
    }

private:
    std::string_view name_;
    std::size_t first_id_;
    std::vector<Ticks> busy_until_;
};

constexpr std::array<const char*, 8> task_names{"signal", "send",   "wait",  "copy",
                                                "reduce", "bundle", "merge", "unbundle"};

}  // namespace

void Trace::add(const Event& event) noexcept {
    is_full() ? static_cast<void>(++dropped_) : events_.push_back(event);
}

void Trace::add_call(const CallKind& kind, std::uint64_t communicator, std::uint64_t bytes,
                     Ticks began, Ticks ended) noexcept {
    add({began, ended, bytes, communicator, std::nullopt, kind});
}

void Trace::on_task(const Task& task, PeerId peer, Ticks began, Ticks ended) noexcept {
    add({began, ended, task.bytes, peer, task.kind, {}});
}

std::string Trace::format(PeerId self, const std::string& host, Ticks origin,
                          double seconds_per_tick) {
    using Json = nlohmann::json;
    std::string text;
    const auto write = [&](Json event) {
        event["pid"] = self;
        if (!text.empty()) text += ",\n";
        text += event.dump(-1, ' ', false, Json::error_handler_t::replace);
    };
    // Whole nanoseconds, so that rounding makes no two events overlap.
    const auto nanoseconds = [&](Ticks time) {
        return std::round(static_cast<double>(time - origin) * seconds_per_tick * 1e9);
    };
    write({{"ph", "M"},
           {"name", "process_name"},
           {"args", {{"name", cat("rank ", self, " on ", host)}}}});
    write({{"ph", "M"}, {"name", "process_sort_index"}, {"args", {{"sort_index", self}}}});

    std::ranges::stable_sort(events_, {}, &Event::began);
    Lanes calls("calls", 1);
    Lanes tasks("tasks", 1'000'000);
    Ticks last = origin;
    for (const Event& event : events_) {
        Json details{{"bytes", event.bytes}};
        if (!event.task) {
            details["communicator"] = names_[event.subject];
            details["algorithm"] = event.call.algorithm;
            details["executor"] = event.call.is_on_nic ? "nic" : "host";
        } else if (*event.task <= TaskKind::wait) {
            details["world_rank"] = event.subject;
        }
        write({{"ph", "X"},
               {"name", event.task ? task_names[static_cast<std::size_t>(*event.task)]
                                   : name_of(event.call.collective, event.call.form)},
               {"cat", event.task ? "task" : "call"},
               {"tid", (event.task ? tasks : calls).id_for(event.began, event.ended)},
               {"ts", nanoseconds(event.began) / 1e3},
               {"dur", (nanoseconds(event.ended) - nanoseconds(event.began)) / 1e3},
               {"args", std::move(details)}});
        last = std::max(last, event.ended);
    }
    const auto name_lane = [&](std::size_t id, std::string_view name) {
        write({{"ph", "M"}, {"name", "thread_name"}, {"tid", id}, {"args", {{"name", name}}}});
    };
    calls.for_each(name_lane);
    tasks.for_each(name_lane);
    if (dropped_ > 0) {
        write({{"ph", "i"},
               {"s", "p"},
               {"tid", 1},
               {"ts", nanoseconds(last) / 1e3},
               {"name", cat(dropped_, " later events dropped")}});
    }
    return text;
}

std::string_view Trace::file_head() {
    return "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
}

std::string Trace::file_tail(std::uint64_t dropped) {
    const nlohmann::json about{
        {"format", "qpchain trace"}, {"version", 1}, {"dropped_events", dropped}};
    return cat("\n],\"otherData\":", about.dump(), "}\n");
}

}  // namespace qpchain
