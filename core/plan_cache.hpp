// The plans that one stream has used lately.
#pragma once

#include <algorithm>
#include <list>

#include "collectives/algorithms.hpp"
#include "core/binding.hpp"
#include "core/profile/team_profile.hpp"
#include "core/report.hpp"

namespace qpchain {

// A plan, and what running it adds to the statistics.
struct Prepared {
    std::shared_ptr<Plan> plan;  // null if the call is empty, or is passed down
    std::uint64_t* calls = nullptr;
    std::uint64_t bytes_sent = 0;
    Clearance clearance{};
    const Algorithm* algorithm = nullptr;
    // Only with a profile or a trace. The NIC executor changes it once it knows who runs a call.
    std::shared_ptr<CallSite> site{};

    // What the call comes to if it has no plan.
    Outcome outcome_without_plan() const {
        return algorithm != nullptr && algorithm->build == nullptr ? Outcome::passed_down
                                                                   : Outcome::success;
    }

    void count_call(Statistics& statistics) const {
        ++*calls;
        statistics.bytes_sent += bytes_sent;
    }
};

// The arguments of a plain call, less its addresses. Predefined objects never move, so equal
// arguments mean an equal shape, and a repeated call need not work that out again.
struct PlainKey {
    PlainKey() = default;
    explicit PlainKey(const qpchain_arguments& arguments)
        : op(arguments.op),
          send_type(arguments.send.type),
          receive_type(arguments.receive.type),
          send_count(arguments.send.count),
          receive_count(arguments.receive.count),
          root(arguments.root),
          variant(arguments.collective * 4 + (is_in_place(arguments.send.address) ? 2 : 0) +
                  (is_in_place(arguments.receive.address) ? 1 : 0)) {}

    bool operator==(const PlainKey&) const = default;

    qpchain_handle op = 0;
    qpchain_handle send_type = 0;
    qpchain_handle receive_type = 0;
    std::ptrdiff_t send_count = 0;
    std::ptrdiff_t receive_count = 0;
    int root = 0;
    int variant = -1;  // the collective, and which buffer is in place; negative in no call's key
};

// The arrays of one buffer of a plain call, which can change under the same addresses. Where a
// count is 0, the other arrays' entries are ignored, and may be uninitialised.
class ArraysCopy {
public:
    ArraysCopy() = default;
    ArraysCopy(const qpchain_blocks* arrays, std::size_t length) {
        if (arrays == nullptr || length == 0) return;
        length_ = length;
        widths_ = widths_of(*arrays);
        for (std::size_t i = 0; i < length; ++i) {
            if (qpchain_count_at(arrays, i) == 0) continue;
            if (filled_.empty() || filled_.back().second != i) filled_.emplace_back(i, i);
            ++filled_.back().second;
        }
        every_part(*arrays, [this](Bytes part) {
            append(bytes_, part);
            return true;
        });
    }

    // Only for a call with an equal PlainKey, which has the same arrays, but perhaps wider.
    bool equals(const qpchain_blocks* arrays) const {
        if (length_ == 0) return true;
        const std::byte* copy = bytes_.data();
        return widths_ == widths_of(*arrays) && every_part(*arrays, [&copy](Bytes part) {
                   return std::memcmp(std::exchange(copy, copy + part.size()), part.data(),
                                      part.size()) == 0;
               });
    }

private:
    static std::pair<bool, bool> widths_of(const qpchain_blocks& arrays) {
        return {arrays.wide_counts != nullptr, arrays.wide_displacements != nullptr};
    }

    template <class Test>
    bool every_part(const qpchain_blocks& arrays, const Test& test) const {
        if (!test(arrays.counts != nullptr ? std::as_bytes(std::span(arrays.counts, length_))
                                           : std::as_bytes(std::span(arrays.wide_counts, length_))))
            return false;
        return std::all_of(filled_.begin(), filled_.end(), [&](const auto& range) {
            const auto passes = [&](const auto* array) {
                return array == nullptr ||
                       test(std::as_bytes(std::span(array + range.first, array + range.second)));
            };
            return passes(arrays.displacements) && passes(arrays.wide_displacements) &&
                   passes(arrays.types);
        });
    }

    std::size_t length_ = 0;
    std::pair<bool, bool> widths_;
    // The ranges of indexes whose counts are not 0.
    std::vector<std::pair<std::size_t, std::size_t>> filled_;
    Blob bytes_;
};

class PlanCache {
public:
    struct Entry {
        // Lets a repeat of this plain call find the entry by its arguments.
        void remember(const qpchain_arguments& arguments, Clearance clearance) {
            key = {};
            prepared.clearance = clearance;
            send_arrays = {arguments.send.blocks, shape.call.send_blocks.size()};
            receive_arrays = {arguments.receive.blocks, shape.call.receive_blocks.size()};
            key = PlainKey(arguments);
        }

        PlainKey key;
        Prepared prepared;
        ArraysCopy send_arrays;
        ArraysCopy receive_arrays;
        Shape shape;
        bool has_been_found = false;
    };

    [[gnu::always_inline]] const Prepared* find(const qpchain_arguments& arguments) {
        const Prepared* found = latest_key_ == PlainKey(arguments) ? &latest_ : search(arguments);
        return found != nullptr && found->clearance.holds_for(arguments) ? found : nullptr;
    }
    Entry* find(const Shape& shape) {
        return find_if([&shape](const Entry& entry) { return entry.shape == shape; });
    }

    // An idle plan that has served one call only, whose counts are all that differs. Counts that
    // have changed once will probably change again.
    Entry* find_to_refit(const Shape& shape, const Algorithm& algorithm) {
        const auto latest = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
            return entry.prepared.algorithm == &algorithm && !entry.has_been_found &&
                   entry.prepared.plan.use_count() == 1 &&
                   differ_only_in_counts(entry.shape.call, shape.call);
        });
        if (latest == entries_.end()) return nullptr;
        entries_.splice(entries_.begin(), entries_, latest);
        tasks_ -= tasks_of(*latest);
        latest->key = {};
        return &*latest;
    }
    // One of these must follow.
    void keep_refitted() { tasks_ += tasks_of(entries_.front()); }
    void drop_refitted() { entries_.pop_front(); }

    Entry& add(const Shape& shape, Prepared prepared) {
        entries_.push_front({{}, std::move(prepared), {}, {}, shape});
        tasks_ += tasks_of(entries_.front());
        while (entries_.size() > most_entries || (tasks_ > most_tasks && entries_.size() > 1)) {
            tasks_ -= tasks_of(entries_.back());
            entries_.pop_back();
        }
        return entries_.front();
    }

    void forget_keys() {
        latest_key_ = {};
        for (Entry& entry : entries_) entry.key = {};
    }

private:
    static constexpr std::size_t most_entries = 32;
    static constexpr std::size_t most_tasks = 65536;

    static std::size_t tasks_of(const Entry& entry) {
        return entry.prepared.plan ? entry.prepared.plan->chain.tasks.size() : 0;
    }

    [[gnu::noinline]] const Prepared* search(const qpchain_arguments& arguments) {
        const Entry* found = find_if([&arguments, key = PlainKey(arguments)](const Entry& entry) {
            return entry.key == key && entry.send_arrays.equals(arguments.send.blocks) &&
                   entry.receive_arrays.equals(arguments.receive.blocks);
        });
        if (found == nullptr) return nullptr;
        // Only for a repeat, so that calls which take turns do not pay for the copy.
        if (std::exchange(last_found_, found) == found && arguments.send.blocks == nullptr &&
            arguments.receive.blocks == nullptr) {
            latest_key_ = found->key;
            latest_ = found->prepared;
        }
        return &found->prepared;
    }

    template <class Matches>
    Entry* find_if(const Matches& matches) {
        for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
            if (!matches(*entry)) continue;
            if (entry != entries_.begin()) entries_.splice(entries_.begin(), entries_, entry);
            entry->has_been_found = true;
            return &*entry;
        }
        return nullptr;
    }

    // A copy of one entry, two loads nearer than the list.
    PlainKey latest_key_;
    Prepared latest_;
    const Entry* last_found_ = nullptr;  // only compared
    // The most recently used first.
    std::list<Entry> entries_;
    std::size_t tasks_ = 0;
};

}  // namespace qpchain
