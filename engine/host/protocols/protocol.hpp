// A protocol is one way to move a message from a send task to its wait. Its class holds both ends,
// their state and their abort; each end makes an object of its own.
//
// Short messages are eager. Any other goes by rendezvous: the sender's RTS proposes the protocols
// that it can offer, and the receiver takes the first that it accepts. To add one, derive from
// RendezvousProtocol in a new header and name it in the list in rendezvous.cpp.
#pragma once

#include "engine/host/task_handler.hpp"

namespace qpchain {

class Protocol : public TaskHandler {
public:
    explicit Protocol(const TaskContext& task_context) : context(task_context) {}

    bool advance() final { return is_sender() ? send() : receive(); }

protected:
    bool is_sender() const { return context.task().kind != TaskKind::wait; }
    // One turn at each end, as TaskHandler::advance.
    virtual bool send() = 0;
    virtual bool receive() = 0;

    TaskContext context;
};

// What the sender tells the receiver about one protocol in its RTS.
struct Proposal {
    std::uint32_t protocol = 0;  // its index in the list
    // These are the protocol's own.
    std::uint32_t tag = 0;
    std::uint64_t address = 0;
    std::uint64_t amount = 0;
};

// Routing is by kind: a CTS or FIN goes to the sender, and an ACK or data to the receiver. The
// sender's first CTS or FIN tells it which protocol was chosen. Mind that:
// - a short message comes here too if flow control has no room, so check context.is_long before
//   using the large-buffer channel;
// - a send to another node proposes before it is active, when its source may not be ready;
// - a buffer has an address only if CallBuffers::has_address says so;
// - an active task may touch no byte beyond context.frontier();
// - a wait that does not simply store into memory needs a Sink, and calls its advance and abort.
class RendezvousProtocol : public Protocol {
public:
    using Protocol::Protocol;

    // How many of a message's chunks a protocol keeps in flight.
    static constexpr std::size_t chunks_in_flight = 4;

    // At the sender, before the RTS: false if the protocol cannot serve this message. Otherwise its
    // turns begin with the receiver's first CTS or FIN. It is aborted whether it was chosen or not.
    virtual bool propose(Proposal& proposal) = 0;
    // At the receiver, once the wait is active: false to leave the message to the next proposal.
    // After a fallback context.done() is not 0: go on from there, or decline.
    virtual bool accept(const Proposal& proposal) = 0;

    // If true, the sender starts with no answer, so nothing else is proposed and accept must
    // succeed.
    virtual bool needs_no_cts() const { return false; }
    // If so, define a static function like this, to drain the data of an RTS that no wait accepts.
    static void discard(ExecutorState& /*state*/, const Endpoint& /*endpoint*/,
                        const Proposal& /*proposal*/, std::uint64_t /*bytes*/) {}
    // If true after a turn at the receiver, the next proposal takes over from the bytes done.
    // Nothing may be in flight then.
    virtual bool wants_fallback() const { return false; }
};

}  // namespace qpchain
