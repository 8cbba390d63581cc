// The out-of-band channel over Open MPI's PML.
#pragma once

#include <array>
#include <list>

#include "component/glue.h"
#include "support/pages.hpp"
#include "transport/pml/oob_channel.hpp"

namespace qpchain {

class PmlChannel final : public OobChannel {
public:
    explicit PmlChannel(std::uint32_t job_size) : is_connected_(job_size) {}

    void send(OobMessage message) override;
    void post(const std::shared_ptr<TaggedTransfer>& transfer) override;
    void poll(OobBatch& events) override;

    // Sends each connected peer a disconnect, which is an empty message, and waits for theirs.
    // Until then they may still need this process's memory, queue pairs and progress.
    void disconnect();
    // Withdraws from the PML, which is about to close.
    void close();

private:
    struct PostedReceive {
        Pages memory;
        ompi_request_t* request = nullptr;
    };

    // A message, or else a transfer.
    struct Pending {
        OobMessage message;
        std::shared_ptr<TaggedTransfer> transfer;
        ompi_request_t* request = nullptr;
    };

    void connect(PeerId peer);
    void keep_if_posted(PeerId peer);
    void receive(OobBatch& events);
    bool test(std::list<Pending>::iterator pending, OobBatch& events);

    // The processes that messages have gone to or come from. Each of them knows this one too.
    std::vector<bool> is_connected_;
    std::vector<PeerId> connected_peers_;
    std::size_t disconnects_received_ = 0;
    std::array<PostedReceive, 4> receives_;
    std::list<Pending> pending_;
    // The next to test, beside the oldest.
    std::list<Pending>::iterator cursor_ = pending_.end();
    bool is_closed_ = false;
};

}  // namespace qpchain
