// The out-of-band channel over the MPI library's point-to-point functions.
#pragma once

#include <atomic>

#include "pmpi/handles.hpp"
#include "support/pages.hpp"
#include "transport/pml/oob_channel.hpp"

namespace qpchain::pmpi {

// The tags on qpchain's own communicator.
enum Tag : int { oob_tag, packing_tag, first_transfer_tag };
static_assert(first_transfer_tag + TaggedTransfer::tags <= 32767, "the least MPI_TAG_UB");

class MessageChannel final : public OobChannel {
public:
    // `comm` has the ranks of MPI_COMM_WORLD, and returns errors.
    explicit MessageChannel(MPI_Comm comm);

    void send(OobMessage message) override;
    void post(const std::shared_ptr<TaggedTransfer>& transfer) override;
    void poll(OobBatch& events) override;

    // To test a request is also to run the library's progress, which costs far more than a pass of
    // the engine. So with nothing outstanding, only an occasional poll does, or one after this.
    void want_progress() { wants_progress_.store(true, std::memory_order_relaxed); }

    // Collective, after every rank's last send. Leaves no message or request in the library.
    void close();

private:
    // A posted receive for OOB messages, an OOB message that is being sent, or a transfer.
    struct Pending {
        Pages memory{};
        OobMessage message{};
        std::shared_ptr<TaggedTransfer> transfer{};
        bool is_cancelled = false;
    };

    template <class Start>
    void add(Pending pending, const Start& start);
    void post_receive(std::size_t index);
    void cancel_transfers();
    void test(OobBatch& events);
    void finish(std::size_t index, const MPI_Status& status, bool failed, OobBatch& events);

    MPI_Comm comm_;
    // Side by side, with the posted receives first.
    std::vector<MPI_Request> requests_;
    std::vector<Pending> pending_;
    std::vector<int> completed_;
    std::vector<MPI_Status> statuses_;

    std::vector<std::uint64_t> sent_to_;
    std::uint64_t received_ = 0;
    std::uint32_t idle_polls_ = 0;
    // Relaxed: a stale value only delays the next test.
    std::atomic<bool> wants_progress_ = false;
};

}  // namespace qpchain::pmpi
