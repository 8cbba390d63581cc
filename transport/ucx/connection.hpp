// The endpoint to one peer, which all queue pairs to it share, and everything in flight on it.
#pragma once

#include <array>
#include <list>

#include "transport/ucx/socket_fill.hpp"
#include "transport/ucx/wire.hpp"
#include "transport/ucx/worker.hpp"

namespace qpchain::ucx {

class ConnectionUser {
public:
    // One frame of this post needs no more from this process.
    virtual void frame_left(Ticket ticket) = 0;
    virtual void connection_failed(const std::string& cause) = 0;

protected:
    ~ConnectionUser() = default;
};

// The post that a frame belongs to, if any.
struct Claim {
    ConnectionUser* user = nullptr;
    Ticket ticket = 0;
};

class Connection {
public:
    // Throws an Error if UCX cannot reach `address`.
    Connection(const Worker& worker, Bytes address, TransportCounters& counters);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    void attach(ConnectionUser& user) { users_.push_back(&user); }
    void detach(ConnectionUser& user);

    // Copies a frame, whose body is `first` and `second`, to the message that flush will send.
    void hold(FrameHeader header, Bytes first, Bytes second, Claim claim);
    void flush();
    // Sends a frame at once. `data` ends its body, and is read in place until the frame has left.
    void send_in_place(FrameHeader header, Bytes first, Bytes data, Claim claim);
    // Writes to the peer's memory, and sends `notice` when the data is there.
    void put(const Write& write, Bytes packed_key, ucp_mem_h mapping, const FrameHeader& notice,
             Claim claim);

    // A message of `bytes` has come from the peer, with this header in one of its frames.
    void note_arrival(std::size_t bytes, const FrameHeader& header) {
        fill_.note_arrival(bytes, header.read);
    }

    // From now on the end of the connection is no failure, and frames for it are dropped.
    void expect_departure() { departing_ = true; }
    bool is_idle() const { return in_flight_ == 0; }
    // Ends the connection. Afterwards UCX touches no memory for it.
    void sever(const std::string& cause);
    // Empty while it works.
    const std::string& failure() const { return failure_; }

private:
    struct Operation {
        Connection* connection = nullptr;
        std::list<Operation>::iterator position;
        Blob staging;  // only grows; `staged` bytes of it are used
        std::size_t staged = 0;
        std::array<ucp_dt_iov_t, 2> parts{};
        std::vector<Claim> claims;
        // For a put.
        Owned<ucp_rkey, &Library::ucp_rkey_destroy> key;
        FrameHeader notice;
    };

    Operation& new_operation();
    void stage(FrameHeader header, Bytes first, Bytes second, Claim claim);
    void send_held(Bytes tail);
    static ucp_request_param_t completion_to(Operation& operation);
    void started(Operation& operation, const char* call, ucs_status_ptr_t request);
    void finish(Operation& operation, const char* call, ucs_status_t status);
    void fail(const std::string& cause);
    void close(const std::string& cause);
    void await_cancellation() const;

    const Worker& worker_;
    TransportCounters& counters_;
    bool may_use_tcp_;
    SocketFill fill_;
    ucp_ep_h endpoint_ = nullptr;
    std::vector<ConnectionUser*> users_;
    std::list<Operation> operations_;
    std::list<Operation> spare_;
    Operation* held_ = nullptr;
    std::size_t in_flight_ = 0;
    bool departing_ = false;
    std::string failure_;
};

}  // namespace qpchain::ucx
