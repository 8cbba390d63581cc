// Carries out requests on RC and XRC connections: one at a time and in order on each, with the
// completions, events and error states that the InfiniBand specification gives both ends.
#include <algorithm>
#include <cstring>
#include <optional>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

// No status means that the request waits.
using Outcome = std::optional<ibv_wc_status>;

// Where a request arrives. With XRC, the shared queue that it names decides all but the first.
struct Responder {
    QueuePair& queue_pair;
    SharedQueue* shared = queue_pair.shared;
    ibv_pd* domain = queue_pair.domain;
    CompletionQueue* completions = queue_pair.receive_completions;

    ReceiveQueue& receives() const { return shared ? shared->receives : queue_pair.receives; }

    ibv_wc_status break_with(ibv_event_type event, ibv_wc_status for_sender) const {
        raise_event(queue_pair, event);
        enter_error_state(queue_pair);
        return for_sender;
    }
};

const char* fault_in_connection(const QueuePair& sender, const QueuePair& peer) {
    if (peer.state() < IBV_QPS_RTR) return "has not reached RTR";
    if (peer.type != (sender.type == IBV_QPT_RC ? IBV_QPT_RC : IBV_QPT_XRC_RECV)) {
        return "is of the wrong type";
    }
    if (&peer.port() != sender.destination || peer.destination != &sender.port() ||
        peer.attributes.dest_qp_num != sender.number) {
        return "is connected elsewhere";
    }
    if ((peer.attributes.rq_psn ^ sender.attributes.sq_psn) & low_24_bits) {
        return "expects another packet sequence number";
    }
    return peer.attributes.path_mtu != sender.attributes.path_mtu ? "has another MTU" : nullptr;
}

// The top bit is full membership, which at least one end needs.
bool keys_match(std::uint16_t one, std::uint16_t other) {
    return ((one ^ other) & 0x7fff) == 0 && (one & 0x7fff) != 0 && ((one | other) & 0x8000) != 0;
}

// The queue pair that would acknowledge the sender's packets, if any.
QueuePair* find_responder(const QueuePair& sender, const Request& request) {
    const Port* to = sender.destination;
    const std::uint64_t mtu = 128U << sender.attributes.path_mtu;
    if (!to || !packets_cross(sender.port(), *to, std::min(request.bytes(), mtu))) return nullptr;
    const auto found = to->device->queue_pairs.find(sender.attributes.dest_qp_num);
    if (found == to->device->queue_pairs.end()) return nullptr;
    QueuePair& peer = *found->second;
    if (peer.state() == IBV_QPS_ERR) return nullptr;
    const char* fault = fault_in_connection(sender, peer);
    if (fault) violation(cat(sender.name(), " sends to ", peer.name(), ", which ", fault));
    return fault || !keys_match(sender.pkey(), peer.pkey()) ? nullptr : &peer;
}

bool select_xrc_queue(const QueuePair& sender, const Request& request, Responder& responder) {
    const Device& device = *responder.queue_pair.device;
    const std::uint32_t number = request.xrc_queue;
    const auto found = device.xrc_queues.find(number);
    if (found == device.xrc_queues.end() ||
        found->second->xrc->domain != responder.queue_pair.xrc_domain) {
        const bool destroyed = found == device.xrc_queues.end() && number >= first_number &&
                               number < device.next_xrc_queue;
        if (!destroyed) {
            violation(cat(sender.name(), ": remote_srqn ", number, " is not in the XRC domain"));
        }
        return false;
    }
    responder.shared = found->second;
    responder.domain = found->second->pd;
    responder.completions = found->second->completions;
    return true;
}

// Uses the next receive for a send's data or a write's notice.
ibv_wc_status deliver(const QueuePair& sender, const Request& request, const Responder& responder,
                      Bytes data) {
    land_late_writes(responder.queue_pair);
    ReceiveQueue& queue = responder.receives();
    const Receive receive = queue.posted.front();
    queue.posted.pop();
    if (responder.shared) check_limit(*responder.shared);

    Completion completion{.slots = queue.slots};
    ibv_wc& entry = completion.entry;
    entry.wr_id = receive.id;
    entry.opcode = request.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
    entry.byte_len = static_cast<std::uint32_t>(data.size());
    entry.qp_num = responder.queue_pair.number;
    entry.imm_data = request.immediate;
    entry.wc_flags = request.has_immediate() ? IBV_WC_WITH_IMM : 0;
    ibv_wc_status for_sender = IBV_WC_SUCCESS;
    if (request.is_send()) {
        ibv_pd* domain = responder.shared ? responder.shared->pd : responder.domain;
        if (data.size() > receive.segments.bytes()) {
            violation(cat(sender.name(), " sends ", data.size(), " bytes into a receive of ",
                          receive.segments.bytes()));
            entry.status = IBV_WC_LOC_LEN_ERR;
            for_sender = IBV_WC_REM_INV_REQ_ERR;
        } else if (!scatter(responder.queue_pair, domain, receive.segments, data)) {
            entry.status = IBV_WC_LOC_PROT_ERR;
            for_sender = IBV_WC_REM_OP_ERR;
        }
    }
    add_completion(*responder.completions, std::move(completion),
                   request.flags & IBV_SEND_SOLICITED);
    if (for_sender != IBV_WC_SUCCESS) enter_error_state(responder.queue_pair);
    return for_sender;
}

void apply_atomic(const Request& request, std::byte* target) {
    std::uint64_t value = 0;
    std::memcpy(&value, target, sizeof value);
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        value += request.compare_or_add;
    } else if (value == request.compare_or_add) {
        value = request.swap;
    }
    std::memcpy(target, &value, sizeof value);
}

// A write takes `data`; a read or an atomic leaves its response there.
ibv_wc_status access_memory(const QueuePair& sender, const Request& request,
                            const Responder& responder, Blob& data) {
    const ibv_qp_attr& peer = responder.queue_pair.attributes;
    const unsigned access = request.is_write()    ? IBV_ACCESS_REMOTE_WRITE
                            : request.is_atomic() ? IBV_ACCESS_REMOTE_ATOMIC
                                                  : IBV_ACCESS_REMOTE_READ;
    const char* fault = nullptr;
    if (!(peer.qp_access_flags & access)) {
        fault = "the peer's qp_access_flags forbid the operation";
    } else if (!request.is_write() && (sender.attributes.max_rd_atomic == 0 ||
                                       sender.attributes.max_rd_atomic > peer.max_dest_rd_atomic)) {
        fault = "max_rd_atomic is 0 or over the peer's max_dest_rd_atomic";
    } else if (request.is_atomic() && (request.remote_address % 8 != 0 || request.bytes() != 8)) {
        fault = "an atomic takes 8 aligned bytes";
    }
    if (fault) {
        violation(cat(sender.name(), ": ", fault));
        return responder.break_with(IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);
    }
    // The key of an empty access is not looked at.
    if (request.bytes() == 0) return IBV_WC_SUCCESS;
    std::byte* target = translate(sender, responder.domain, request.remote_key,
                                  request.remote_address, request.bytes(), access);
    if (!target) return responder.break_with(IBV_EVENT_QP_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR);
    if (request.is_write()) {
        write_remotely(responder.queue_pair, request.remote_key, target, data);
        sender.device->counts.written_bytes += data.size();
        if (!request.has_immediate()) fabric().counts.plain_write_bytes += data.size();
    } else {
        land_late_writes(responder.queue_pair);
        data.assign(target, target + request.bytes());
        if (request.is_atomic()) apply_atomic(request, target);
    }
    return IBV_WC_SUCCESS;
}

// "Bigger" means that the value is bigger than the word. 4 and 5 are the signed forms of 2 and 3.
Outcome look_at_word(const QueuePair& sender, const WaitOnData& wait) {
    const std::byte* place = translate(sender, sender.domain, wait.key, wait.address, 8, 0);
    if (!place) return IBV_WC_LOC_PROT_ERR;
    std::uint64_t word = 0;
    std::memcpy(&word, place, sizeof word);
    if (sender.device->config.wait_on_data == DeviceConfig::WaitOnData::big_endian)
        word = be64toh(word);
    word &= wait.mask;
    const std::uint64_t value = wait.value & wait.mask;
    const auto ahead = static_cast<std::int64_t>(value - word);
    const std::array<bool, 6> holds{true,         value == word, value > word,
                                    word > value, ahead > 0,     0 > ahead};
    const bool is_inverted = (wait.condition & 0x10) != 0;
    return holds[wait.condition & 0xf] != is_inverted ? IBV_WC_SUCCESS : Outcome{};
}

Outcome carry_out(QueuePair& sender, Request& request, Blob& data) {
    if (sender.state() == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
    if (request.malformed) return IBV_WC_LOC_QP_OP_ERR;
    if (request.no_operation) return IBV_WC_SUCCESS;
    if (request.wait) return look_at_word(sender, *request.wait);
    if (request.bytes() > sender.port().max_message) {
        violation(cat(sender.name(), ": ", request.bytes(), " bytes are over max_msg_sz"));
        return IBV_WC_LOC_LEN_ERR;
    }
    QueuePair* peer = find_responder(sender, request);
    // A timeout of 0 never expires.
    if (!peer) return sender.attributes.timeout == 0 ? Outcome{} : IBV_WC_RETRY_EXC_ERR;
    const ibv_ah_attr& route = sender.attributes.ah_attr;
    fabric().latest_marking = {sender.pkey(), route.sl, route.grh.traffic_class};
    Responder responder{*peer};
    if (sender.type == IBV_QPT_XRC_SEND && !select_xrc_queue(sender, request, responder)) {
        return responder.break_with(IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);
    }
    const bool needs_receive = request.is_send() || request.has_immediate();
    if (needs_receive && responder.receives().posted.empty()) {
        const bool gives_up = out_of_rnr_retries(request, sender.attributes.rnr_retry,
                                                 peer->attributes.min_rnr_timer);
        return gives_up ? IBV_WC_RNR_RETRY_EXC_ERR : Outcome{};
    }
    if ((request.is_send() || request.is_write()) && !gather(sender, request, data)) {
        return IBV_WC_LOC_PROT_ERR;
    }
    if (!request.is_send()) {
        const ibv_wc_status status = access_memory(sender, request, responder, data);
        if (status != IBV_WC_SUCCESS) return status;
    }
    return needs_receive ? deliver(sender, request, responder, data) : IBV_WC_SUCCESS;
}

ibv_wc_opcode completion_opcode(const Request& request) {
    if (request.is_send()) return IBV_WC_SEND;
    if (request.is_write()) return IBV_WC_RDMA_WRITE;
    if (request.opcode == IBV_WR_RDMA_READ) return IBV_WC_RDMA_READ;
    return request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
}

}  // namespace

bool execute_next(QueuePair& sender) {
    if (sender.requests.empty() && !(sender.ring && fetch_from_ring(sender))) return false;
    if (sender.is_datagram()) return execute_datagram(sender);
    Request& request = sender.requests.front();
    Blob data;
    Outcome status = carry_out(sender, request, data);
    if (!status) return false;

    Bytes response;
    if (status == IBV_WC_SUCCESS && !request.is_send() && !request.is_write()) {
        // An mlx5 device can put a short response in the completion instead.
        if (sender.ring && sender.scatters_responses && data.size() <= 32) {
            response = data;
        } else if (!scatter(sender, sender.domain, request.segments, data)) {
            status = IBV_WC_LOC_PROT_ERR;
        }
    }
    complete_request(sender, request, *status, response);
    sender.requests.pop();
    if (status != IBV_WC_SUCCESS) enter_error_state(sender);
    return true;
}

void complete_request(QueuePair& sender, const Request& request, ibv_wc_status status,
                      Bytes response) {
    if (sender.ring && !sender.posted_by_library) {
        return complete_in_ring(sender, request, status, response);
    }
    ++sender.unsignalled;
    if (status == IBV_WC_SUCCESS && !sender.signal_all && !(request.flags & IBV_SEND_SIGNALED)) {
        return;
    }
    Completion completion{.slots = sender.send_slots,
                          .releases = std::exchange(sender.unsignalled, 0)};
    completion.entry.wr_id = request.id;
    completion.entry.status = status;
    completion.entry.qp_num = sender.number;
    // The EFA provider of rdma-core 44 reports a read as a send.
    completion.entry.opcode = sender.is_datagram() ? IBV_WC_SEND : completion_opcode(request);
    add_completion(*sender.send_completions, std::move(completion), false);
}

}  // namespace qpchain::device_model
