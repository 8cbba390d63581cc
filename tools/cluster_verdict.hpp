// Tells from timings between neighbouring nodes which node is at fault.
#pragma once

#include "tools/command_line.hpp"

namespace qpchain::tools {

struct NodePair {
    std::size_t first = 0;
    std::size_t second = 0;
    // Why it has no times, if so.
    std::string failure{};
    double short_seconds = 0;
    double long_seconds = 0;
};

// Each node with the next, around a ring, in rounds in which no node is in two pairs.
std::vector<std::vector<NodePair>> ring_rounds(std::size_t nodes);

// The times of a good pair. Up to half of the pairs have the one bad node, so they are the lower
// quartile's. 0 if all pairs have failed.
NodePair typical_of(const std::vector<NodePair>& pairs);
// What is wrong with a pair; empty if nothing is.
std::string fault_of(const NodePair& pair, const NodePair& typical);

struct NodeFault {
    // Those to leave out of further tests.
    std::vector<std::size_t> nodes;
    std::string text;
};

// A node is at fault if both its pairs are, and its neighbours' other pairs do not explain that.
// Any other bad pair is named as a pair.
std::vector<NodeFault> faults_among(const Words& names, const std::vector<NodePair>& pairs);

}  // namespace qpchain::tools
