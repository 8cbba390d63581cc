// The one SRD queue pair of a process on AWS EFA.
//
// SRD delivers packets reliably but in any order, and a device has too few queue pairs to give one
// to each peer. So all of a process's traffic shares one, and each packet names the channel it is
// for. Packets are handled and their buffers posted again as soon as they are polled. A receiver
// that does not poll runs out of buffers; the device then refuses the packet but stays usable,
// and the packet goes to the back of the line, where it holds up no other peer.
#pragma once

#include "support/fifo.hpp"
#include "transport/verbs/poster.hpp"
#include "transport/verbs/receive_queue.hpp"

namespace qpchain::verbs {

// As long as EFA's inline limit, so that an empty message is one inline packet.
struct PacketHeader {
    enum class Kind : std::uint32_t {
        data,     // a piece of message `sequence`
        pull,     // message `sequence` is a write, to be fetched as the body describes
        pulled,   // the receiver has fetched write `sequence`
        refused,  // or it will not
    };

    std::uint64_t process = 0;  // the sender's
    std::uint32_t channel = 0;
    Kind kind = Kind::data;
    std::uint32_t sequence = 0;
    std::uint32_t immediate = 0;
    std::uint32_t offset = 0;  // of the body in the message
    std::uint32_t message_bytes = 0;
};

class SrdChannel;

// A packet, read or write. Every one is signalled.
struct SrdOperation {
    SrdChannel* channel = nullptr;
    WorkRequest request{};
    StagingBuffer staged{};
    std::uint32_t sequence = 0;
    bool incoming = false;   // serves a message from the peer
    bool last_word = false;  // goes out although the channel is broken
    bool probes = false;     // "receiver not ready" is as good an answer as any
    std::uint64_t refused_since = 0;
};

class SrdChannel {
public:
    virtual void on_packet(const PacketHeader& header, Bytes body) = 0;
    virtual void on_done(const SrdOperation& operation) = 0;
    virtual void on_failure(std::string_view cause) = 0;
    virtual bool is_broken() const = 0;

protected:
    ~SrdChannel() = default;
};

class SrdEndpoint final : Listener, Receiver {
public:
    explicit SrdEndpoint(Resources& resources);

    std::uint32_t qp_number() const { return qp_number_; }
    StagingPool& staging() const { return staging_; }
    // Kept until the transport closes.
    Route route_to(const Identity& peer, std::uint32_t qp_number);

    // Numbers are never reused.
    std::uint32_t open_channel(SrdChannel& channel);
    // Drops what the channel has queued, and waits for its reads and writes to end.
    void close_channel(std::uint32_t number) noexcept;

    // The request's route must last as long as the channel.
    void queue(const SrdOperation& operation);
    // Hands queued operations to the device, as far as there is room.
    void flush();
    // Replaces the receives that polling has used, and flushes.
    void after_poll();

private:
    void on_completion(const ibv_wc& completion, std::uint32_t index) override;
    void on_event(const ibv_async_event& event) override;
    void on_device_failure(const std::string& cause) override { fail(cause); }
    void on_arrival(std::uint32_t buffer) override;
    void on_receive_failure(std::string_view cause) override { fail(cause); }
    bool wants_failures() const override { return !stopped_; }

    void create_pair();
    void activate_pair();
    bool transfers_for(const SrdChannel* channel) const;
    void discard(const SrdOperation& operation);
    void fail(std::string_view cause);

    Resources& resources_;
    std::uint32_t inline_bytes_;
    StagingPool& staging_;
    std::vector<SrdOperation> in_flight_;  // one for each place in the send queue
    std::vector<std::uint32_t> vacant_;
    Fifo<SrdOperation> waiting_;
    std::vector<SrdChannel*> channels_;
    std::unordered_map<std::uint64_t, Handle<ibv_ah>> addresses_;  // by GID
    VerbsReceiveQueue packets_;
    CompletionLease lease_;
    QpBudget::Claim claim_;
    Handle<ibv_qp> pair_;
    std::unique_ptr<Poster> poster_;
    std::uint32_t qp_number_ = 0;
    std::uint32_t receives_used_ = 0;
    bool stopped_ = false;
    std::string failure_;
};

}  // namespace qpchain::verbs
