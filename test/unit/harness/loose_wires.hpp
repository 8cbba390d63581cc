// A transport in memory that takes every liberty the interface allows, and none from its user.
//
// Each queue pair has its own pace, so one overtakes another. Posts wait for the doorbell, are
// refused now and then, and retire late. A write reads its source only when it lands.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "test/unit/harness/dice.hpp"
#include "transport/transport.hpp"

namespace qpchain::unit {

struct WireOptions {
    std::uint32_t eager_bytes = 2 * KiB;
    std::uint32_t bulk_bytes = 0;  // the longest send on a bulk queue pair
    bool remote_write = false;
    bool registers_freely = false;
    bool attach = false;
    bool sends_retire_at_once = false;
    // One in this many fails; 0 for none.
    std::uint32_t post_odds = 0;
    std::uint32_t registration_odds = 0;
    std::uint32_t attach_odds = 0;
};

WireOptions random_wire_options(Dice& dice);

// A message on its way.
struct Parcel {
    PeerId from = 0;
    std::string_view label;
    Blob bytes{};
    std::uint32_t immediate = 0;
};

class LooseWires {
public:
    LooseWires(const WireOptions& options, std::uint64_t seed) : options_(options), dice_(seed) {}

    std::unique_ptr<Transport> open(PeerId self);
    // Moves a few posts, as any poll also does.
    void step();

    // The n-th step of set-up from now, or registration, fails.
    void fail_set_up(std::uint32_t nth) { set_ups_left_ = nth; }
    bool failure_pending() const { return set_ups_left_ > 0; }
    // False if there is no such queue pair.
    bool break_pair(PeerId owner, PeerId peer, std::string_view label);
    // How the layers above have broken the interface's rules.
    const std::vector<std::string>& violations() const { return violations_; }

    std::function<void(Parcel&)> tamper;

private:
    class Pair;
    class Port;
    class Window;

    void move_some();
    bool set_up_fails() { return set_ups_left_ > 0 && --set_ups_left_ == 0; }

    WireOptions options_;
    std::recursive_mutex mutex_;
    Dice dice_;
    std::uint64_t last_number_ = 0;
    std::map<std::uint64_t, Pair*> pairs_;
    std::map<std::uint64_t, const Window*> windows_;
    std::vector<Pair*> moving_;
    std::uint32_t set_ups_left_ = 0;
    std::vector<std::string> violations_;
};

}  // namespace qpchain::unit
