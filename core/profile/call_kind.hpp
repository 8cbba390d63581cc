#pragma once

#include <compare>

#include "chain/collective.hpp"

namespace qpchain {

// What the profile and the trace tell calls apart by, within a communicator.
struct CallKind {
    Collective collective = Collective::barrier;
    Form form = Form::blocking;
    bool is_on_nic = false;
    std::uint64_t size_class = 0;
    std::string_view algorithm;  // static text

    auto operator<=>(const CallKind&) const = default;  // NOLINT(modernize-use-nullptr)
};

}  // namespace qpchain
