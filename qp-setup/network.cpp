#include "qp-setup/network.hpp"

#include <algorithm>

namespace qpchain {

Network::Network(NetworkSetup setup, Directory& directory, LinkListener& listener)
    : setup_(std::move(setup)),
      directory_(directory),
      listener_(listener),
      own_location_(directory.locate(setup_.self)) {
    fabrics_.reserve(setup_.transports.size());
    polled_.reserve(setup_.transports.size());
    for (const TransportSource& source : setup_.transports)
        fabrics_.emplace_back(source, setup_.table);
    mailbox_.subscribe(Topic::handshake, this);
}

Link& Network::link_to(PeerId peer) {
    Link*& link = links_by_peer_[peer];
    if (link == nullptr) {
        if (links_.empty()) topology_ = directory_.digest_topology();
        links_.push_back(std::make_unique<Link>(*this, peer, directory_.locate(peer)));
        link = links_.back().get();
        // Watching a link then never allocates, so it is safe in the middle of anything.
        watched_.reserve(links_.capacity());
        // The peer's first letters may have been lost with the rest.
        if (has_failed_) link->fail("an earlier failure has closed all of this rank's links");
        if (link->location().pid == 0) {
            note_misconfiguration(
                cat("world rank ", peer, " on host ", link->location().host,
                    " runs without qpchain, but ", describe_self(),
                    " runs with it; install it under the same path on every node and select it "
                    "alike, or turn it off with --mca coll ^qpchain"));
            link->fail(misconfiguration_);
        }
    }
    return *link;
}

void Network::read_letter(Letter& letter, Bytes body) {
    link_to(letter.peer).receive_handshake(body);
}

bool Network::receive(Caller caller, bool drain) {
    caller_ = caller;
    bool worked = false;
    for (Fabric* fabric : polled_) {
        if (fabric->transport()->poll(stirred_)) worked = true;
        fabric->refill_shared_receives();
    }
    watch_stirred();
    if (links_.size() > watched_.size()) {
        if (++next_swept_ >= links_.size()) next_swept_ = 0;
        watch(*links_[next_swept_]);
    }
    // By index: serving one link may add another.
    for (std::size_t i = 0; i < watched_.size(); ++i) {  // NOLINT(modernize-loop-convert)
        if (watched_[i]->service(drain)) worked = true;
    }
    return worked;
}

void Network::poll(Transport& transport) {
    if (transport.poll(stirred_)) watch_stirred();
}

void Network::watch_stirred() {
    for (const PeerId peer : stirred_) {
        const auto found = links_by_peer_.find(peer);
        if (found == links_by_peer_.end() || found->second == nullptr) continue;
        watch(*found->second);
        found->second->unread_ = true;
    }
    stirred_.clear();
}

void Network::flush() {
    std::erase_if(watched_, [](Link* link) {
        link->flush();
        link->watched_ = link->needs_watching();
        return !link->watched_;
    });
}

bool Network::try_open(Fabric& fabric) {
    if (fabric.tried()) return true;
    if (caller_ != Caller::application) return false;
    fabric.open(mailbox_);
    if (fabric.transport() != nullptr) start_polling(fabric);
    return true;
}

bool Network::try_open_other_ports(Fabric& fabric) {
    if (fabric.tried_other_ports()) return true;
    if (caller_ != Caller::application) return false;
    fabric.open_other_ports();
    return true;
}

void Network::start_polling(Fabric& fabric) {
    if (fabric.transport()->capabilities().needs_polling &&
        std::find(polled_.begin(), polled_.end(), &fabric) == polled_.end()) {
        polled_.push_back(&fabric);
    }
}

bool Network::arm(std::vector<int>& descriptors) {
    bool quiet = true;
    for (Fabric* fabric : polled_) {
        if (!fabric->transport()->arm()) quiet = false;
        if (const int descriptor = fabric->transport()->wake_descriptor(); descriptor >= 0) {
            descriptors.push_back(descriptor);
        }
    }
    return quiet;
}

void Network::quiesce() {
    for (Fabric& fabric : fabrics_) {
        if (fabric.transport() != nullptr) fabric.transport()->quiesce();
        for (const Fabric& port : fabric.other_ports()) port.transport()->quiesce();
    }
}

void Network::fail_all(std::string_view cause) {
    has_failed_ = true;
    for (const std::unique_ptr<Link>& link : links_) link->fail(cause);
}

void Network::note_connection(const Link& link, Role role,
                              const std::vector<std::string>& refusals) const {
    if (!setup_.trace) return;
    setup_.trace(cat("rank ", self(), " reaches rank ", link.peer(), " for ", table()[role].name,
                     " over ", link.channel(role).fabric().transport()->describe(),
                     refusals.empty() ? "" : cat(" (", join(refusals, "; "), ")")));
}

void Network::note_misconfiguration(std::string_view cause) {
    if (misconfiguration_.empty()) misconfiguration_ = cause;
}

}  // namespace qpchain
