// How a port is used: its GID, partition key, service level, traffic class and posting API.
//
// qpchain's own parameter comes first, then the site's setting for UCX, then UCX's default.
#pragma once

#include "transport/verbs/ports.hpp"
#include "transport/verbs/ucx_config.hpp"

namespace qpchain::verbs {

// Fills those in for an active port, each with its reason. Throws an Error if the port cannot
// satisfy a parameter. Where it cannot satisfy UCX's setting, it gets the default and a conflict.
void choose_settings(Port& port, const VerbsOptions& options, const UcxConfig& ucx);

}  // namespace qpchain::verbs
