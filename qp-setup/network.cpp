#include "qp-setup/network.hpp"

#include <algorithm>

namespace qpchain {

Network::Network(NetworkSetup setup, Directory& directory, EndpointListener& listener)
    : setup_(std::move(setup)),
      directory_(directory),
      listener_(listener),
      own_location_(directory.locate(setup_.self)),
      settings_digest_(hash_of(setup_.agreed_settings)),
      early_interface_({"pml", [this](OobQueue& oob) { return open_early_transport(oob, *this); }},
                       setup_.table) {
    early_interface_.open(oob_);
    interfaces_.reserve(setup_.transports.size());
    polled_.reserve(setup_.transports.size());
    for (const TransportSource& source : setup_.transports)
        interfaces_.emplace_back(source, setup_.table);
    oob_.subscribe(Topic::handshake, this);
}

Endpoint& Network::endpoint_to(PeerId peer) {
    Endpoint*& endpoint = endpoints_by_peer_[peer];
    if (endpoint == nullptr) {
        topology();
        endpoints_.push_back(
            std::make_unique<Endpoint>(*this, peer, endpoints_.size(), directory_.locate(peer)));
        endpoint = endpoints_.back().get();
        // Watching an endpoint then never allocates, so it is safe in the middle of anything.
        watched_.reserve(2 * endpoints_.capacity());
        // The peer's first OOB messages may have been lost with the rest.
        if (has_failed_)
            endpoint->fail("an earlier failure has closed all of this rank's endpoints");
        if (endpoint->location().pid == 0) {
            note_misconfiguration(
                cat("world rank ", peer, " on host ", endpoint->location().host,
                    " runs without qpchain, but ", describe_self(),
                    " runs with it; install it under the same path on every node and select it "
                    "alike, or turn it off with --mca coll ^qpchain"));
            endpoint->fail(misconfiguration_);
        }
    }
    return *endpoint;
}

const TopologyDigest& Network::topology() {
    if (!topology_) topology_ = directory_.digest_topology();
    return *topology_;
}

std::uint64_t Network::digest() {
    return mix(settings_digest_, topology().nodes);
}

bool Network::admit(PeerId peer, std::uint64_t their_digest) {
    Endpoint& endpoint = endpoint_to(peer);
    // The handshake says what the difference is.
    if (their_digest != digest()) endpoint.connect(Role::sync);
    if (their_digest != digest() || endpoint.failed()) return false;
    endpoint.early();
    return true;
}

void Network::on_oob_message(OobMessage& message, Bytes body) {
    endpoint_to(message.peer).receive_handshake(body);
}

bool Network::receive(Caller caller, bool drain) {
    caller_ = caller;
    bool worked = false;
    for (Interface* interface : polled_) {
        if (interface->transport()->poll(ready_peers_)) worked = true;
        interface->refill_shared_receives();
    }
    watch_ready();
    if (early_interface_.transport()->poll(ready_peers_)) watch_ready(true);
    if (endpoints_.size() > watched_.size()) {
        if (++next_swept_ >= endpoints_.size()) next_swept_ = 0;
        watch(*endpoints_[next_swept_]);
    }
    // By index: serving one endpoint may add another.
    for (std::size_t i = 0; i < watched_.size(); ++i) {  // NOLINT(modernize-loop-convert)
        if (watched_[i]->service(drain)) worked = true;
    }
    return worked;
}

void Network::poll(Transport& transport) {
    if (transport.poll(ready_peers_)) watch_ready();
}

void Network::watch_ready(bool early) {
    for (const PeerId peer : ready_peers_) {
        const auto found = endpoints_by_peer_.find(peer);
        if (found == endpoints_by_peer_.end() || found->second == nullptr) continue;
        Endpoint& endpoint = early ? found->second->early() : *found->second;
        watch(endpoint);
        endpoint.unread_ = true;
    }
    ready_peers_.clear();
}

void Network::flush() {
    std::erase_if(watched_, [](Endpoint* endpoint) {
        endpoint->flush();
        endpoint->watched_ = endpoint->needs_watching();
        return !endpoint->watched_;
    });
}

bool Network::try_open(Interface& interface) {
    if (interface.tried()) return true;
    if (caller_ != Caller::application) return false;
    interface.open(oob_);
    if (interface.transport() != nullptr) start_polling(interface);
    return true;
}

bool Network::try_open_other_ports(Interface& interface) {
    if (interface.tried_other_ports()) return true;
    if (caller_ != Caller::application) return false;
    interface.open_other_ports();
    return true;
}

OffloadDevice& Network::offload_device() {
    for (Interface& interface : interfaces_) {
        if (!interface.source().may_offload) continue;
        caller_ = Caller::application;
        try {
            try_open(interface);
        } catch (const UnsupportedRequest& request) {
            note_misconfiguration(request.what());
            throw;
        }
        if (interface.transport() == nullptr) throw Error(interface.refusal());
        if (OffloadDevice* device = interface.transport()->offload()) return *device;
    }
    throw Error("no transport has a device that runs chains");
}

void Network::start_polling(Interface& interface) {
    if (interface.transport()->capabilities().needs_polling &&
        std::find(polled_.begin(), polled_.end(), &interface) == polled_.end()) {
        polled_.push_back(&interface);
    }
}

bool Network::arm(std::vector<int>& descriptors) {
    bool quiet = true;
    for (Interface* interface : polled_) {
        if (!interface->transport()->arm()) quiet = false;
        if (const int descriptor = interface->transport()->wake_descriptor(); descriptor >= 0) {
            descriptors.push_back(descriptor);
        }
    }
    return quiet;
}

void Network::quiesce() {
    for (Interface& interface : interfaces_) {
        if (interface.transport() != nullptr) interface.transport()->quiesce();
        for (const Interface& port : interface.other_ports()) port.transport()->quiesce();
    }
}

void Network::fail_all(std::string_view cause) {
    has_failed_ = true;
    for (const std::unique_ptr<Endpoint>& endpoint : endpoints_) endpoint->fail(cause);
}

void Network::note_connection(const Endpoint& endpoint, Role role,
                              const std::vector<std::string>& refusals) const {
    if (!setup_.trace) return;
    setup_.trace(cat("rank ", self(), " reaches rank ", endpoint.peer(), " for ",
                     table()[role].name, " over ",
                     endpoint.channel(role).interface().transport()->describe(),
                     refusals.empty() ? "" : cat(" (", join(refusals, "; "), ")")));
}

void Network::note_misconfiguration(std::string_view cause) {
    if (misconfiguration_.empty()) misconfiguration_ = cause;
}

}  // namespace qpchain
