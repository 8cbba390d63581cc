// Posting to a send queue through the library: ibv_post_send and the ibv_wr_* builders.
#include <algorithm>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

const char* fault_in_datagram(const QueuePair& sender, const Request& request) {
    if (!(request.flags & IBV_SEND_SIGNALED) && !sender.signal_all) {
        return "EFA takes only signalled requests";
    }
    if (request.flags & ~unsigned{IBV_SEND_SIGNALED | IBV_SEND_INLINE}) {
        return "EFA takes no flags but SIGNALED and INLINE";
    }
    if (!request.is_send() && request.segments.count != 1) return "RDMA on EFA takes one segment";
    if (!fabric().objects.contains(request.address) || request.address->pd != sender.domain) {
        return "the address handle is not one of its protection domain";
    }
    return nullptr;
}

const char* fault_in_request(const QueuePair& sender, const Request& request) {
    const ibv_qp_cap& cap = sender.attributes.cap;
    if (sender.type == IBV_QPT_XRC_RECV) return "it has no send queue";
    if (sender.state() != IBV_QPS_RTS && sender.state() != IBV_QPS_ERR) return "it is not in RTS";
    if (request.opcode > IBV_WR_ATOMIC_FETCH_AND_ADD) return "the opcode is not supported";
    if (request.is_inline() && !request.is_send() && !request.is_write()) {
        return "only sends and writes can be inline";
    }
    if (request.inline_data.size() > cap.max_inline_data) return "over max_inline_data";
    if (request.segments.count > cap.max_send_sge) return "over max_send_sge";
    return sender.is_datagram() ? fault_in_datagram(sender, request) : nullptr;
}

// `ahead` requests of the same batch are not queued yet.
int check_request(const QueuePair& sender, const Request& request, std::size_t ahead) {
    if (const char* fault = fault_in_request(sender, request)) {
        return violation(cat("posting to ", sender.name(), ": ", fault));
    }
    const Slots& slots = *sender.send_slots;
    if (slots.taken + ahead < slots.capacity) return 0;
    return violation(cat("the send queue of ", sender.name(), " is full at ", slots.capacity),
                     ENOMEM);
}

void enqueue(QueuePair& sender, Request request) {
    count_request(request);
    ++sender.send_slots->taken;
    sender.posted_by_library = true;
    sender.requests.push(std::move(request));
    schedule(sender);
}

// A count that is too large is kept, for check_request to refuse.
void set_segments(Request& request, const ibv_sge* list, std::size_t count) {
    request.segments.count = static_cast<std::uint32_t>(count);
    std::copy_n(list, std::min<std::size_t>(count, max_segments), request.segments.items.begin());
}

Request translate_request(const QueuePair& sender, const ibv_send_wr& posted) {
    Request request;
    request.id = posted.wr_id;
    request.opcode = posted.opcode;
    request.flags = posted.send_flags;
    if (request.has_immediate()) request.immediate = posted.imm_data;
    const std::span list(posted.sg_list, static_cast<std::size_t>(posted.num_sge));
    if (request.is_inline()) {
        for (const ibv_sge& piece : list) {
            append(request.inline_data, {reinterpret_cast<std::byte*>(piece.addr), piece.length});
        }
    } else {
        set_segments(request, list.data(), list.size());
    }
    if (sender.is_datagram()) {
        request.address = static_cast<AddressHandle*>(posted.wr.ud.ah);
        request.remote_queue_pair = posted.wr.ud.remote_qpn;
        request.queue_key = posted.wr.ud.remote_qkey;
    } else if (request.is_atomic()) {
        request.remote_address = posted.wr.atomic.remote_addr;
        request.remote_key = posted.wr.atomic.rkey;
        request.compare_or_add = posted.wr.atomic.compare_add;
        request.swap = posted.wr.atomic.swap;
    } else if (!request.is_send()) {
        request.remote_address = posted.wr.rdma.remote_addr;
        request.remote_key = posted.wr.rdma.rkey;
    }
    if (sender.type == IBV_QPT_XRC_SEND) request.xrc_queue = posted.qp_type.xrc.remote_srqn;
    return request;
}

int post_list(ibv_qp* base, ibv_send_wr* first, ibv_send_wr** bad) {
    const auto lock = lock_fabric();
    QueuePair& sender = *model_of(base).queue_pair;
    int error = injected_failure(Call::post_send);
    if (model_of(base).building) error = violation("ibv_post_send inside ibv_wr_start deadlocks");
    ibv_send_wr* posted = first;
    for (; posted && error == 0; posted = posted->next) {
        Request request = translate_request(sender, *posted);
        error = sender.is_datagram() && !request.is_send()
                    ? violation("on EFA, ibv_post_send only sends")
                    : check_request(sender, request, 0);
        if (error != 0) break;
        enqueue(sender, std::move(request));
    }
    if (posted != first) ++fabric().counts.doorbells;
    if (error != 0) *bad = posted;
    return error;
}

// The builders touch only the handle's batch, which one thread has to itself. A mistake fails the
// whole batch when it is completed.

QueuePairHandle& builder_of(ibv_qp_ex* handle) {
    return static_cast<QueuePairHandle&>(*handle);
}

void spoil_batch(QueuePairHandle& handle, const char* why) {
    const auto lock = lock_fabric();
    handle.batch_error = violation(cat("ibv_wr_* on ", handle.queue_pair->name(), ": ", why));
}

// Providers finish an entry in its last setter, so even an empty message needs a data setter.
void finish_request(QueuePairHandle& handle) {
    if (handle.lacks_data) spoil_batch(handle, "a request has no data setter");
    if (handle.lacks_address) spoil_batch(handle, "a request has no destination setter");
    handle.lacks_data = handle.lacks_address = false;
}

Request& begin_request(ibv_qp_ex* base, ibv_wr_opcode opcode, std::uint32_t key = 0,
                       std::uint64_t address = 0) {
    QueuePairHandle& handle = builder_of(base);
    if (!handle.building) spoil_batch(handle, "no ibv_wr_start");
    // The send_ops_flags are the opcodes' bits.
    if (!(handle.operations >> opcode & 1)) spoil_batch(handle, "not in send_ops_flags");
    finish_request(handle);
    handle.lacks_data = true;
    handle.lacks_address = handle.qp_base.qp_type != IBV_QPT_RC;
    Request& request = handle.batch.emplace_back();
    request.id = handle.wr_id;
    request.opcode = opcode;
    request.flags = handle.wr_flags & ~unsigned{IBV_SEND_INLINE};
    request.remote_key = key;
    request.remote_address = address;
    return request;
}

// The request that a setter applies to, if it still `lacks` that setter.
Request* request_to_set(ibv_qp_ex* base, bool QueuePairHandle::*lacks) {
    QueuePairHandle& handle = builder_of(base);
    if (!(handle.*lacks)) {
        spoil_batch(handle, "a setter has no request, or is repeated");
        return nullptr;
    }
    handle.*lacks = false;
    return &handle.batch.back();
}

void set_segment_list(ibv_qp_ex* base, std::size_t count, const ibv_sge* list) {
    if (Request* request = request_to_set(base, &QueuePairHandle::lacks_data)) {
        set_segments(*request, list, count);
    }
}

void set_inline_list(ibv_qp_ex* base, std::size_t count, const ibv_data_buf* list) {
    Request* request = request_to_set(base, &QueuePairHandle::lacks_data);
    if (!request) return;
    request->flags |= IBV_SEND_INLINE;
    for (const ibv_data_buf& piece : std::span(list, count)) {
        append(request->inline_data, {static_cast<std::byte*>(piece.addr), piece.length});
    }
}

void start_batch(ibv_qp_ex* base) {
    builds_batch = true;
    QueuePairHandle& handle = builder_of(base);
    if (handle.building) spoil_batch(handle, "a second ibv_wr_start deadlocks");
    handle.building = true;
}

void drop_batch(ibv_qp_ex* base) {
    QueuePairHandle& handle = builder_of(base);
    handle.building = handle.lacks_data = handle.lacks_address = false;
    handle.batch_error = 0;
    builds_batch = false;
    handle.batch.clear();
}

int complete_batch(ibv_qp_ex* base) {
    QueuePairHandle& handle = builder_of(base);
    if (!handle.building) spoil_batch(handle, "no ibv_wr_start");
    finish_request(handle);
    const auto lock = lock_fabric();
    int error = handle.batch_error != 0 ? handle.batch_error : injected_failure(Call::post_send);
    for (std::size_t i = 0; i < handle.batch.size() && error == 0; ++i) {
        error = check_request(*handle.queue_pair, handle.batch[i], i);
    }
    if (error == 0 && handle.batch.size() > 1 && handle.queue_pair->device->is(Family::broadcom)) {
        violation("Broadcom's ibv_wr_complete finishes the header of the last request only");
        for (Request& request : handle.batch) request.malformed = &request != &handle.batch.back();
    }
    if (error == 0 && !handle.batch.empty()) {
        for (Request& request : handle.batch) enqueue(*handle.queue_pair, std::move(request));
        fabric().counts.extended_requests += handle.batch.size();
        ++fabric().counts.doorbells;
    }
    drop_batch(base);
    return error;
}

void install_setters(QueuePairHandle& handle) {
    handle.wr_set_sge_list = set_segment_list;
    handle.wr_set_sge = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t at,
                           std::uint32_t bytes) {
        const ibv_sge segment{at, bytes, key};
        set_segment_list(qp, 1, &segment);
    };
    handle.wr_set_inline_data_list = set_inline_list;
    handle.wr_set_inline_data = [](ibv_qp_ex* qp, void* at, std::size_t bytes) {
        const ibv_data_buf piece{at, bytes};
        set_inline_list(qp, 1, &piece);
    };
    handle.wr_set_xrc_srqn = [](ibv_qp_ex* qp, std::uint32_t number) {
        Request* request = request_to_set(qp, &QueuePairHandle::lacks_address);
        if (request) request->xrc_queue = number;
    };
    handle.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* to, std::uint32_t number, std::uint32_t key) {
        Request* request = request_to_set(qp, &QueuePairHandle::lacks_address);
        if (!request) return;
        request->address = static_cast<AddressHandle*>(to);
        request->remote_queue_pair = number;
        request->queue_key = key;
    };
}

}  // namespace

void count_request(const Request& request) {
    Counts& counts = fabric().counts;
    ++counts.work_requests;
    counts.inline_requests += request.is_inline();
    counts.rdma_writes += request.is_write();
    counts.rdma_reads += request.opcode == IBV_WR_RDMA_READ;
    counts.atomics += request.is_atomic();
    counts.waits += request.wait.has_value();
}

void install_posting_calls(Context& context) {
    context.context.ops.post_send = post_list;
}

void install_builders(QueuePairHandle& handle) {
    using Key = std::uint32_t;
    using Word = std::uint64_t;
    handle.wr_start = start_batch;
    handle.wr_complete = complete_batch;
    handle.wr_abort = drop_batch;
    handle.wr_send = [](ibv_qp_ex* qp) { begin_request(qp, IBV_WR_SEND); };
    handle.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
        begin_request(qp, IBV_WR_SEND_WITH_IMM).immediate = immediate;
    };
    handle.wr_rdma_write = [](ibv_qp_ex* qp, Key key, Word at) {
        begin_request(qp, IBV_WR_RDMA_WRITE, key, at);
    };
    handle.wr_rdma_write_imm = [](ibv_qp_ex* qp, Key key, Word at, __be32 immediate) {
        begin_request(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, at).immediate = immediate;
    };
    handle.wr_rdma_read = [](ibv_qp_ex* qp, Key key, Word at) {
        begin_request(qp, IBV_WR_RDMA_READ, key, at);
    };
    handle.wr_atomic_fetch_add = [](ibv_qp_ex* qp, Key key, Word at, Word add) {
        begin_request(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, key, at).compare_or_add = add;
    };
    handle.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, Key key, Word at, Word compare, Word swap) {
        Request& request = begin_request(qp, IBV_WR_ATOMIC_CMP_AND_SWP, key, at);
        request.compare_or_add = compare;
        request.swap = swap;
    };
    install_setters(handle);
}

}  // namespace qpchain::device_model
