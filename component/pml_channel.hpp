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
    explicit PmlChannel(std::uint32_t job_size) : contacts_(job_size) {}

    void send(OobMessage message) override;
    void post(const std::shared_ptr<TaggedTransfer>& transfer) override;
    void poll(OobBatch& events) override;

    // Sends each known peer a disconnect, an empty message, and waits for those of connected ones.
    // Until then they may still need this process's memory, queue pairs and progress.
    void disconnect();
    // Withdraws from the PML, which is about to close.
    void close();

private:
    // It only rises.
    enum class Contact : std::uint8_t {
        none,
        // It has been sent a handshake and has not answered. A call that wanted the connection may
        // have finished on the board instead, so the peer may leave without ever reading that.
        greeted,
        // It knows this process, or will before its calls are complete.
        connected,
        disconnected,
    };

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

    void note_contact(PeerId peer, Contact contact);
    void keep_if_posted(PeerId peer);
    void receive(OobBatch& events);
    bool test(std::list<Pending>::iterator pending, OobBatch& events);

    std::vector<Contact> contacts_;
    // The processes that messages have gone to or come from.
    std::vector<PeerId> known_peers_;
    std::array<PostedReceive, 4> receives_;
    std::list<Pending> pending_;
    // The next to test, beside the oldest.
    std::list<Pending>::iterator cursor_ = pending_.end();
    bool is_closed_ = false;
};

}  // namespace qpchain
