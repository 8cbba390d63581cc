// Extended reliable connections: one connection from a process to a whole node.
//
// For each label, a process has one sending queue pair (initiator) for each remote node, and each
// request names the shared receive queue of the rank it is for. At the far end is one receiving
// queue pair (target), which belongs to the node's XRC domain and not to any rank. Its number
// tells a receiver who sent a message.
//
// The handshake has a single round, in which both ends speak first, so all ranks of a node must
// offer a sender the same target without having heard from it. They agree through the file that
// also identifies the domain: under its lock, the first rank to need a target creates it and
// appends its number, and later ones open it. Whoever first learns the initiator's number connects
// it and appends that fact. Both ends are kept until the transport closes, since other ranks may
// come to need them.
#pragma once

#include <unordered_map>

#include "transport/verbs/reliable_queue_pair.hpp"

namespace qpchain::verbs {

class XrcDomain : Immovable {
public:
    // Throws UnsupportedRequest if the device has no XRC.
    explicit XrcDomain(Resources& resources);

    ibv_xrcd* handle() const { return domain_.get(); }
    std::unique_ptr<ReliableQueuePair> make_queue_pair(const RemotePort& peer,
                                                       const QpAttributes& attributes,
                                                       VerbsReceiveQueue& receives);

private:
    class Pair;

    struct Initiator {
        std::shared_ptr<SendQueue> sends;
        std::optional<std::uint32_t> target;  // once connected
    };
    // It counts against the budget of the rank that creates it, and not of those that open it.
    struct Target {
        QpBudget::Claim claim;
        Handle<ibv_qp> pair;
    };
    // In the file. A later record replaces an earlier one with its key.
    struct Record {
        std::uint64_t key = 0;
        std::uint32_t qp_number = 0;
        std::uint32_t connected = 0;
    };

    Initiator& initiator_for(const RemotePort& peer, const QpAttributes& attributes);
    ibv_qp* target_for(std::uint64_t key, bool takes_writes);
    void connect_target(std::uint64_t key, const RemotePort& peer, const Address& remote);
    // Both need the file's lock.
    void read_records();
    void write_record(const Record& record);

    Resources& resources_;
    FileDescriptor file_;
    Handle<ibv_xrcd> domain_;
    std::uint64_t bytes_read_ = 0;
    std::unordered_map<std::uint64_t, Record> records_;        // by sender and label
    std::unordered_map<std::uint64_t, Target> targets_;        // likewise
    std::unordered_map<std::uint64_t, Initiator> initiators_;  // by node and label
};

}  // namespace qpchain::verbs
