// What differs between vendors, and every call into libefa and libmlx5. Either may be left out of a
// build, and then its functions here say so.
#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "transport/verbs/handles.hpp"

namespace qpchain::verbs {

inline bool is_mellanox(const ibv_device_attr& device) {
    return device.vendor_id == 0x02c9;
}

// Offering ibv_wr_* does not show that it works: Broadcom's provider spoils every request of a
// batch but the last.
inline bool trusts_extended_posting(const ibv_device_attr& device) {
    constexpr std::uint32_t soft_roce = 0xffffff;
    return is_mellanox(device) || device.vendor_id == soft_roce;
}

struct SrdLimits {
    std::uint32_t send_depth = 0;
    std::uint32_t receive_depth = 0;
    std::uint32_t inline_bytes = 0;
    std::uint32_t rdma_bytes = 0;  // in one read or write
    bool reads = false;
    bool writes = false;
    bool rnr_retry = false;
};

bool offers_srd(ibv_context* context);
// Throws an Error that says what is missing.
SrdLimits require_srd(ibv_context* context);
// As ibv_create_qp_ex.
ibv_qp* create_srd_qp(ibv_context* context, ibv_qp_init_attr_ex& attributes);

class CompletionQueue;
class WaitingPoster;

// An mlx5 doorbell register has two halves, which are written in turn, and several queue pairs of a
// device context may share it. This holds the offset of the next half of each register.
using DoorbellHalves = std::unordered_map<const void*, std::uint32_t>;

// Throws an Error that says what is missing.
void require_mlx5(ibv_context* context);
// By the firmware's word.
bool offers_wait_on_data(ibv_context* context);
// Takes over polling and arming of a new queue, which may then serve mlx5 posters only.
std::unique_ptr<CompletionQueue> own_mlx5_completions(Handle<ibv_cq> queue, std::uint32_t entries);
// Takes over the send ring of a new queue pair, whose sends complete in `completions`.
std::unique_ptr<WaitingPoster> own_mlx5_sends(ibv_qp* pair, const ibv_qp_cap& capacity,
                                              CompletionQueue& completions, DoorbellHalves& halves);

}  // namespace qpchain::verbs
