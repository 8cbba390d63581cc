// The names under which libibverbs documents its errors, so that people can search for them.
#pragma once

#include <infiniband/verbs.h>

#include <string>

namespace qpchain::verbs {

// With a hint at the usual cause.
std::string name_of(const ibv_wc& failed);
std::string name_of(ibv_event_type event);

}  // namespace qpchain::verbs
