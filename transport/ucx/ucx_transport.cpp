#include "transport/ucx/ucx_transport.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "support/error.hpp"
#include "support/text.hpp"
#include "transport/ucx/budget.hpp"
#include "transport/ucx/queue_pair.hpp"
#include "transport/ucx/thread_state.hpp"

namespace qpchain {
namespace ucx {
namespace {

constexpr const char* local_peer_refusal = "within a node, pml is faster";

bool uses_puts(UcxWrites writes, const Worker& worker) {
    return writes == UcxWrites::automatic ? worker.has_rdma() : writes == UcxWrites::put;
}

class UcxTransport final : public Transport {
public:
    UcxTransport(const UcxOptions& options, MemoryWatcher* watcher, Budget budget)
        : options_(options),
          budget_(budget),
          worker_(options, watcher),
          board_{counters_, Regions(worker_.context(), uses_puts(options.writes, worker_))} {
        capabilities_.remote_write = true;
        capabilities_.registers_freely = !board_.regions.are_mapped();
        // Asking first costs two more messages, each of them two system calls on TCP.
        if (!worker_.has_rdma()) capabilities_.eager_bytes = most_eager_bytes;
        ucp_am_handler_param_t handler{};
        handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                             UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        handler.id = frames_message_id;
        handler.flags = UCP_AM_FLAG_WHOLE_MSG;
        handler.cb = on_message;
        handler.arg = this;
        const ucs_status_t status =
            library.ucp_worker_set_am_recv_handler(worker_.handle(), &handler);
        if (status != UCS_OK)
            throw Error(describe_failure("ucp_worker_set_am_recv_handler", status));
    }

    std::string_view name() const override { return "ucx"; }

    std::string describe() const override {
        return cat("UCX ", library.ucp_get_version_string(), " on ", join(worker_.resources()),
                   "; writes by ", board_.regions.are_mapped() ? "put" : "message");
    }

    Blob identity() const override { return seal(worker_.address()); }

    void add_peer(PeerId peer, Bytes identity) override {
        const auto address = unseal(identity);
        if (!address || address->empty()) throw Error("the peer's ucx identity is malformed");
        if (std::binary_search(options_.local_peers.begin(), options_.local_peers.end(), peer))
            throw Error(local_peer_refusal);
        budget_.admit_peer(worker_.tcp_devices());
        connections_.try_emplace(peer, worker_, *address, counters_);
    }

    std::unique_ptr<ReceiveQueue> create_receive_queue(const QpAttributes& attributes) override {
        if (attributes.mode != ReceiveMode::per_peer) {
            throw UnsupportedRequest("the ucx transport has only per-peer receive queues");
        }
        return std::make_unique<UcxReceiveQueue>(attributes.buffer_bytes, counters_);
    }

    std::unique_ptr<QueuePair> create_queue_pair(PeerId peer, const QpAttributes& attributes,
                                                 ReceiveQueue& receives) override {
        const auto found = connections_.find(peer);
        if (found == connections_.end()) throw Error(cat("the ucx transport has no peer ", peer));
        if (!found->second.failure().empty()) throw Error(found->second.failure());
        return std::make_unique<UcxQueuePair>(board_, found->second, peer, attributes,
                                              static_cast<UcxReceiveQueue&>(receives));
    }

    MemoryHandle register_memory(Bytes memory, Access access) override {
        MemoryHandle region = board_.regions.add(memory, access);
        if (region) ++counters_.registrations;
        return region;
    }

    bool poll(std::vector<PeerId>& ready_peers) override {
        const bool moved = worker_.progress();
        if (board_.ready_peers.empty()) return moved;
        ready_peers.insert(ready_peers.end(), board_.ready_peers.begin(), board_.ready_peers.end());
        board_.ready_peers.clear();
        return true;
    }

    // UCP wakes only for what comes after a progress call that found nothing.
    bool arm() override {
        return !worker_.progress() && board_.ready_peers.empty() &&
               library.ucp_worker_arm(worker_.handle()) == UCS_OK;
    }

    int wake_descriptor() const override { return worker_.wake_descriptor(); }

    // Each end says that it will send no more, and reads on until the other has said so too.
    // Closing sooner could reset a connection whose socket is full, and UCX 1.13 aborts the peer
    // for that.
    void quiesce() override {
        board_.quiesced = true;
        for (const auto& [id, queue_pair] : board_.queue_pairs) {
            queue_pair->tell_peer(FrameKind::departed);
        }
        for (auto& [peer, connection] : connections_) {
            connection.expect_departure();
            connection.flush();
        }
        const auto is_idle = [](const auto& entry) { return entry.second.is_idle(); };
        const auto may_receive = [](const auto& entry) { return entry.second->may_receive(); };
        const auto is_drained = [&] {
            return std::all_of(connections_.begin(), connections_.end(), is_idle) &&
                   std::none_of(board_.queue_pairs.begin(), board_.queue_pairs.end(), may_receive);
        };
        worker_.progress_until(is_drained, options_.linger_ms);
    }

private:
    static ucs_status_t on_message(void* self, const void* /*header*/, std::size_t /*header_bytes*/,
                                   void* data, std::size_t bytes,
                                   const ucp_am_recv_param_t* params) noexcept {
        if (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) return UCS_ERR_UNSUPPORTED;
        static_cast<UcxTransport*>(self)->dispatch({static_cast<const std::byte*>(data), bytes});
        return UCS_OK;
    }

    // Frames for a queue pair that is gone are dropped.
    void dispatch(Bytes frames) {
        std::size_t uncounted = frames.size();
        while (const auto header = take<FrameHeader>(frames)) {
            const auto found = board_.queue_pairs.find(header->queue_pair);
            UcxQueuePair* target = found == board_.queue_pairs.end() ? nullptr : found->second;
            if (header->body_bytes > frames.size()) {
                if (target) target->fail("a frame is longer than its message");
                return;
            }
            if (target && uncounted > 0)
                target->connection().note_arrival(std::exchange(uncounted, 0), *header);
            try {
                if (target) target->receive(*header, frames.first(header->body_bytes));
            } catch (const std::bad_alloc&) {
                // It must not unwind through UCX.
                target->fail("out of memory");
            }
            frames = frames.subspan(header->body_bytes);
        }
    }

    UcxOptions options_;
    Budget budget_;
    Worker worker_;
    Switchboard board_;
    std::unordered_map<PeerId, Connection> connections_;
};

}  // namespace
}  // namespace ucx

std::unique_ptr<Transport> open_ucx_transport(const UcxOptions& options, MemoryWatcher* watcher) {
    if (options.local_peers.size() == options.job_size) throw Error(ucx::local_peer_refusal);
    const ucx::Budget budget(options.job_size);
    const ucx::SignalMaskGuard signals;
    const ucx::FloatingPointGuard floating_point;
    ucx::load_library();
    return std::make_unique<ucx::UcxTransport>(options, watcher, budget);
}

}  // namespace qpchain
