#include "transport/verbs/vendors.hpp"

#include <array>

#include "qpchain_config.h"
#include "support/error.hpp"
#include "transport/verbs/completions.hpp"
#include "transport/verbs/poster.hpp"

#ifdef QPCHAIN_HAVE_EFA
#include <infiniband/efadv.h>
#endif
#ifdef QPCHAIN_HAVE_MLX5
#include "transport/verbs/mlx5_direct.hpp"
#endif

namespace qpchain::verbs {

#ifdef QPCHAIN_HAVE_EFA

bool offers_srd(ibv_context* context) {
    efadv_device_attr device{};
    return efadv_query_device(context, &device, sizeof device) == 0;
}

SrdLimits require_srd(ibv_context* context) {
    // EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE. Headers before rdma-core 46 lack the name, but the
    // library that is loaded may be newer.
    constexpr std::uint32_t rdma_write = 1U << 3;
    efadv_device_attr device{};
    if (efadv_query_device(context, &device, sizeof device) != 0) throw Error("it lacks EFA SRD");
    const bool rdma = device.max_rdma_size > 0;
    return {.send_depth = device.max_sq_wr,
            .receive_depth = device.max_rq_wr,
            .inline_bytes = device.inline_buf_size,
            .rdma_bytes = device.max_rdma_size,
            .reads = rdma && (device.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ) != 0,
            .writes = rdma && (device.device_caps & rdma_write) != 0,
            .rnr_retry = (device.device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY) != 0};
}

ibv_qp* create_srd_qp(ibv_context* context, ibv_qp_init_attr_ex& attributes) {
    efadv_qp_init_attr srd{};
    srd.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD;
    return efadv_create_qp_ex(context, &attributes, &srd, sizeof srd);
}

#else

bool offers_srd(ibv_context* /*context*/) {
    return false;
}

SrdLimits require_srd(ibv_context* /*context*/) {
    throw Error("qpchain was built without EFA SRD");
}

ibv_qp* create_srd_qp(ibv_context* /*context*/, ibv_qp_init_attr_ex& /*attributes*/) {
    errno = EOPNOTSUPP;
    return nullptr;
}

#endif

#ifdef QPCHAIN_HAVE_MLX5

namespace {

void expose_mlx5(mlx5dv_obj& object, std::uint64_t type) {
    if (const int code = mlx5dv_init_obj(&object, type)) {
        throw system_failure("mlx5dv_init_obj", code);
    }
}

}  // namespace

void require_mlx5(ibv_context* context) {
    if (!mlx5dv_is_supported(context->device)) throw Error("it lacks mlx5 direct posting");
}

// QUERY_HCA_CAP for the current general capabilities, which follow a header of 16 bytes. Bits count
// from the top of each byte. libmlx5 opens every context with DEVX if the kernel has it.
bool offers_wait_on_data(ibv_context* context) {
    constexpr std::size_t header_bytes = 16;
    constexpr std::size_t wait_on_data_bit = 0x68b;
    const std::array<__be32, header_bytes / 4> command{htobe32(0x100U << 16), htobe32(1)};
    std::array<std::uint8_t, header_bytes + 4 * KiB> reply{};
    return mlx5dv_is_supported(context->device) &&
           mlx5dv_devx_general_cmd(context, command.data(), sizeof command, reply.data(),
                                   reply.size()) == 0 &&
           (reply[header_bytes + wait_on_data_bit / 8] & 0x80 >> wait_on_data_bit % 8) != 0;
}

std::unique_ptr<CompletionQueue> own_mlx5_completions(Handle<ibv_cq> queue, std::uint32_t entries) {
    mlx5dv_cq layout{};
    mlx5dv_obj object{};
    object.cq.in = queue.get();
    object.cq.out = &layout;
    expose_mlx5(object, MLX5DV_OBJ_CQ);
    return std::make_unique<Mlx5CompletionQueue>(std::move(queue), entries, layout);
}

std::unique_ptr<WaitingPoster> own_mlx5_sends(ibv_qp* pair, const ibv_qp_cap& capacity,
                                              CompletionQueue& completions,
                                              DoorbellHalves& halves) {
    mlx5dv_qp layout{};
    mlx5dv_obj object{};
    object.qp.in = pair;
    object.qp.out = &layout;
    expose_mlx5(object, MLX5DV_OBJ_QP);
    return std::make_unique<Mlx5Poster>(pair->qp_num, layout, capacity,
                                        dynamic_cast<Mlx5CompletionQueue&>(completions), halves);
}

#else

namespace {

constexpr const char* without_mlx5 = "qpchain was built without mlx5 direct posting";

}  // namespace

void require_mlx5(ibv_context* /*context*/) {
    throw Error(without_mlx5);
}

bool offers_wait_on_data(ibv_context* /*context*/) {
    return false;
}

std::unique_ptr<CompletionQueue> own_mlx5_completions(Handle<ibv_cq> /*queue*/,
                                                      std::uint32_t /*entries*/) {
    throw Error(without_mlx5);
}

std::unique_ptr<WaitingPoster> own_mlx5_sends(ibv_qp* /*pair*/, const ibv_qp_cap& /*capacity*/,
                                              CompletionQueue& /*completions*/,
                                              DoorbellHalves& /*halves*/) {
    throw Error(without_mlx5);
}

#endif

}  // namespace qpchain::verbs
