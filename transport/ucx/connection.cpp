#include "transport/ucx/connection.hpp"

#include <algorithm>
#include <utility>

#include "support/error.hpp"
#include "transport/ucx/thread_state.hpp"

namespace qpchain::ucx {
namespace {

constexpr std::size_t max_spare_operations = 16;
// Cancelling involves no peer, so this limit is only a guard against a fault in UCX.
constexpr unsigned cancel_ms = 5000;

}  // namespace

Connection::Connection(const Worker& worker, Bytes address, TransportCounters& counters)
    : worker_(worker), counters_(counters), may_use_tcp_(worker.tcp_devices() > 0) {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.arg = this;
    params.err_handler.cb = [](void* connection, ucp_ep_h, ucs_status_t status) noexcept {
        static_cast<Connection*>(connection)->fail(describe_failure("UCX endpoint", status));
    };
    const FloatingPointGuard floating_point;
    const ucs_status_t status = library.ucp_ep_create(worker.handle(), &params, &endpoint_);
    if (status != UCS_OK) throw Error(describe_failure("ucp_ep_create", status));
}

// No progress unless needed: if the peer's connection request came in now, UCX 1.13 would make a
// new endpoint to answer it, and fail an assertion on destroying the worker with the answer unsent.
Connection::~Connection() {
    close("closed");
    await_cancellation();
}

void Connection::detach(ConnectionUser& user) {
    std::erase(users_, &user);
    for (Operation& operation : operations_) {
        std::erase_if(operation.claims, [&](const Claim& claim) { return claim.user == &user; });
    }
}

Connection::Operation& Connection::new_operation() {
    if (spare_.empty()) spare_.emplace_back();
    operations_.splice(operations_.begin(), spare_, spare_.begin());
    Operation& operation = operations_.front();
    operation.connection = this;
    operation.position = operations_.begin();
    return operation;
}

void Connection::stage(FrameHeader header, Bytes first, Bytes second, Claim claim) {
    header.read = fill_.read();
    if (held_ && held_->staged + sizeof header + header.body_bytes > preferred_message_bytes) {
        flush();
    }
    if (!held_) held_ = &new_operation();
    const std::size_t end = held_->staged + sizeof header + first.size() + second.size();
    if (end > held_->staging.size()) held_->staging.resize(end);
    if (claim.user) held_->claims.push_back(claim);
    for (const Bytes part : {bytes_of(header), first, second}) {
        std::copy(part.begin(), part.end(), held_->staging.data() + held_->staged);
        held_->staged += part.size();
    }
}

void Connection::hold(FrameHeader header, Bytes first, Bytes second, Claim claim) {
    header.body_bytes = static_cast<std::uint32_t>(first.size() + second.size());
    stage(header, first, second, claim);
}

void Connection::flush() {
    if (held_) send_held({});
}

void Connection::send_in_place(FrameHeader header, Bytes first, Bytes data, Claim claim) {
    header.body_bytes = static_cast<std::uint32_t>(first.size() + data.size());
    stage(header, first, {}, claim);
    send_held(data);
}

// UCP takes its short path only for contiguous data. But UCX's TCP transport calls a short message
// complete while a full socket leaves the rest in its own buffer, where it stays until this process
// next polls. So unless the socket is known to have room, the message is a vector even when it has
// one part. That goes by the zero-copy path, which completes only when the socket has it all.
void Connection::send_held(Bytes tail) {
    Operation& operation = *std::exchange(held_, nullptr);
    if (!failure_.empty()) return finish(operation, "", UCS_ERR_CANCELED);
    ucp_request_param_t params = completion_to(operation);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_AM_SEND_FLAG_EAGER;
    const void* data = operation.staging.data();
    std::size_t count = operation.staged;
    fill_.note_send(operation.staged + tail.size());
    // What is in flight may be a put, which the count leaves out.
    if (!tail.empty() || (may_use_tcp_ && !(is_idle() && fill_.is_low()))) {
        operation.parts = {{{operation.staging.data(), operation.staged},
                            {const_cast<std::byte*>(tail.data()), tail.size()}}};
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = ucp_dt_make_iov();
        data = operation.parts.data();
        count = tail.empty() ? 1 : 2;
    }
    ++counters_.doorbells;
    started(
        operation, "ucp_am_send_nbx",
        library.ucp_am_send_nbx(endpoint_, frames_message_id, nullptr, 0, data, count, &params));
}

// A fence would save the round trip of the flush, but orders nothing between the rails of an
// endpoint in UCP 1.13, and blocks in later versions.
void Connection::put(const Write& write, Bytes packed_key, ucp_mem_h mapping,
                     const FrameHeader& notice, Claim claim) {
    Operation& operation = new_operation();
    operation.claims.push_back(claim);
    operation.notice = notice;
    if (!failure_.empty()) return finish(operation, "", UCS_ERR_CANCELED);
    ucp_rkey_h key = nullptr;
    const ucs_status_t status = library.ucp_ep_rkey_unpack(endpoint_, packed_key.data(), &key);
    if (status != UCS_OK) return finish(operation, "ucp_ep_rkey_unpack", status);
    operation.key.reset(key);

    ucp_request_param_t params{};
    params.op_attr_mask = mapping ? UCP_OP_ATTR_FIELD_MEMH : 0;
    params.memh = mapping;
    ++counters_.doorbells;
    ucs_status_ptr_t request = library.ucp_put_nbx(
        endpoint_, write.source.data(), write.source.size(), write.remote_address, key, &params);
    if (UCS_PTR_IS_ERR(request)) return finish(operation, "ucp_put_nbx", UCS_PTR_STATUS(request));
    if (request) library.ucp_request_free(request);
    params = completion_to(operation);
    started(operation, "ucp_ep_flush_nbx", library.ucp_ep_flush_nbx(endpoint_, &params));
}

ucp_request_param_t Connection::completion_to(Operation& operation) {
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = &operation;
    params.cb.send = [](void* request, ucs_status_t status, void* user_data) noexcept {
        Operation& done = *static_cast<Operation*>(user_data);
        library.ucp_request_free(request);
        --done.connection->in_flight_;
        done.connection->finish(done, done.key ? "ucp_put_nbx" : "ucp_am_send_nbx", status);
    };
    return params;
}

void Connection::started(Operation& operation, const char* call, ucs_status_ptr_t request) {
    if (UCS_PTR_IS_PTR(request)) {
        ++in_flight_;
    } else {
        finish(operation, call, UCS_PTR_STATUS(request));
    }
}

void Connection::finish(Operation& operation, const char* call, ucs_status_t status) {
    if (status != UCS_OK) fail(describe_failure(call, status));
    if (status == UCS_OK && operation.key) {
        hold(operation.notice, {}, {}, operation.claims.empty() ? Claim{} : operation.claims[0]);
        flush();
    } else if (status == UCS_OK || departing_) {
        for (const Claim& claim : operation.claims) claim.user->frame_left(claim.ticket);
    }
    operation.key.reset();
    operation.claims.clear();
    operation.staged = 0;
    // The spare ones of a connection hold one full message's worth of memory, and some small
    // change.
    if (!spare_.empty() && spare_.front().staging.size() > KiB) spare_.front().staging = Blob();
    spare_.splice(spare_.begin(), operations_, operation.position);
    if (spare_.size() > max_spare_operations) spare_.pop_back();
}

void Connection::fail(const std::string& cause) {
    if (!failure_.empty()) return;
    failure_ = cause;
    if (departing_) return;
    for (ConnectionUser* user : users_) user->connection_failed(failure_);
}

void Connection::sever(const std::string& cause) {
    close(cause);
    // UCX gives up the lanes from its progress loop.
    worker_.progress();
    await_cancellation();
}

// An orderly close would flush, which on TCP waits for a peer that may have stopped polling.
void Connection::close(const std::string& cause) {
    if (!endpoint_) return;
    fail(cause);
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_EP_CLOSE_FLAG_FORCE;
    ucs_status_ptr_t request = library.ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &params);
    if (UCS_PTR_IS_PTR(request)) library.ucp_request_free(request);
}

void Connection::await_cancellation() const {
    worker_.progress_until([this] { return is_idle(); }, cancel_ms);
}

}  // namespace qpchain::ucx
