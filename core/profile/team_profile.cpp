#include "core/profile/team_profile.hpp"

#include <bit>

#include "collectives/algorithms.hpp"

namespace qpchain {
namespace {

// As algorithm rules count it, and where ranks may differ, this rank's mean block.
std::uint64_t size_of_call(const Call& call) {
    if (ranks_agree_on_bytes(call.collective)) return message_bytes(call);
    const std::vector<Block>& blocks =
        call.send_blocks.empty() ? call.receive_blocks : call.send_blocks;
    if (call.bytes != 0 || blocks.empty()) return call.bytes;
    std::uint64_t total = 0;
    for (const Block& block : blocks) total += block.bytes;
    return total / blocks.size();
}

CallSample::Kind sample_kind_of(Collective collective, std::uint64_t size_class) {
    switch (collective) {
        case Collective::barrier:
        case Collective::allreduce:
            return size_class <= 4 * KiB ? CallSample::Kind::anchor
                                         : CallSample::Kind::synchronising;
        case Collective::allgather:
        case Collective::alltoall:
        case Collective::reduce_scatter_block: return CallSample::Kind::synchronising;
        default: return CallSample::Kind::loose;
    }
}

}  // namespace

CallSite TeamProfile::site_for(const Call& call, Form form, std::string_view algorithm,
                               bool is_on_nic) {
    const std::uint64_t bytes = size_of_call(call);
    const CallKind kind{call.collective, form, is_on_nic, bytes == 0 ? 0 : std::bit_ceil(bytes),
                        algorithm};
    const CallTotals empty{kind, sample_kind_of(kind.collective, kind.size_class)};
    return {&totals.try_emplace(kind, empty).first->second, bytes};
}

}  // namespace qpchain
