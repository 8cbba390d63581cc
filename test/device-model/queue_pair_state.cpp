// The states of a queue pair, and the attributes that each change of state needs and allows.
#include <bit>
#include <optional>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

struct Transition {
    int required = 0;
    int optional = 0;
};

std::optional<Transition> connected_transition(ibv_qp_state from, ibv_qp_state to) {
    constexpr int initial = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    constexpr int while_running = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
    if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) return Transition{initial, 0};
    if (from == IBV_QPS_INIT && to == IBV_QPS_INIT) return Transition{0, initial};
    if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
        return Transition{IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                          IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX};
    }
    if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
        return Transition{IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                              IBV_QP_MAX_QP_RD_ATOMIC,
                          while_running};
    }
    if (from == IBV_QPS_RTS && to == IBV_QPS_RTS) return Transition{0, while_running};
    return std::nullopt;
}

std::optional<Transition> datagram_transition(ibv_qp_state from, ibv_qp_state to) {
    constexpr int initial = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    constexpr int while_running = IBV_QP_CUR_STATE | IBV_QP_QKEY;
    if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) return Transition{initial, 0};
    if (from == IBV_QPS_INIT && to == IBV_QPS_INIT) return Transition{0, initial};
    if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
        return Transition{0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY};
    }
    if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
        return Transition{IBV_QP_SQ_PSN, while_running | IBV_QP_RNR_RETRY};
    }
    if (from == IBV_QPS_RTS && to == IBV_QPS_RTS) return Transition{0, while_running};
    return std::nullopt;
}

// Each half of an XRC connection ignores the attributes of the other half.
int ignored_attributes(ibv_qp_type type) {
    if (type == IBV_QPT_XRC_SEND) return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    if (type != IBV_QPT_XRC_RECV) return 0;
    return IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
}

int check_transition(const QueuePair& queue_pair, ibv_qp_state to, int mask) {
    static constexpr std::array states{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR", "?"};
    const ibv_qp_state from = queue_pair.state();
    auto rule =
        queue_pair.is_datagram() ? datagram_transition(from, to) : connected_transition(from, to);
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) rule = Transition{};
    const auto refuse_for = [&](const std::string& why) {
        return violation(cat(queue_pair.name(), ": ", states[from], " to ", states[to & 7], why));
    };
    if (!rule) return refuse_for(" is no transition");
    if (const int missing = rule->required & ~mask & ~ignored_attributes(queue_pair.type)) {
        return refuse_for(cat(" lacks the attribute mask ", missing));
    }
    if (const int extra = mask & ~(rule->required | rule->optional | IBV_QP_STATE)) {
        return refuse_for(cat(" does not take the attribute mask ", extra));
    }
    return 0;
}

ibv_qp_attr with_changes(ibv_qp_attr now, const ibv_qp_attr& wanted, int mask) {
    const auto copy = [&]<class Field>(int bit, Field ibv_qp_attr::*field) {
        if (mask & bit) now.*field = wanted.*field;
    };
    copy(IBV_QP_STATE, &ibv_qp_attr::qp_state);
    copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
    copy(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
    copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
    copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
    copy(IBV_QP_AV, &ibv_qp_attr::ah_attr);
    copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
    copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
    copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
    copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
    copy(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
    copy(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
    copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
    copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
    copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
    copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
    return now;
}

const char* value_out_of_range(Device& device, const ibv_qp_attr& next, int mask) {
    const Port* port = device.port(next.port_num);
    if ((mask & IBV_QP_PORT) && !port) return "port_num";
    if ((mask & IBV_QP_AV) && next.ah_attr.port_num != next.port_num) return "ah_attr.port_num";
    if ((mask & IBV_QP_PATH_MTU) &&
        (next.path_mtu < IBV_MTU_256 || next.path_mtu > std::countr_zero(port->mtu) - 7)) {
        return "path_mtu";
    }
    if ((mask & IBV_QP_PKEY_INDEX) && next.pkey_index >= port->pkeys.size()) return "pkey_index";
    if (next.qkey >> 31) return "qkey";  // a privileged one
    if (next.timeout > 31) return "timeout";
    if (next.min_rnr_timer > 31) return "min_rnr_timer";
    if (next.retry_cnt > 7) return "retry_cnt";
    if (next.rnr_retry > 7 || ((mask & IBV_QP_RNR_RETRY) && !device.config.rnr_retry)) {
        return "rnr_retry";
    }
    if (next.max_rd_atomic > max_outstanding_reads) return "max_rd_atomic";
    if (next.max_dest_rd_atomic > max_outstanding_reads) return "max_dest_rd_atomic";
    return next.dest_qp_num > low_24_bits ? "dest_qp_num" : nullptr;
}

void return_to_reset(QueuePair& queue_pair) {
    const ibv_qp_cap cap = queue_pair.attributes.cap;
    queue_pair.attributes = {};
    queue_pair.attributes.cap = cap;
    queue_pair.requests.clear();
    queue_pair.receives.posted.clear();
    queue_pair.unsignalled = 0;
    queue_pair.send_slots = std::make_shared<Slots>(Slots{cap.max_send_wr, 0});
    queue_pair.receives.slots = std::make_shared<Slots>(Slots{cap.max_recv_wr, 0});
}

}  // namespace

void enter_error_state(QueuePair& queue_pair) {
    if (queue_pair.state() == IBV_QPS_ERR) return;
    queue_pair.attributes.qp_state = IBV_QPS_ERR;
    flush_receives(queue_pair);
    if (queue_pair.shared) raise_event(queue_pair, IBV_EVENT_QP_LAST_WQE_REACHED);
    // Its sends are flushed when their turn comes.
    schedule(queue_pair);
}

extern "C" {

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
    const auto lock = lock_fabric();
    QueuePair& queue_pair = *model_of(qp).queue_pair;
    mask &= ~ignored_attributes(queue_pair.type);
    const ibv_qp_attr next = with_changes(queue_pair.attributes, *attr, mask);
    // A queue pair can break at any moment, so the program is not to blame for this one.
    if (queue_pair.state() == IBV_QPS_ERR && next.qp_state != IBV_QPS_ERR &&
        next.qp_state != IBV_QPS_RESET) {
        return EINVAL;
    }
    if (const int error = check_transition(queue_pair, next.qp_state, mask)) return error;
    if (const char* field = value_out_of_range(*queue_pair.device, next, mask)) {
        return violation(cat(queue_pair.name(), ": ", field, " is out of range"));
    }
    if (const int error = injected_failure(Call::modify_qp)) return error;
    if (mask & IBV_QP_AV) {
        if (const int error = resolve(*queue_pair.device, next.ah_attr, queue_pair.destination)) {
            return error;
        }
    }
    if (next.qp_state == IBV_QPS_ERR) {
        enter_error_state(queue_pair);
    } else if (next.qp_state == IBV_QPS_RESET) {
        return_to_reset(queue_pair);
    } else {
        queue_pair.attributes = next;
    }
    qp->state = next.qp_state;
    return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int, ibv_qp_init_attr* init_attr) {
    const auto lock = lock_fabric();
    const QueuePair& queue_pair = *model_of(qp).queue_pair;
    *attr = queue_pair.attributes;
    attr->cur_qp_state = qp->state = queue_pair.state();
    *init_attr = {qp->qp_context, qp->send_cq,     qp->recv_cq,          qp->srq,
                  attr->cap,      queue_pair.type, queue_pair.signal_all};
    return 0;
}

}  // extern "C"

}  // namespace qpchain::device_model
