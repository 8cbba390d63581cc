// What a device offers to the NIC executor: queues whose work requests wait on the device.
//
// The rules of transport.hpp on threads, errors and lifetimes hold here too. Transport::poll
// collects the queues' completions. A queue dies before any memory that its requests name.
#pragma once

#include "transport/transport.hpp"

namespace qpchain {

// With a local key or a remote one.
struct DeviceAddress {
    std::uint64_t address = 0;
    std::uint64_t key = 0;

    DeviceAddress operator+(std::uint64_t bytes) const { return {address + bytes, key}; }
};

// Writes to it land in order. The device loses its access when this is destroyed.
class OffloadMemory {
public:
    virtual ~OffloadMemory() = default;

    // The program has given some of its pages back, so the device has others than the CPU.
    virtual bool is_stale() { return false; }

    std::byte* data = nullptr;
    DeviceAddress local;
    DeviceAddress remote;
};

struct OffloadRequest {
    enum class Kind : std::uint8_t {
        send,          // empty; held until the peer has posted a receive
        read,          // remote -> local
        write,         // local -> remote
        write_notice,  // likewise, and uses a receive
        // Only on a queue that waits on data. Flags and counters are aligned words that begin at 0.
        // A flag is only for set_flag and await_flag, and a counter only for the other two.
        set_flag,     // remote = value
        await_flag,   // until local >= value
        add,          // remote += 1, with local as a spare word
        await_count,  // until local == value
    };

    Kind kind = Kind::send;
    bool is_fenced = false;
    DeviceAddress local{};
    DeviceAddress remote{};
    std::uint64_t bytes = 0;
    std::uint64_t value = 0;
};

// Hears of completions and of failure, inside Transport::poll or the destructor of any queue.
class OffloadObserver {
public:
    virtual void on_queue_change() noexcept = 0;

protected:
    ~OffloadObserver() = default;
};

// A reliable connection with no flow control: the caller keeps within its two depths. Destroying it
// cancels what waits, and nothing is written through it afterwards.
class OffloadQueue {
public:
    virtual ~OffloadQueue() = default;

    // At most max_address_bytes. It includes the port's identity.
    virtual Blob address() const = 0;
    virtual void connect(Bytes peer_address) = 0;

    virtual void post_receives(std::uint32_t count) = 0;
    virtual void add(const OffloadRequest& request) = 0;
    // Starts what has been added, if anything, with one doorbell.
    virtual void ring() = 0;

    // Totals. `completed` reaches `added` when all that was rung has finished.
    std::uint64_t added() const { return added_; }
    std::uint64_t completed() const { return completed_; }
    std::uint64_t received() const { return received_; }
    // Empty while it works.
    const std::string& failure() const { return failure_; }

protected:
    std::uint64_t added_ = 0;
    std::uint64_t completed_ = 0;
    std::uint64_t received_ = 0;
    std::string failure_;
};

// Its functions throw an Error when a cap on queues or on pinned memory is reached.
class OffloadDevice {
public:
    virtual ~OffloadDevice() = default;

    // Why it cannot; empty if it can. The first call of the second tests the device.
    virtual std::string gate_refusal() const = 0;
    virtual std::string wait_refusal() = 0;
    virtual std::uint64_t longest_write() const = 0;

    virtual std::unique_ptr<OffloadQueue> create_queue(const QpAttributes& attributes,
                                                       bool waits_on_data,
                                                       OffloadObserver* observer) = 0;
    // Zeroed, and open to every request of a peer's.
    virtual std::unique_ptr<OffloadMemory> allocate(std::size_t bytes) = 0;
    virtual std::unique_ptr<OffloadMemory> pin(Bytes memory, Access access) = 0;
    // For a caller that has only this device's queues to look after.
    virtual void poll() = 0;
};

}  // namespace qpchain
