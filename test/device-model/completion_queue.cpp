// Completion queues that are polled through the library.
#include <bit>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

int poll_queue(ibv_cq* handle, int room, ibv_wc* out) {
    const auto lock = lock_fabric();
    CompletionQueue& queue = model_of(handle);
    if (queue.ring) return -violation("ibv_poll_cq on a queue that mlx5dv_init_obj gave away");
    take_step(&context_of(queue.context));
    // An overrun queue just falls silent.
    if (queue.overrun) return 0;
    int count = 0;
    for (; count < room && !queue.entries.empty(); ++count) {
        const Completion completion = std::move(queue.entries.front());
        queue.entries.pop();
        // The EFA provider drops the entry and fails, if it has nothing else to return.
        if (completion.orphaned && device_of(queue.context).is(Family::efa)) {
            return count > 0 ? count : -EINVAL;
        }
        completion.slots->taken -= completion.releases;
        out[count] = completion.entry;
    }
    return count;
}

int request_notification(ibv_cq* handle, int solicited_only) {
    using Armed = CompletionQueue::Armed;
    const auto lock = lock_fabric();
    CompletionQueue& queue = model_of(handle);
    if (!device_of(queue.context).config.completion_events) return EOPNOTSUPP;
    if (queue.ring) {
        return violation("ibv_req_notify_cq does not know a direct queue's consumer index");
    }
    if (queue.armed != Armed::any) queue.armed = solicited_only ? Armed::solicited : Armed::any;
    keep_moving_for_sleepers();
    return 0;
}

const ibv_wc& current_entry(ibv_cq_ex* queue) {
    return static_cast<CompletionQueue*>(queue)->current;
}

int poll_one(ibv_cq_ex* handle) {
    auto& queue = static_cast<CompletionQueue&>(*handle);
    const int count = poll_queue(queue.plain(), 1, &queue.current);
    if (count <= 0) return count == 0 ? ENOENT : -count;
    queue.status = queue.current.status;
    queue.wr_id = queue.current.wr_id;
    return 0;
}

// A reader that was not asked for stays null, as in the providers.
void install_readers(CompletionQueue& queue, std::uint64_t fields) {
    queue.start_poll = [](ibv_cq_ex* cq, ibv_poll_cq_attr*) { return poll_one(cq); };
    queue.next_poll = poll_one;
    queue.end_poll = [](ibv_cq_ex*) {};
    queue.read_opcode = [](ibv_cq_ex* cq) { return current_entry(cq).opcode; };
    queue.read_vendor_err = [](ibv_cq_ex* cq) { return current_entry(cq).vendor_err; };
    queue.read_wc_flags = [](ibv_cq_ex* cq) { return current_entry(cq).wc_flags; };
    if (fields & IBV_WC_EX_WITH_BYTE_LEN) {
        queue.read_byte_len = [](ibv_cq_ex* cq) { return current_entry(cq).byte_len; };
    }
    if (fields & IBV_WC_EX_WITH_IMM) {
        queue.read_imm_data = [](ibv_cq_ex* cq) { return current_entry(cq).imm_data; };
    }
    if (fields & IBV_WC_EX_WITH_QP_NUM) {
        queue.read_qp_num = [](ibv_cq_ex* cq) { return current_entry(cq).qp_num; };
    }
    if (fields & IBV_WC_EX_WITH_SRC_QP) {
        queue.read_src_qp = [](ibv_cq_ex* cq) { return current_entry(cq).src_qp; };
    }
    if (fields & IBV_WC_EX_WITH_SLID) {
        queue.read_slid = [](ibv_cq_ex* cq) -> std::uint32_t { return current_entry(cq).slid; };
    }
}

}  // namespace

void install_completion_calls(Context& context) {
    context.context.ops.poll_cq = poll_queue;
    context.context.ops.req_notify_cq = request_notification;
    context.create_cq_ex = [](ibv_context* owner, ibv_cq_init_attr_ex* wanted) -> ibv_cq_ex* {
        const auto lock = lock_fabric();
        return create_completion_queue(owner, *wanted);
    };
}

CompletionQueue* create_completion_queue(ibv_context* context, const ibv_cq_init_attr_ex& wanted) {
    const Device& device = device_of(context);
    if (injected_failure(Call::create_cq)) return nullptr;
    if (wanted.cqe == 0 || wanted.cqe > device.config.max_completions || wanted.comp_vector != 0) {
        return refuse(EINVAL);
    }
    if (wanted.channel && !device.config.completion_events) return refuse(EOPNOTSUPP);
    if (wanted.channel && wanted.channel->context != context) {
        return refuse(violation("ibv_create_cq: the channel belongs to another context"));
    }
    auto& queue = create_object<CompletionQueue>();
    queue.context = context;
    queue.channel = wanted.channel;
    queue.cq_context = wanted.cq_context;
    queue.cqe =
        static_cast<int>(device.is(Family::mlx5) ? std::bit_ceil(wanted.cqe + 1) - 1 : wanted.cqe);
    queue.cqe_bytes = device.config.cqe_bytes;
    install_readers(queue, wanted.wc_flags);
    ++context_of(context).users;
    if (queue.channel) ++static_cast<Channel*>(queue.channel)->users;
    return &queue;
}

void report_overrun(CompletionQueue& queue) {
    queue.overrun = true;
    violation(cat("a completion queue of ", queue.cqe, " entries overran"));
    raise_event(queue.context, {{.cq = queue.plain()}, IBV_EVENT_CQ_ERR}, &queue);
}

void add_completion(CompletionQueue& queue, Completion completion, bool solicited) {
    if (queue.overrun) return;
    if (queue.ring) {
        violation(
            "a request posted through the library completes on a direct queue, which never "
            "frees its slot");
        return;
    }
    if (queue.entries.size() == static_cast<std::size_t>(queue.cqe)) return report_overrun(queue);
    ibv_wc& entry = completion.entry;
    const bool failed = entry.status != IBV_WC_SUCCESS;
    if (failed) {
        // Only wr_id, status, qp_num and vendor_err are valid, so the rest misleads on purpose.
        entry.opcode = random_below(2) == 0 ? IBV_WC_SEND : IBV_WC_RECV;
        entry.byte_len = 0xdeadbeef;
    }
    queue.entries.push(std::move(completion));
    notify_if_armed(queue, solicited || failed);
}

// mlx5 removes the completions of a destroyed queue pair. Soft-RoCE and EFA leave them.
void orphan_completions(CompletionQueue& queue, std::uint32_t queue_pair) {
    const bool removes = device_of(queue.context).is(Family::mlx5);
    for (std::size_t left = queue.entries.size(); left > 0; --left) {
        Completion completion = std::move(queue.entries.front());
        queue.entries.pop();
        completion.orphaned |= completion.entry.qp_num == queue_pair;
        if (completion.orphaned && removes) {
            completion.slots->taken -= completion.releases;
        } else {
            queue.entries.push(std::move(completion));
        }
    }
}

extern "C" {

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int vector) {
    const auto lock = lock_fabric();
    ibv_cq_init_attr_ex wanted{};
    wanted.cqe = static_cast<std::uint32_t>(cqe);
    wanted.cq_context = cq_context;
    wanted.channel = channel;
    wanted.comp_vector = static_cast<std::uint32_t>(vector);
    CompletionQueue* queue = create_completion_queue(context, wanted);
    return queue ? queue->plain() : nullptr;
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
    const auto lock = lock_fabric();
    CompletionQueue& queue = model_of(cq);
    const Device& device = device_of(queue.context);
    if (device.is(Family::efa)) return EOPNOTSUPP;
    if (queue.ring) return violation("ibv_resize_cq moves the ring of a direct queue");
    const auto wanted = static_cast<std::uint32_t>(cqe);
    if (wanted == 0 || wanted > device.config.max_completions || wanted < queue.entries.size()) {
        return EINVAL;
    }
    if (const int error = injected_failure(Call::create_cq)) return error;
    queue.cqe = cqe;
    return 0;
}

int ibv_destroy_cq(ibv_cq* cq) {
    const auto lock = lock_fabric();
    CompletionQueue& queue = model_of(cq);
    if (const int error = check_destroyable("ibv_destroy_cq", &queue, queue)) return error;
    if (auto* channel = static_cast<Channel*>(queue.channel)) {
        channel->events.forget(queue);
        --channel->users;
    }
    context_of(queue.context).events.forget(queue);
    --context_of(queue.context).users;
    std::erase(fabric().direct_completion_queues, &queue);
    fabric().objects.erase(&queue);
    return 0;
}

}  // extern "C"

}  // namespace qpchain::device_model
