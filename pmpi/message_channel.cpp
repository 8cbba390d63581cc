#include "pmpi/message_channel.hpp"

#include <sched.h>

#include <climits>

namespace qpchain::pmpi {
namespace {

constexpr std::size_t posted_receives = 4;
constexpr std::uint32_t idle_polls_per_test = 64;

}  // namespace

MessageChannel::MessageChannel(MPI_Comm comm)
    : comm_(comm),
      requests_(posted_receives, MPI_REQUEST_NULL),
      pending_(posted_receives),
      sent_to_(static_cast<std::size_t>(size_of(comm))) {
    for (std::size_t index = 0; index < posted_receives; ++index) post_receive(index);
}

void MessageChannel::post_receive(std::size_t index) {
    Pages& memory = pending_[index].memory;
    memory.reserve(max_oob_bytes);
    require_success(PMPI_Irecv(memory.data(), max_oob_bytes, MPI_BYTE, MPI_ANY_SOURCE, oob_tag,
                               comm_, &requests_[index]),
                    "post a receive");
}

template <class Start>
void MessageChannel::add(Pending pending, const Start& start) {
    // Nothing may fail once the library has the buffer.
    if (requests_.size() == std::min(requests_.capacity(), pending_.capacity())) {
        requests_.reserve(2 * requests_.size());
        pending_.reserve(2 * pending_.size());
    }
    MPI_Request request = MPI_REQUEST_NULL;
    require_success(start(pending, &request), "reach another rank");
    requests_.push_back(request);
    pending_.push_back(std::move(pending));
}

void MessageChannel::send(OobMessage message) {
    const PeerId peer = message.peer;
    add({.message = std::move(message)}, [&](const Pending& pending, MPI_Request* request) {
        const Blob& bytes = pending.message.bytes;
        return PMPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE,
                          static_cast<int>(peer), oob_tag, comm_, request);
    });
    ++sent_to_[peer];
}

void MessageChannel::post(const std::shared_ptr<TaggedTransfer>& transfer) {
    if (transfer->bytes > INT_MAX) throw Error("pml cannot carry an element of 2 GiB or more");
    add({.transfer = transfer}, [&](const Pending& /*pending*/, MPI_Request* request) {
        const auto bytes = static_cast<int>(transfer->bytes);
        const auto peer = static_cast<int>(transfer->peer);
        const int tag = first_transfer_tag + static_cast<int>(transfer->tag);
        return transfer->sends
                   ? PMPI_Issend(transfer->address, bytes, MPI_BYTE, peer, tag, comm_, request)
                   : PMPI_Irecv(transfer->address, bytes, MPI_BYTE, peer, tag, comm_, request);
    });
}

void MessageChannel::poll(OobBatch& events) {
    if (requests_.size() == posted_receives && !wants_progress_.load(std::memory_order_relaxed) &&
        ++idle_polls_ % idle_polls_per_test != 0)
        return;
    wants_progress_.store(false, std::memory_order_relaxed);
    cancel_transfers();
    test(events);
}

void MessageChannel::cancel_transfers() {
    for (std::size_t index = posted_receives; index < pending_.size(); ++index) {
        Pending& pending = pending_[index];
        if (pending.transfer && !pending.transfer->sends && pending.transfer->is_cancelled() &&
            !std::exchange(pending.is_cancelled, true))
            PMPI_Cancel(&requests_[index]);
    }
}

void MessageChannel::test(OobBatch& events) {
    completed_.resize(requests_.size());
    statuses_.resize(requests_.size());
    int count = 0;
    const int result = PMPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                                     completed_.data(), statuses_.data());
    if (count <= 0) return require_success(result, "test qpchain's requests");
    for (std::size_t i = 0; i < static_cast<std::size_t>(count); ++i) {
        finish(static_cast<std::size_t>(completed_[i]), statuses_[i],
               result != MPI_SUCCESS && statuses_[i].MPI_ERROR != MPI_SUCCESS, events);
    }
    std::size_t kept = posted_receives;
    for (std::size_t index = kept; index < requests_.size(); ++index) {
        if (requests_[index] == MPI_REQUEST_NULL) continue;
        std::swap(requests_[kept], requests_[index]);
        std::swap(pending_[kept++], pending_[index]);
    }
    requests_.resize(kept);
    pending_.resize(kept);
    require_success(result, "complete one of qpchain's messages");
}

void MessageChannel::finish(std::size_t index, const MPI_Status& status, bool failed,
                            OobBatch& events) {
    const auto bytes_received = [&]() -> std::size_t {
        int was_cancelled = 0;
        int bytes = 0;
        PMPI_Test_cancelled(&status, &was_cancelled);
        if (!failed && was_cancelled == 0) PMPI_Get_count(&status, MPI_BYTE, &bytes);
        return static_cast<std::size_t>(bytes);
    };
    Pending& pending = pending_[index];
    if (index < posted_receives) {
        ++received_;
        const std::byte* first = pending.memory.data();
        if (!failed) {
            events.messages.push_back(
                {static_cast<PeerId>(status.MPI_SOURCE), Blob(first, first + bytes_received())});
        }
        post_receive(index);
    } else if (TaggedTransfer* transfer = pending.transfer.get()) {
        transfer->moved = transfer->sends && !failed ? transfer->bytes : bytes_received();
        events.transfers.push_back(std::move(pending.transfer));
    } else {
        events.sent.push_back(std::move(pending.message));
    }
}

void MessageChannel::close() {
    // A library may complain of a message that nobody has received, so all are counted and read.
    std::uint64_t expected = 0;
    MPI_Request counting = MPI_REQUEST_NULL;
    require_success(PMPI_Ireduce_scatter_block(sent_to_.data(), &expected, 1, MPI_UINT64_T, MPI_SUM,
                                               comm_, &counting),
                    "count qpchain's messages");
    const auto is_sending = [this] {
        return std::any_of(pending_.begin() + posted_receives, pending_.end(),
                           [](const Pending& pending) { return !pending.transfer; });
    };
    for (int counted = 0; counted == 0 || received_ < expected || is_sending(); sched_yield()) {
        OobBatch dropped;
        test(dropped);
        require_success(PMPI_Test(&counting, &counted, MPI_STATUS_IGNORE), "test a request");
    }
    // A transfer is left only by a call that has failed.
    for (std::size_t index = 0; index < requests_.size(); ++index) {
        if (pending_[index].transfer && pending_[index].transfer->sends) {
            PMPI_Request_free(&requests_[index]);
            continue;
        }
        if (!pending_[index].is_cancelled) PMPI_Cancel(&requests_[index]);
        PMPI_Wait(&requests_[index], MPI_STATUS_IGNORE);
    }
}

}  // namespace qpchain::pmpi
