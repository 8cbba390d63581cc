#include "chain/nic/lowering.hpp"

#include <algorithm>

#include "chain/builder/chain_builder.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

class Lowering {
public:
    Lowering(const Chain& chain, Rank self, std::optional<Rank> slot_ranks)
        : chain_(chain),
          builder_(self),
          slot_ranks_(slot_ranks),
          slots_(builder_.scratch(2 * static_cast<std::uint64_t>(slot_ranks.value_or(0)) *
                                  Slots::stride)),
          own_scratch_(builder_.scratch(chain.scratch_bytes)) {}

    Chain finish() && {
        for (const Task& task : chain_.tasks) add(task);
        Chain lowered = std::move(builder_).finish();
        if (slot_ranks_ && lowered.scratch_bytes > Slots::scratch_bytes(*slot_ranks_))
            throw Error("its scratch does not fit the slots");
        return lowered;
    }

private:
    Region region_of(Place place, std::uint64_t bytes) const {
        return place.buffer == Buffer::scratch ? own_scratch_.part(place.offset, bytes)
                                               : Region{place.buffer, place.offset, bytes};
    }

    void add(const Task& task) {
        if (handles_bundles(task)) throw Error("a CPU must relay its bundles");
        const Region source = region_of(task.source, task.bytes);
        const Region target = region_of(task.target, task.bytes);
        if (task.kind == TaskKind::copy) return builder_.copy(target, source);
        if (task.kind == TaskKind::reduce)
            return builder_.reduce(target, source, region_of(task.operand, task.bytes));
        if (task.bytes == 0) throw Error("it mixes signals with data");
        if (slot_ranks_ && (task.step > 0 || task.bytes > Slots::most_bytes))
            throw Error("its messages do not fit the slots");
        const Rank peer = chain_.peers[task.peer].rank;
        if (task.kind == TaskKind::send) return builder_.send(peer, outgoing(task, source));

        Region landing = target;
        if (slot_ranks_) {
            landing = slots_.part(Slots::incoming(peer), task.bytes);
        } else if (task.combine != Combine::store) {
            landing = builder_.scratch(task.bytes);
        }
        builder_.wait(peer, landing);
        if (task.combine == Combine::store) return builder_.copy(target, landing);
        if (task.combine == Combine::incoming_left) return builder_.reduce(target, landing, source);
        builder_.reduce(target, source, landing);
    }

    bool is_overwritten_by_wait(const Task& send, Region source) const {
        return std::ranges::any_of(chain_.successors_of(send), [&](const Dependency& successor) {
            const Task& later = chain_.tasks[successor.task];
            return later.kind == TaskKind::wait && later.combine == Combine::store &&
                   region_of(later.target, later.bytes).overlaps(source);
        });
    }

    Region outgoing(const Task& send, Region source) {
        if (!slot_ranks_ && !is_overwritten_by_wait(send, source)) return source;
        if (send.share != 0 && send.share == latest_share_) return latest_copy_;
        latest_share_ = send.share;
        latest_copy_ = slot_ranks_
                           ? slots_.part(Slots::incoming(*slot_ranks_ + copies_++), send.bytes)
                           : builder_.scratch(send.bytes);
        builder_.copy(latest_copy_, source);
        return latest_copy_;
    }

    const Chain& chain_;
    ChainBuilder builder_;
    std::optional<Rank> slot_ranks_;
    Region slots_;
    Region own_scratch_;
    Rank copies_ = 0;
    std::uint32_t latest_share_ = 0;
    Region latest_copy_;
};

}  // namespace

Chain lower(const Chain& chain, Rank self, std::optional<Rank> slot_ranks) {
    return Lowering(chain, self, slot_ranks).finish();
}

}  // namespace qpchain
