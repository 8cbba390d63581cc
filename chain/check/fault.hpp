#pragma once

#include <string_view>

#include "chain/chain.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::check {

inline Error fault(Rank rank, TaskId task, std::string_view what) {
    return Error(cat("rank ", rank, " task ", task, ": ", what));
}

}  // namespace qpchain::check
