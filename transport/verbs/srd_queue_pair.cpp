#include "transport/verbs/srd_queue_pair.hpp"

#include <algorithm>

namespace qpchain::verbs {
namespace {

using Kind = PacketHeader::Kind;

constexpr std::uint32_t first_srd_sequence = -64U;

struct Pull {
    std::uint64_t source = 0;
    std::uint64_t target = 0;
    std::uint64_t bytes = 0;
    std::uint32_t source_key = 0;
    std::uint32_t target_key = 0;
};

// Where messages are put together: plain memory, which the device never sees.
class Reassembly final : public ReceiveQueue, Immovable {
public:
    struct Message {
        std::byte* data = nullptr;
        bool begun = false;
        std::uint32_t bytes = 0;
        std::uint32_t immediate = 0;
        std::uint64_t missing = 0;               // bytes; or for a pull, its reads and the answer
        std::shared_ptr<Registration> target{};  // of a pull
    };

    Reassembly(TransportCounters& counters, const QpAttributes& attributes)
        : counters_(counters),
          buffer_bytes_(attributes.buffer_bytes),
          messages_(attributes.receive_depth),
          memory_(messages_.size() * round_up(buffer_bytes_, 8)) {
        for (std::size_t i = 0; i < messages_.size(); ++i) {
            messages_[i].data = memory_.data() + i * round_up(buffer_bytes_, 8);
        }
        counters_.receive_memory_bytes += memory_.size();
    }
    ~Reassembly() override { counters_.receive_memory_bytes -= memory_.size(); }

    void post(std::uint32_t count) override { open_ = std::min(open_ + count, messages_.size()); }

    std::uint32_t buffer_bytes() const { return buffer_bytes_; }
    // Null if no receive is posted for it.
    Message* find(std::uint32_t sequence) {
        const std::uint32_t ahead = sequence - oldest_sequence_;
        return ahead < open_ ? &messages_[(oldest_ + ahead) % messages_.size()] : nullptr;
    }
    const Message* oldest_if_whole() const {
        const Message& message = messages_[oldest_];
        return message.begun && message.missing == 0 ? &message : nullptr;
    }
    void pop() {
        messages_[oldest_] = {.data = messages_[oldest_].data};
        oldest_ = (oldest_ + 1) % messages_.size();
        ++oldest_sequence_;
        --open_;
    }
    void reset() {
        while (open_ > 0) pop();
        oldest_sequence_ = first_srd_sequence;
    }

private:
    TransportCounters& counters_;
    std::uint32_t buffer_bytes_;
    std::vector<Message> messages_;
    Blob memory_;
    std::size_t oldest_ = 0;
    std::size_t open_ = 0;  // posted and not yet popped
    std::uint32_t oldest_sequence_ = first_srd_sequence;
};

class SrdQueuePair final : public VerbsQueuePair, SrdChannel {
public:
    SrdQueuePair(Resources& resources, SrdEndpoint& endpoint, const RemotePort& peer,
                 const QpAttributes& attributes, Reassembly& receives)
        : VerbsQueuePair(resources, peer, attributes),
          endpoint_(endpoint),
          receives_(receives),
          body_bytes_(std::min(resources.device.identity().mtu, peer.identity.mtu) -
                      sizeof(PacketHeader)) {
        address_.send_qp = address_.receive_qp = endpoint.qp_number();
        address_.channel = endpoint.open_channel(*this);
    }

    // What the peer's device does to this side's memory stops only with the registration.
    ~SrdQueuePair() override {
        broken_ = true;
        endpoint_.close_channel(address_.channel);
        receives_.reset();
        if (abandons_bulk() && resources_.srd->writes) {
            resources_.cache.revoke_all(Access::remote_write);
        }
        for (; !posts_.empty(); posts_.pop()) {
            const Post& post = posts_.front();
            if (post.pulled_key) resources_.cache.revoke(*post.pulled_key);
            if (post.notice) endpoint_.staging().give_back(post.notice);
        }
    }

    bool post_send(const Send& send) override {
        if (!accepts(send)) return post_when_broken();
        const std::size_t bytes = send.header.size() + send.payload.size();
        const std::size_t packets =
            std::max<std::size_t>(1, (bytes + body_bytes_ - 1) / body_bytes_);
        if (!reserve(packets)) return false;
        PacketHeader header{.sequence = add_post({.missing = packets}),
                            .immediate = send.immediate,
                            .message_bytes = static_cast<std::uint32_t>(bytes)};
        Bytes first = send.header;
        Bytes second = send.payload;
        for (const StagingBuffer& buffer : reserved_) {
            const Bytes from_first = cut(first, body_bytes_);
            const Bytes from_second = cut(second, body_bytes_ - from_first.size());
            queue_packet(buffer, header, from_first, from_second);
            header.offset += static_cast<std::uint32_t>(body_bytes_);
        }
        return true;
    }

    bool post_write(const Write& write) override {
        if (!accepts(write)) return post_when_broken();
        const Registration& region = source_of(write);
        const Pull transfer{.source = reinterpret_cast<std::uintptr_t>(write.source.data()),
                            .target = write.remote_address,
                            .bytes = write.source.size(),
                            .source_key = region.key(),
                            .target_key = remote_key_of(write)};
        if (!reserve(1)) return false;
        if (resources_.srd->writes) {
            const std::uint32_t sequence =
                add_post({.notice = reserved_.front(), .immediate = write.immediate});
            posts_.back().missing =
                1 + queue_pieces({.opcode = IBV_WR_RDMA_WRITE,
                                  .remote_key = transfer.target_key,
                                  .remote_address = transfer.target,
                                  .memory = {transfer.source, 0, region.local_key()}},
                                 transfer.bytes, sequence);
        } else {
            // The packet's own completion and the answer, in either order.
            const std::uint32_t sequence = add_post({.missing = 2, .pulled_key = region.key()});
            queue_packet(reserved_.front(),
                         {.kind = Kind::pull, .sequence = sequence, .immediate = write.immediate},
                         bytes_of(transfer));
        }
        return true;
    }

    void ring_doorbell() override {
        wants_doorbell_ = false;
        endpoint_.flush();
    }

    bool peek(Arrival& arrival, std::size_t header_bytes) override {
        const Reassembly::Message* message = receives_.oldest_if_whole();
        if (message == nullptr) return false;
        arrival = split_arrival({message->data, message->bytes}, header_bytes, message->immediate);
        return true;
    }

    void pop() override { receives_.pop(); }

private:
    struct Post {
        std::uint64_t missing = 0;  // completions and answers
        StagingBuffer notice{};     // for the empty message that follows an RDMA write
        std::uint32_t immediate = 0;
        std::optional<std::uint32_t> pulled_key{};  // until the peer has answered
    };

    static Bytes cut(Bytes& bytes, std::size_t most) {
        const Bytes front = bytes.first(std::min(most, bytes.size()));
        bytes = bytes.subspan(front.size());
        return front;
    }

    void connect_to(const Address& remote) override {
        route_ = endpoint_.route_to(peer_.identity, remote.receive_qp);
        remote_channel_ = remote.channel;
    }

    // Finds room for a post and fills reserved_, or does neither.
    bool reserve(std::size_t packets) {
        reserved_.clear();
        reserved_.reserve(packets);
        while (posts_.size() < send_depth_ && reserved_.size() < packets) {
            const StagingBuffer buffer = endpoint_.staging().take(posts_.empty());
            if (!buffer) break;
            reserved_.push_back(buffer);
        }
        if (reserved_.size() == packets) return true;
        for (const StagingBuffer& buffer : reserved_) endpoint_.staging().give_back(buffer);
        ring_doorbell();
        return false;
    }

    std::uint32_t add_post(const Post& post) {
        posts_.push(post);
        wants_doorbell_ = true;
        return first_srd_sequence + static_cast<std::uint32_t>(posted_++);
    }

    // Null unless it is in flight.
    Post* post_of(std::uint32_t sequence) {
        const std::uint32_t age =
            sequence - first_srd_sequence - static_cast<std::uint32_t>(retired_);
        return age < posts_.size() ? &posts_[age] : nullptr;
    }

    void queue_packet(StagingBuffer buffer, PacketHeader header, Bytes first = {},
                      Bytes second = {}) {
        header.process = address_.process;
        header.channel = remote_channel_;
        ibv_sge memory = buffer.fill(bytes_of(header), first);
        copy_bytes(buffer.data + memory.length, second);
        memory.length += static_cast<std::uint32_t>(second.size());
        endpoint_.queue({.channel = this,
                         .request = {.opcode = IBV_WR_SEND, .memory = memory, .route = &route_},
                         .staged = buffer,
                         .sequence = header.sequence,
                         .incoming = header.kind == Kind::pulled,
                         .last_word = header.kind == Kind::refused});
    }

    // Returns how many pieces the read or write took.
    std::uint64_t queue_pieces(WorkRequest request, std::uint64_t bytes, std::uint32_t sequence) {
        request.route = &route_;
        std::uint64_t pieces = 0;
        for (; bytes > 0; ++pieces) {
            request.memory.length = static_cast<std::uint32_t>(
                std::min<std::uint64_t>(bytes, resources_.srd->rdma_bytes));
            endpoint_.queue({.channel = this,
                             .request = request,
                             .sequence = sequence,
                             .incoming = request.opcode == IBV_WR_RDMA_READ});
            request.memory.addr += request.memory.length;
            request.remote_address += request.memory.length;
            bytes -= request.memory.length;
        }
        return pieces;
    }

    void answer(Kind kind, std::uint32_t sequence) {
        const StagingBuffer buffer = endpoint_.staging().take(true);
        if (!buffer) return fail("no memory can be registered to answer a write");
        queue_packet(buffer, {.kind = kind, .sequence = sequence});
    }

    void on_packet(const PacketHeader& header, Bytes body) override {
        if (header.process != peer_.identity.process) return;
        if (header.kind == Kind::refused) return fail("the peer refused access for a write");
        if (header.kind == Kind::pulled) {
            Post* post = post_of(header.sequence);
            if (post == nullptr || !post->pulled_key) return fail("an SRD answer fits no write");
            post->pulled_key.reset();
            return advance(*post, header.sequence);
        }
        Reassembly::Message* message = receives_.find(header.sequence);
        if (message == nullptr) return fail("a message came with no receive posted");
        const bool well_formed = header.kind == Kind::data ? place(*message, header, body)
                                                           : header.kind == Kind::pull &&
                                                                 start_pull(*message, header, body);
        if (!well_formed) fail("an SRD packet is malformed");
    }

    bool place(Reassembly::Message& message, const PacketHeader& header, Bytes body) {
        if (header.message_bytes > receives_.buffer_bytes() || message.target ||
            header.offset + std::uint64_t{body.size()} > header.message_bytes) {
            return false;
        }
        if (!std::exchange(message.begun, true)) {
            message.missing = message.bytes = header.message_bytes;
            message.immediate = header.immediate;
        }
        if (message.bytes != header.message_bytes || body.size() > message.missing) return false;
        copy_bytes(message.data + header.offset, body);
        message.missing -= body.size();
        if (message.missing == 0) resources_.stir(peer_.id);
        return true;
    }

    bool start_pull(Reassembly::Message& message, const PacketHeader& header, Bytes body) {
        const auto pull = take<Pull>(body);
        if (!pull || pull->bytes == 0 || message.begun || !connected_ || address_.bulk == 0 ||
            resources_.srd->writes || !resources_.srd->reads) {
            return false;
        }
        auto target = resources_.cache.find(pull->target_key);
        if (!target || target->access() != Access::remote_write ||
            !target->covers(pull->target, pull->bytes)) {
            answer(Kind::refused, header.sequence);
            fail("the peer was denied access for a write");
            return true;
        }
        message.missing = 1 + queue_pieces({.opcode = IBV_WR_RDMA_READ,
                                            .remote_key = pull->source_key,
                                            .remote_address = pull->source,
                                            .memory = {pull->target, 0, target->local_key()}},
                                           pull->bytes, header.sequence);
        message.begun = true;
        message.immediate = header.immediate;
        message.target = std::move(target);
        return true;
    }

    void on_done(const SrdOperation& operation) override {
        if (!operation.incoming) return advance(*post_of(operation.sequence), operation.sequence);
        Reassembly::Message& message = *receives_.find(operation.sequence);
        if (--message.missing == 1) answer(Kind::pulled, operation.sequence);
        if (message.missing == 0) resources_.stir(peer_.id);
    }

    void advance(Post& post, std::uint32_t sequence) {
        if (--post.missing == 1 && post.notice) {
            queue_packet(std::exchange(post.notice, {}),
                         {.sequence = sequence, .immediate = post.immediate});
        }
        for (; !posts_.empty() && posts_.front().missing == 0; posts_.pop()) ++retired_;
    }

    void on_failure(std::string_view cause) override { fail(cause); }
    bool is_broken() const override { return broken_; }

    SrdEndpoint& endpoint_;
    Reassembly& receives_;
    std::size_t body_bytes_;
    Route route_;
    std::uint32_t remote_channel_ = 0;
    Fifo<Post> posts_;  // not yet retired
    std::vector<StagingBuffer> reserved_;
};

}  // namespace

std::unique_ptr<ReceiveQueue> make_srd_receive_queue(Resources& resources,
                                                     const QpAttributes& attributes) {
    if (attributes.mode != ReceiveMode::per_peer) {
        throw resources.device.lacks(
            attributes.mode == ReceiveMode::xrc ? "XRC" : "shared receive queues (SRQ)");
    }
    if (attributes.receive_depth == 0) throw Error("a receive queue needs a depth of at least 1");
    return std::make_unique<Reassembly>(resources.counters, attributes);
}

std::unique_ptr<QueuePair> make_srd_queue_pair(Resources& resources, SrdEndpoint& endpoint,
                                               const RemotePort& peer,
                                               const QpAttributes& attributes,
                                               ReceiveQueue& receives) {
    return std::make_unique<SrdQueuePair>(resources, endpoint, peer, attributes,
                                          dynamic_cast<Reassembly&>(receives));
}

}  // namespace qpchain::verbs
