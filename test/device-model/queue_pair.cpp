// Making and destroying queue pairs.
#include <algorithm>
#include <cstring>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

constexpr std::uint64_t connected_operations =
    IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
    IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
    IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

bool wants_builders(const ibv_qp_init_attr_ex& wanted) {
    return wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
}

int check_support(const Device& device, const ibv_qp_init_attr_ex& wanted) {
    const bool xrc = wanted.qp_type == IBV_QPT_XRC_SEND || wanted.qp_type == IBV_QPT_XRC_RECV;
    const bool has_type = device.is(Family::efa)
                              ? wanted.qp_type == IBV_QPT_DRIVER
                              : wanted.qp_type == IBV_QPT_RC || (xrc && device.config.xrc);
    const std::uint32_t known =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    if (!has_type || (wanted.comp_mask & ~known)) return EOPNOTSUPP;
    if (!wants_builders(wanted)) return 0;
    std::uint64_t operations = connected_operations;
    if (device.is(Family::efa)) {
        operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
        if (device.config.max_rdma_bytes > 0) operations |= IBV_QP_EX_WITH_RDMA_READ;
        if (device.config.rdma_write) operations |= IBV_QP_EX_WITH_RDMA_WRITE;
    }
    const bool offered = device.config.extended_posting && wanted.qp_type != IBV_QPT_XRC_RECV;
    return offered && !(wanted.send_ops_flags & ~operations) ? 0 : EOPNOTSUPP;
}

int check_parts(ibv_context* context, const ibv_qp_init_attr_ex& wanted) {
    const auto is_ours = [context](const auto* part) { return part && part->context == context; };
    if (wanted.qp_type == IBV_QPT_XRC_RECV) {
        if ((wanted.comp_mask & IBV_QP_INIT_ATTR_XRCD) && is_ours(wanted.xrcd)) return 0;
        return violation("an XRC receive queue pair needs its context's XRC domain");
    }
    if (!(wanted.comp_mask & IBV_QP_INIT_ATTR_PD) || !is_ours(wanted.pd) ||
        !is_ours(wanted.send_cq) ||
        (wanted.qp_type != IBV_QPT_XRC_SEND && !is_ours(wanted.recv_cq))) {
        return violation("a queue pair needs its context's PD and completion queues");
    }
    if (wanted.srq &&
        (wanted.qp_type != IBV_QPT_RC || !is_ours(wanted.srq) || model_of(wanted.srq).xrc)) {
        return violation("only RC queue pairs take a shared receive queue, and only a basic one");
    }
    return 0;
}

// Asking for too much is no violation: it is the only way to learn the inline limit.
int size_queues(QueuePair& queue_pair, ibv_qp_init_attr_ex& wanted) {
    const Device& device = *queue_pair.device;
    ibv_qp_cap& cap = wanted.cap;
    if (wanted.srq || wanted.qp_type == IBV_QPT_XRC_SEND) cap.max_recv_wr = cap.max_recv_sge = 0;
    if (cap.max_send_wr > device.config.max_work_requests ||
        cap.max_recv_wr > device.config.max_work_requests || cap.max_send_sge > max_segments ||
        cap.max_recv_sge > max_segments || cap.max_inline_data > device.config.max_inline) {
        return EINVAL;
    }
    if (device.is(Family::mlx5)) return size_mlx5_send_queue(queue_pair, wanted);
    return device.is(Family::efa) ? size_efa_queues(device, wanted) : 0;
}

// Adds `change` to the users of everything that the handle refers to.
void count_uses(QueuePairHandle& handle, int change) {
    const QueuePair& queue_pair = *handle.queue_pair;
    Dependents* domain = queue_pair.domain ? &model_of(queue_pair.domain) : nullptr;
    const std::array<Dependents*, 5> parts{domain, queue_pair.send_completions,
                                           queue_pair.receive_completions, queue_pair.shared,
                                           handle.xrc};
    for (Dependents* part : parts) {
        if (part) part->users += static_cast<unsigned>(change);
    }
}

QueuePairHandle& add_handle(ibv_context* context, std::shared_ptr<QueuePair> queue_pair,
                            void* user_context, ibv_xrcd* xrc) {
    auto& handle = create_object<QueuePairHandle>();
    ibv_qp& base = handle.qp_base;
    base.context = context;
    base.qp_context = user_context;
    base.pd = queue_pair->domain;
    base.send_cq = ibv_cq_ex_to_cq(queue_pair->send_completions);
    base.recv_cq = ibv_cq_ex_to_cq(queue_pair->receive_completions);
    base.srq = queue_pair->shared;
    base.qp_num = queue_pair->number;
    base.qp_type = queue_pair->type;
    base.state = queue_pair->state();
    handle.xrc = static_cast<XrcHandle*>(xrc);
    queue_pair->handles.push_back(&handle);
    handle.queue_pair = std::move(queue_pair);
    count_uses(handle, +1);
    return handle;
}

ibv_qp* create_by_verbs(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
    const auto lock = lock_fabric();
    if (wanted->qp_type == IBV_QPT_DRIVER) return refuse(EOPNOTSUPP);
    return create_queue_pair(context, *wanted);
}

ibv_qp* open_xrc_receiver(ibv_context* context, ibv_qp_open_attr* wanted) {
    const auto lock = lock_fabric();
    const std::uint32_t needed =
        IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    if ((wanted->comp_mask & needed) != needed || wanted->qp_type != IBV_QPT_XRC_RECV) {
        return refuse(violation("ibv_open_qp needs a number, a domain and the type XRC_RECV"));
    }
    if (injected_failure(Call::create_qp)) return nullptr;
    const auto& queue_pairs = device_of(context).queue_pairs;
    const auto found = queue_pairs.find(wanted->qp_num);
    if (found == queue_pairs.end() ||
        found->second->xrc_domain != static_cast<XrcHandle*>(wanted->xrcd)->domain) {
        return refuse(EINVAL);
    }
    void* user_context =
        wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? wanted->qp_context : nullptr;
    return &add_handle(context, found->second->handles.front()->queue_pair, user_context,
                       wanted->xrcd)
                .qp_base;
}

}  // namespace

void install_queue_pair_calls(Context& context) {
    context.create_qp_ex = create_by_verbs;
    context.open_qp = open_xrc_receiver;
}

ibv_qp* create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex& wanted) {
    Device& device = device_of(context);
    if (const int error = check_support(device, wanted)) return refuse(error);
    if (const int error = check_parts(context, wanted)) return refuse(error);
    auto queue_pair = std::make_shared<QueuePair>();
    queue_pair->device = &device;
    queue_pair->type = wanted.qp_type;
    const bool xrc_receiver = wanted.qp_type == IBV_QPT_XRC_RECV;
    if (xrc_receiver) {
        queue_pair->xrc_domain = static_cast<XrcHandle*>(wanted.xrcd)->domain;
    } else {
        if (const int error = size_queues(*queue_pair, wanted)) return refuse(error);
        queue_pair->attributes.cap = wanted.cap;
        queue_pair->signal_all = wanted.sq_sig_all != 0;
        queue_pair->domain = wanted.pd;
        queue_pair->send_completions = &model_of(wanted.send_cq);
        if (wanted.qp_type != IBV_QPT_XRC_SEND) {
            queue_pair->receive_completions = &model_of(wanted.recv_cq);
        }
        queue_pair->shared = static_cast<SharedQueue*>(wanted.srq);
        queue_pair->send_slots->capacity = wanted.cap.max_send_wr;
        queue_pair->receives.slots->capacity = wanted.cap.max_recv_wr;
        queue_pair->receives.segment_limit = wanted.cap.max_recv_sge;
    }
    if (injected_failure(Call::create_qp)) return nullptr;
    if (device.queue_pairs.size() == device.config.max_queue_pairs) return refuse(ENOMEM);
    queue_pair->number = device.next_queue_pair++;
    device.queue_pairs[queue_pair->number] = queue_pair.get();
    device.counts.most_queue_pairs =
        std::max<std::uint64_t>(device.counts.most_queue_pairs, device.queue_pairs.size());
    QueuePairHandle& handle = add_handle(context, std::move(queue_pair), wanted.qp_context,
                                         xrc_receiver ? wanted.xrcd : nullptr);
    if (wants_builders(wanted)) {
        handle.extended = true;
        handle.operations = wanted.send_ops_flags;
        install_builders(handle);
    }
    return &handle.qp_base;
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    ibv_qp_init_attr_ex extended{};
    std::memcpy(&extended, qp_init_attr, sizeof *qp_init_attr);
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = pd;
    ibv_qp* made = create_by_verbs(pd->context, &extended);
    if (made) std::memcpy(&qp_init_attr->cap, &extended.cap, sizeof qp_init_attr->cap);
    return made;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
    return model_of(qp).extended ? &model_of(qp) : nullptr;
}

// No device promises that a write's bytes land in order.
int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, std::uint32_t) {
    return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
    const auto lock = lock_fabric();
    QueuePairHandle& handle = model_of(qp);
    if (const int error = check_destroyable("ibv_destroy_qp", &handle, handle)) return error;
    QueuePair& queue_pair = *handle.queue_pair;
    Context& context = context_of(qp->context);
    context.events.forget(handle);
    count_uses(handle, -1);
    std::erase(queue_pair.handles, &handle);
    if (queue_pair.handles.empty()) {
        for (CompletionQueue* queue :
             {queue_pair.send_completions, queue_pair.receive_completions}) {
            if (queue) orphan_completions(*queue, queue_pair.number);
        }
        if (queue_pair.scheduled) std::erase(fabric().scheduled, &queue_pair);
        if (queue_pair.ring) {
            std::erase(fabric().direct_queue_pairs, &queue_pair);
            std::erase(context.direct_queue_pairs, &queue_pair);
        }
        queue_pair.device->queue_pairs.erase(queue_pair.number);
    }
    fabric().objects.erase(&handle);
    return 0;
}

}  // extern "C"

}  // namespace qpchain::device_model
