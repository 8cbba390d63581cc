// The calls of libmlx5 by which a program gets at a send ring and a completion ring.
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "test/device-model/mlx5_rings.hpp"
#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

// The longest run of segments that can precede an entry's data.
std::uint32_t entry_overhead(const ibv_qp_init_attr_ex& wanted) {
    const std::uint64_t atomics =
        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    const std::uint64_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    const std::uint64_t operations =
        wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? wanted.send_ops_flags : ~0ULL;
    const std::uint32_t units = operations & atomics ? 3 : operations & ~sends ? 2 : 1;
    return (units + (wanted.qp_type == IBV_QPT_XRC_SEND)) * unit_bytes;
}

int expose_queue_pair(ibv_qp* handle, mlx5dv_qp& out) {
    QueuePair& queue_pair = *model_of(handle).queue_pair;
    const DeviceConfig& config = queue_pair.device->config;
    if (config.family != Family::mlx5) return EOPNOTSUPP;
    if (!queue_pair.ring) {
        queue_pair.ring = std::make_shared<SendRing>();
        queue_pair.ring->blocks.resize(queue_pair.ring_blocks);
        queue_pair.ring->doorbell.resize(std::max(1U, 2 * config.blue_flame_bytes / 8));
        fabric().direct_queue_pairs.push_back(&queue_pair);
        context_of(handle->context).direct_queue_pairs.push_back(&queue_pair);
    }
    SendRing& ring = *queue_pair.ring;
    out.dbrec = ring.record.data();
    out.sq = {ring.blocks.data(), queue_pair.ring_blocks, block_bytes};
    out.rq = {};
    out.bf = {ring.doorbell.data(), config.blue_flame_bytes};
    out.comp_mask = 0;
    return 0;
}

int expose_completion_queue(CompletionQueue& queue, mlx5dv_cq& out) {
    if (!device_of(queue.context).is(Family::mlx5)) return EOPNOTSUPP;
    const std::uint32_t count = std::bit_ceil(static_cast<std::uint32_t>(queue.cqe) + 1);
    if (!queue.ring) {
        if (!queue.entries.empty()) return violation("mlx5dv_init_obj on a queue already in use");
        Block invalid{};
        invalid.bytes.back() = MLX5_CQE_INVALID << 4;
        queue.ring = std::make_shared<CompletionRing>();
        queue.ring->blocks.assign(std::size_t{count} * queue.cqe_bytes / block_bytes, invalid);
        queue.ring->number = device_of(queue.context).next_key++;
        fabric().direct_completion_queues.push_back(&queue);
    }
    CompletionRing& ring = *queue.ring;
    out = {ring.blocks.data(),    ring.record.data(), count, queue.cqe_bytes,
           ring.registers.data(), ring.number,        0};
    return 0;
}

}  // namespace

// As in the provider: room for max_send_wr of the longest entry, rounded up to a power of two.
int size_mlx5_send_queue(QueuePair& queue_pair, ibv_qp_init_attr_ex& wanted) {
    ibv_qp_cap& cap = wanted.cap;
    if (cap.max_send_wr == 0) return 0;
    const std::uint32_t overhead = entry_overhead(wanted);
    const std::uint64_t data =
        std::max<std::uint64_t>(round_up(4 + cap.max_inline_data, unit_bytes),
                                std::uint64_t{cap.max_send_sge} * unit_bytes);
    const auto entry = static_cast<std::uint32_t>(round_up(overhead + data, block_bytes));
    const std::uint32_t ring = std::bit_ceil(cap.max_send_wr * entry);
    if (entry > max_entry_bytes || ring / block_bytes > 1U << 15) return EINVAL;
    queue_pair.ring_blocks = ring / block_bytes;
    // The kernel lets responses go into completions only if every request gets one.
    queue_pair.scatters_responses = wanted.sq_sig_all != 0;
    cap.max_send_wr = ring / entry;
    cap.max_inline_data = entry - overhead - 4;
    return 0;
}

extern "C" {

bool mlx5dv_is_supported(ibv_device* device) {
    return static_cast<Device*>(device)->is(Family::mlx5);
}

int mlx5dv_query_device(ibv_context* ctx_in, mlx5dv_context* out) {
    if (!device_of(ctx_in).is(Family::mlx5)) return EOPNOTSUPP;
    *out = {};
    out->flags = MLX5DV_CONTEXT_FLAGS_CQE_V1;
    return 0;
}

// Only QUERY_HCA_CAP, for the current general capabilities, and of those only wait_on_data.
int mlx5dv_devx_general_cmd(ibv_context* context, const void* in, std::size_t inlen, void* out,
                            std::size_t outlen) {
    const auto lock = lock_fabric();
    const DeviceConfig& config = device_of(context).config;
    if (config.family != Family::mlx5) return EOPNOTSUPP;
    constexpr std::array<std::uint8_t, 16> query{1, 0, 0, 0, 0, 0, 0, 1};
    if (inlen != query.size() || std::memcmp(in, query.data(), inlen) != 0 || outlen < 16 + 4096)
        return violation("mlx5dv_devx_general_cmd: not a query of the general capabilities");
    // The capabilities around it are all set, so that reading the wrong bit shows.
    auto* reply = static_cast<std::uint8_t*>(out);
    std::memset(reply, 0, 16);
    std::memset(reply + 16, 0xff, 4096);
    if (config.wait_on_data == DeviceConfig::WaitOnData::none) reply[16 + 209] = 0xef;
    return 0;
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                         mlx5dv_qp_init_attr* mlx5_qp_attr) {
    const auto lock = lock_fabric();
    constexpr std::uint32_t never = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    constexpr std::uint32_t always = MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
    const std::uint64_t mask = mlx5_qp_attr ? mlx5_qp_attr->comp_mask : 0;
    const std::uint32_t flags = mask ? mlx5_qp_attr->create_flags : 0;
    if (!device_of(context).is(Family::mlx5) || (flags & ~(never | always)) ||
        (mask & ~std::uint64_t{MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS})) {
        return refuse(EOPNOTSUPP);
    }
    if (flags == (never | always)) return refuse(violation("mlx5dv_create_qp: opposite flags"));
    ibv_qp* made = create_queue_pair(context, *qp_attr);
    if (made && flags != 0) model_of(made).queue_pair->scatters_responses = flags == always;
    return made;
}

ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* cq_attr,
                            mlx5dv_cq_init_attr* mlx5_cq_attr) {
    const auto lock = lock_fabric();
    const std::uint64_t mask = mlx5_cq_attr ? mlx5_cq_attr->comp_mask : 0;
    if (!device_of(context).is(Family::mlx5) ||
        (mask & ~std::uint64_t{MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE})) {
        return refuse(EOPNOTSUPP);
    }
    if (mask && mlx5_cq_attr->cqe_size != 64 && mlx5_cq_attr->cqe_size != 128)
        return refuse(EINVAL);
    CompletionQueue* queue = create_completion_queue(context, *cq_attr);
    if (queue && mask) queue->cqe_bytes = mlx5_cq_attr->cqe_size;
    return queue;
}

int mlx5dv_init_obj(mlx5dv_obj* objects, std::uint64_t obj_type) {
    const auto lock = lock_fabric();
    if (obj_type & ~std::uint64_t{MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ}) return EOPNOTSUPP;
    int error = 0;
    if (obj_type & MLX5DV_OBJ_QP) error = expose_queue_pair(objects->qp.in, *objects->qp.out);
    if (error == 0 && (obj_type & MLX5DV_OBJ_CQ)) {
        error = expose_completion_queue(model_of(objects->cq.in), *objects->cq.out);
    }
    return error;
}

}  // extern "C"

}  // namespace qpchain::device_model
