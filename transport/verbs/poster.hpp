// The ways of handing work requests to a device.
#pragma once

#include <memory>

#include "support/bytes.hpp"
#include "transport/verbs/handles.hpp"

namespace qpchain::verbs {

// Where a request goes, if its queue pair does not settle that.
struct Route {
    std::uint32_t srq_number = 0;  // XRC
    ibv_ah* address = nullptr;     // SRD, with the next two
    std::uint32_t qp_number = 0;
    std::uint32_t qkey = 0;
};

struct WorkRequest {
    std::uint64_t id = 0;
    ibv_wr_opcode opcode = IBV_WR_SEND_WITH_IMM;
    bool signalled = false;
    bool fenced = false;
    std::uint32_t immediate = 0;
    std::uint32_t remote_key = 0;
    std::uint64_t remote_address = 0;
    // The data is registered memory or, if that has no length, these two pieces, sent inline.
    ibv_sge memory{};
    Bytes inline_header{};
    Bytes inline_payload{};
    const Route* route = nullptr;  // need only last for the call
};

// The caller keeps within the queue's depth and inline size.
class Poster : Immovable {
public:
    virtual ~Poster() = default;

    virtual void add(const WorkRequest& request) = 0;
    // Starts the requests added since the last time, at least one, with one doorbell. Returns 0
    // or an errno.
    virtual int ring(bool signal_last) = 0;
};

// An operation on an aligned 64-bit word of the peer's. The old value lands in `memory`.
struct Mlx5Atomic {
    enum class Kind : std::uint8_t { fetch_and_add, compare_and_swap };

    Kind kind = Kind::fetch_and_add;
    std::uint64_t operand = 0;  // what is added or swapped in
    std::uint64_t expected = 0;
};

// Stalls its queue until the aligned 64-bit word in `memory`, read as big-endian, meets a
// condition.
struct Mlx5Wait {
    // The second is "the value is bigger than the word", inverted.
    enum class Condition : std::uint8_t { equal = 0x01, at_least = 0x12 };

    Condition condition = Condition::equal;
    std::uint64_t value = 0;
};

// With the entries that only an mlx5 ring has. Both ignore the request's opcode.
class WaitingPoster : public Poster {
public:
    virtual void add_atomic(const WorkRequest& request, const Mlx5Atomic& atomic) = 0;
    virtual void add_wait(const WorkRequest& request, const Mlx5Wait& wait) = 0;
};

// Through ibv_post_send.
std::unique_ptr<Poster> classic_poster(ibv_qp* pair);
// Through ibv_wr_*, for a queue pair made with send_ops_flags.
std::unique_ptr<Poster> extended_poster(ibv_qp* pair);

}  // namespace qpchain::verbs
