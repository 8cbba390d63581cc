// Pieces travel around a ring, each member passing on the one that it has just received. Every
// link carries the least possible, (size - 1) / size of the vector, but in size - 1 steps.
#pragma once

#include "chain/builder/chain_builder.hpp"
#include "collectives/patterns/group.hpp"

namespace qpchain::patterns {

class Ring {
public:
    // One step is forwarded while the next arrives; more would only hold more bounce buffers.
    static constexpr std::size_t active_steps = 2;

    Ring(ChainBuilder& chain, const Group& group)
        : chain_(chain),
          size_(group.size),
          me_(group.me),
          next_(group.ahead(1)),
          previous_(group.behind(1)) {}

    void pass_on(Region source) { chain_.send(next_, source, sends_); }
    void take(const Incoming& incoming) { chain_.wait(previous_, incoming, waits_); }

    // Piece i sets out from member i + 1 and collects everyone's input(i) on its way to member i,
    // so the operation must be commutative. partial(i) says where this member puts its sum.
    template <class Input, class Partial>
    void reduce_scatter(Input input, Partial partial) {
        Region outgoing = input(piece_behind(1));
        for (Rank step = 1; step < size_; ++step) {
            const Rank piece = piece_behind(step + 1);
            pass_on(outgoing);
            outgoing = partial(piece);
            take({outgoing, input(piece), me_ != 0});
        }
        if (size_ == 1) chain_.copy(partial(0), outgoing);
    }

    // Member i brings piece i, in `own`, and everyone ends with it in place(i).
    template <class PlaceOf>
    void allgather(Region own, PlaceOf place) {
        if (size_ > 1) pass_on(own);
        chain_.copy(place(me_), own);
        for (Rank step = 1; step < size_; ++step) {
            take(place(piece_behind(step)));
            if (step + 1 < size_) pass_on(place(piece_behind(step)));
        }
    }

private:
    Rank piece_behind(Rank steps) const { return steps <= me_ ? me_ - steps : me_ - steps + size_; }

    ChainBuilder& chain_;
    Rank size_;
    Rank me_;
    Rank next_;
    Rank previous_;
    Throttle sends_{active_steps};
    Throttle waits_{active_steps};
};

}  // namespace qpchain::patterns
