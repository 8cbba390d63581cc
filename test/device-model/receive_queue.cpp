// Posting receives; shared receive queues; XRC domains.
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

int check_receive(const Device& device, const ReceiveQueue& queue, const ibv_recv_wr& request) {
    if (static_cast<std::uint32_t>(request.num_sge) > queue.segment_limit) {
        return violation(cat("a receive has ", request.num_sge, " segments, over its max_sge"));
    }
    if (queue.slots->taken >= queue.slots->capacity) {
        return violation(cat("a receive queue of ", queue.slots->capacity, " is full"), ENOMEM);
    }
    if (!device.is(Family::efa)) return 0;
    // The provider writes one descriptor for each segment, with a 16-bit length.
    if (request.num_sge == 0) return violation("an EFA receive without segments is never posted");
    for (const ibv_sge& segment : std::span(request.sg_list, request.sg_list + request.num_sge)) {
        if (segment.length > 0xffff) return violation("an EFA receive segment is over 65535 bytes");
    }
    return 0;
}

int post_receives(const Device& device, ReceiveQueue& queue, ibv_recv_wr* request,
                  ibv_recv_wr** bad) {
    for (int error = injected_failure(Call::post_recv); request; request = request->next) {
        if (error == 0) error = check_receive(device, queue, *request);
        if (error != 0) {
            *bad = request;
            return error;
        }
        Receive receive{request->wr_id, {}};
        receive.segments.count = static_cast<std::uint32_t>(request->num_sge);
        std::copy_n(request->sg_list, request->num_sge, receive.segments.items.begin());
        queue.posted.push(receive);
        ++queue.slots->taken;
    }
    return 0;
}

int post_own_receives(ibv_qp* handle, ibv_recv_wr* first, ibv_recv_wr** bad) {
    const auto lock = lock_fabric();
    QueuePair& queue_pair = *model_of(handle).queue_pair;
    const bool has_queue =
        !queue_pair.shared && (queue_pair.type == IBV_QPT_RC || queue_pair.is_datagram());
    if (!has_queue || queue_pair.state() == IBV_QPS_RESET) {
        *bad = first;
        return violation(cat("ibv_post_recv: ", queue_pair.name(),
                             has_queue ? " is in RESET" : " has no receive queue"));
    }
    const int error = post_receives(*queue_pair.device, queue_pair.receives, first, bad);
    if (queue_pair.state() == IBV_QPS_ERR) flush_receives(queue_pair);
    return error;
}

int post_shared_receives(ibv_srq* queue, ibv_recv_wr* first, ibv_recv_wr** bad) {
    const auto lock = lock_fabric();
    const Device& device = device_of(queue->context);
    for (const ibv_recv_wr* request = first; request; request = request->next) {
        // The provider adds the segment that the hardware needs, but not on a shared queue.
        if (request->num_sge == 0 && device.is(Family::broadcom)) {
            violation("a receive on a Broadcom SRQ has no segment");
        }
    }
    return post_receives(device, model_of(queue).receives, first, bad);
}

SharedQueue* create_shared_queue(ibv_pd* domain, void* queue_context, const ibv_srq_attr& wanted) {
    const DeviceConfig& config = device_of(domain->context).config;
    if (!config.shared_queues) return refuse(EOPNOTSUPP);
    if (injected_failure(Call::create_srq)) return nullptr;
    if (wanted.max_wr == 0 || wanted.max_wr > config.max_work_requests ||
        wanted.max_sge > max_segments) {
        return refuse(EINVAL);
    }
    // srq_limit is ignored here: only ibv_modify_srq arms it.
    auto& queue = create_object<SharedQueue>();
    queue.context = domain->context;
    queue.srq_context = queue_context;
    queue.pd = domain;
    queue.receives.slots->capacity = wanted.max_wr;
    queue.receives.segment_limit = wanted.max_sge;
    ++model_of(domain).users;
    return &queue;
}

ibv_srq* create_xrc_queue(ibv_context* context, ibv_srq_init_attr_ex* wanted) {
    const auto lock = lock_fabric();
    Device& device = device_of(context);
    if (!device.config.xrc || wanted->srq_type != IBV_SRQT_XRC) return refuse(EOPNOTSUPP);
    const std::uint32_t needed = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                 IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    if (wanted->comp_mask != needed || !wanted->pd || !wanted->xrcd || !wanted->cq ||
        wanted->xrcd->context != context || model_of(wanted->cq).context != context) {
        return refuse(violation("an XRC queue needs a type, and its context's PD, domain and CQ"));
    }
    SharedQueue* queue = create_shared_queue(wanted->pd, wanted->srq_context, wanted->attr);
    if (!queue) return nullptr;
    queue->xrc = static_cast<XrcHandle*>(wanted->xrcd);
    queue->completions = &model_of(wanted->cq);
    queue->number = device.next_xrc_queue++;
    device.xrc_queues[queue->number] = queue;
    ++queue->xrc->users;
    ++queue->completions->users;
    return queue;
}

int xrc_queue_number(ibv_srq* queue, std::uint32_t* number) {
    if (!model_of(queue).xrc) return EOPNOTSUPP;
    *number = model_of(queue).number;
    return 0;
}

// Processes share a domain by opening it with the same file on the same device.
std::shared_ptr<XrcDomain> find_or_make_domain(Device& device, int file, int flags) {
    auto made = std::make_shared<XrcDomain>();
    if (file != -1) {
        struct stat status {};
        if (fstat(file, &status) != 0) return refuse(violation("ibv_open_xrcd: bad file", EBADF));
        for (const auto& candidate : device.xrc_domains) {
            auto domain = candidate.lock();
            if (domain && domain->file_system == status.st_dev && domain->inode == status.st_ino) {
                return flags & O_EXCL ? refuse(EINVAL) : domain;
            }
        }
        *made = {status.st_dev, status.st_ino, FileDescriptor(fcntl(file, F_DUPFD_CLOEXEC, 0))};
    }
    if (!(flags & O_CREAT)) return refuse(EAGAIN);
    device.xrc_domains.push_back(made);
    return made;
}

ibv_xrcd* open_domain(ibv_context* context, ibv_xrcd_init_attr* wanted) {
    const auto lock = lock_fabric();
    if (!device_of(context).config.xrc) return refuse(EOPNOTSUPP);
    if (injected_failure(Call::open_xrcd)) return nullptr;
    if (wanted->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
        return refuse(violation("ibv_open_xrcd needs both fd and oflags in comp_mask"));
    }
    auto domain = find_or_make_domain(device_of(context), wanted->fd, wanted->oflags);
    if (!domain) return nullptr;
    auto& handle = create_object<XrcHandle>();
    handle.context = context;
    handle.domain = std::move(domain);
    ++context_of(context).users;
    return &handle;
}

int close_domain(ibv_xrcd* domain) {
    const auto lock = lock_fabric();
    auto& handle = static_cast<XrcHandle&>(*domain);
    if (const int error = check_destroyable("ibv_close_xrcd", &handle, handle)) return error;
    --context_of(handle.context).users;
    fabric().objects.erase(&handle);
    return 0;
}

}  // namespace

void install_receive_calls(Context& context) {
    context.context.ops.post_recv = post_own_receives;
    context.context.ops.post_srq_recv = post_shared_receives;
    context.create_srq_ex = create_xrc_queue;
    context.get_srq_num = xrc_queue_number;
    context.open_xrcd = open_domain;
    context.close_xrcd = close_domain;
}

void flush_receives(QueuePair& queue_pair) {
    for (ReceiveQueue& queue = queue_pair.receives; !queue.posted.empty(); queue.posted.pop()) {
        Completion completion{.slots = queue.slots};
        completion.entry.wr_id = queue.posted.front().id;
        completion.entry.status = IBV_WC_WR_FLUSH_ERR;
        completion.entry.qp_num = queue_pair.number;
        add_completion(*queue_pair.receive_completions, std::move(completion), false);
    }
}

// Only taking a receive can raise the event, and it does so once for each arming.
void check_limit(SharedQueue& queue) {
    if (queue.receives.posted.size() >= queue.limit) return;
    queue.limit = 0;
    ++fabric().counts.limit_events;
    raise_event(queue.context, {{.srq = &queue}, IBV_EVENT_SRQ_LIMIT_REACHED}, &queue);
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    const auto lock = lock_fabric();
    return create_shared_queue(pd, srq_init_attr->srq_context, srq_init_attr->attr);
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int mask) {
    const auto lock = lock_fabric();
    SharedQueue& queue = model_of(srq);
    if (mask != IBV_SRQ_LIMIT) return violation("ibv_modify_srq: this device cannot resize");
    if (srq_attr->srq_limit > queue.receives.slots->capacity) {
        return violation("ibv_modify_srq: the limit is over max_wr");
    }
    queue.limit = srq_attr->srq_limit;
    return 0;
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
    const auto lock = lock_fabric();
    const SharedQueue& queue = model_of(srq);
    *srq_attr = {queue.receives.slots->capacity, queue.receives.segment_limit, queue.limit};
    return 0;
}

int ibv_destroy_srq(ibv_srq* srq) {
    const auto lock = lock_fabric();
    SharedQueue& queue = model_of(srq);
    if (const int error = check_destroyable("ibv_destroy_srq", &queue, queue)) return error;
    if (queue.xrc) {
        device_of(queue.context).xrc_queues.erase(queue.number);
        --queue.xrc->users;
        --queue.completions->users;
    }
    context_of(queue.context).events.forget(queue);
    --model_of(queue.pd).users;
    fabric().objects.erase(&queue);
    return 0;
}

}  // extern "C"

}  // namespace qpchain::device_model
