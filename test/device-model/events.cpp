// Asynchronous events, completion channels, and the names of what they report.
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

Dependents* subject_of(const ibv_async_event& event) {
    switch (event.event_type) {
        case IBV_EVENT_CQ_ERR: return &model_of(event.element.cq);
        case IBV_EVENT_SRQ_LIMIT_REACHED: return &model_of(event.element.srq);
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
        case IBV_EVENT_QP_LAST_WQE_REACHED: return &model_of(event.element.qp);
        default: return nullptr;
    }
}

void acknowledge(Dependents& subject, unsigned count) {
    if (count > subject.unacknowledged_events) {
        violation("more events were acknowledged than were read");
        count = subject.unacknowledged_events;
    }
    subject.unacknowledged_events -= count;
}

void clear_descriptor(const FileDescriptor& descriptor) {
    eventfd_t ignored = 0;
    eventfd_read(descriptor.get(), &ignored);
}

const char* name_at(std::span<const char* const> names, unsigned value) {
    return value < names.size() ? names[value] : "unknown";
}

}  // namespace

bool EventQueue::open() {
    descriptor = FileDescriptor(eventfd(0, EFD_CLOEXEC));
    return static_cast<bool>(descriptor);
}

void EventQueue::push(const Event& event) {
    events.push_back(event);
    eventfd_write(descriptor.get(), 1);
}

void EventQueue::forget(const Dependents& subject) {
    const auto concerns_it = [&](const Event& event) { return event.subject == &subject; };
    if (std::erase_if(events, concerns_it) > 0 && events.empty()) clear_descriptor(descriptor);
}

bool EventQueue::take(ibv_async_event& details) {
    for (;;) {
        if (const auto lock = lock_fabric(); !events.empty()) {
            details = events.front().details;
            if (events.front().subject) ++events.front().subject->unacknowledged_events;
            events.erase(events.begin());
            if (events.empty()) clear_descriptor(descriptor);
            return true;
        }
        if (fcntl(descriptor.get(), F_GETFL) & O_NONBLOCK) {
            errno = EAGAIN;
            return false;
        }
        pollfd wait{descriptor.get(), POLLIN, 0};
        if (poll(&wait, 1, -1) < 0) return false;
    }
}

void raise_event(ibv_context* context, const ibv_async_event& details, Dependents* subject) {
    // The EFA driver reports nothing this way.
    if (!device_of(context).is(Family::efa)) context_of(context).events.push({details, subject});
}

void raise_event(QueuePair& queue_pair, ibv_event_type type) {
    for (QueuePairHandle* handle : queue_pair.handles) {
        raise_event(handle->qp_base.context, {{.qp = &handle->qp_base}, type}, handle);
    }
}

void notify_if_armed(CompletionQueue& queue, bool solicited) {
    using Armed = CompletionQueue::Armed;
    if (queue.armed == Armed::no || (queue.armed == Armed::solicited && !solicited)) return;
    queue.armed = Armed::no;
    ++queue.events_raised;
    if (!queue.channel) return;
    static_cast<Channel*>(queue.channel)->events.push({{{.cq = queue.plain()}, {}}, &queue});
}

extern "C" {

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    return context_of(context).events.take(*event) ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event* event) {
    const auto lock = lock_fabric();
    if (Dependents* subject = subject_of(*event)) acknowledge(*subject, 1);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    const auto lock = lock_fabric();
    EventQueue events;
    if (injected_failure(Call::create_channel) || !events.open()) return nullptr;
    auto& channel = create_object<Channel>();
    channel.context = context;
    channel.fd = events.descriptor.get();
    channel.events = std::move(events);
    ++context_of(context).users;
    return &channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    const auto lock = lock_fabric();
    auto& closing = static_cast<Channel&>(*channel);
    if (const int error = check_destroyable("ibv_destroy_comp_channel", &closing, closing)) {
        return error;
    }
    --context_of(closing.context).users;
    fabric().objects.erase(&closing);
    return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
    ibv_async_event event{};
    if (!static_cast<Channel*>(channel)->events.take(event)) return -1;
    *cq = event.element.cq;
    *cq_context = model_of(*cq).cq_context;
    return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
    const auto lock = lock_fabric();
    acknowledge(model_of(cq), nevents);
}

// The model names a value by its enumerator.

const char* ibv_wc_status_str(ibv_wc_status status) {
    static constexpr std::array names{
        "SUCCESS",          "LOC_LEN_ERR",       "LOC_QP_OP_ERR",     "LOC_EEC_OP_ERR",
        "LOC_PROT_ERR",     "WR_FLUSH_ERR",      "MW_BIND_ERR",       "BAD_RESP_ERR",
        "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",   "REM_ACCESS_ERR",    "REM_OP_ERR",
        "RETRY_EXC_ERR",    "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",  "REM_INV_RD_REQ_ERR",
        "REM_ABORT_ERR",    "INV_EECN_ERR",      "INV_EEC_STATE_ERR", "FATAL_ERR",
        "RESP_TIMEOUT_ERR", "GENERAL_ERR"};
    return name_at(names, status);
}

const char* ibv_event_type_str(ibv_event_type event) {
    static constexpr std::array names{"CQ_ERR",
                                      "QP_FATAL",
                                      "QP_REQ_ERR",
                                      "QP_ACCESS_ERR",
                                      "COMM_EST",
                                      "SQ_DRAINED",
                                      "PATH_MIG",
                                      "PATH_MIG_ERR",
                                      "DEVICE_FATAL",
                                      "PORT_ACTIVE",
                                      "PORT_ERR",
                                      "LID_CHANGE",
                                      "PKEY_CHANGE",
                                      "SM_CHANGE",
                                      "SRQ_ERR",
                                      "SRQ_LIMIT_REACHED",
                                      "QP_LAST_WQE_REACHED"};
    return name_at(names, event);
}

const char* ibv_port_state_str(ibv_port_state state) {
    static constexpr std::array names{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"};
    return name_at(names, state);
}

}  // extern "C"

}  // namespace qpchain::device_model
