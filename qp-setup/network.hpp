// A process's endpoints, and the transports under them.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "qp-setup/endpoint.hpp"
#include "transport/pml/pml_transport.hpp"

namespace qpchain {

// What the MPI library knows of other processes. Called on application threads only.
class Directory {
public:
    virtual ~Directory() = default;
    virtual PeerLocation locate(PeerId peer) = 0;
    virtual TopologyDigest digest_topology() = 0;
};

struct NetworkSetup {
    PeerId self = 0;
    std::uint32_t job_size = 1;
    SetupTable table{};
    // In order of preference, and the same on all ranks.
    std::vector<TransportSource> transports{};
    // Lines of name=value that peers must share.
    std::string agreed_settings{};
    // Pairs may use the MPI library's point-to-point before they are connected.
    bool allows_early = false;
    // If set, hears which transport each channel took, and why not an earlier one.
    std::function<void(const std::string&)> trace{};
};

// The progress thread must not call the MPI library, which opening a transport may do.
enum class Caller : std::uint8_t { application, progress_thread };

class Network final : private OobReader, private EarlyPeers {
public:
    Network(NetworkSetup setup, Directory& directory, EndpointListener& listener);

    // Made on first use, but not yet connected.
    Endpoint& endpoint_to(PeerId peer);

    // Polls the transports, the endpoints that are watched and one that is not. The cost of an idle
    // pass thus does not grow with the job, and still every queue drains in time.
    bool receive(Caller caller, bool drain);
    // Flushes the watched endpoints, and stops watching those with nothing left to do.
    void flush();
    bool has_watched_endpoints() const { return !watched_.empty(); }
    // For a caller that spins on one channel.
    void poll(Transport& transport);

    // Arms every transport and lists its descriptor. False if there may be work already.
    bool arm(std::vector<int>& descriptors);
    void quiesce();
    // Those made later too.
    void fail_all(std::string_view cause);

    // Empty unless a parameter has turned out to be impossible or unequal.
    const std::string& misconfiguration() const { return misconfiguration_; }

    OobQueue& oob() { return oob_; }
    const SetupTable& table() const { return setup_.table; }
    std::vector<Interface>& interfaces() { return interfaces_; }
    const std::vector<Interface>& interfaces() const { return interfaces_; }
    const std::vector<std::unique_ptr<Endpoint>>& endpoints() const { return endpoints_; }

    // For endpoints and their handshakes.
    PeerId self() const { return setup_.self; }
    const PeerLocation& own_location() const { return own_location_; }
    std::string describe_self() const { return describe_process(self(), own_location_); }
    // The first call of either must be on an application thread. Making an endpoint is one.
    const TopologyDigest& topology();
    std::uint64_t digest() override;
    bool allows_early() const { return setup_.allows_early; }
    Interface& early_interface() { return early_interface_; }
    std::uint32_t job_size() const { return setup_.job_size; }
    const std::string& agreed_settings() const { return setup_.agreed_settings; }
    EndpointListener& listener() { return listener_; }
    void watch(Endpoint& endpoint) {
        if (endpoint.watched_) return;
        watched_.push_back(&endpoint);
        endpoint.watched_ = true;
    }
    // Both are false if this thread may not open it.
    bool try_open(Interface& interface);
    bool try_open_other_ports(Interface& interface);
    // Opens it if need be, so only for an application thread. Throws an Error if there is none.
    OffloadDevice& offload_device();
    // For `verbose`.
    void trace(const std::string& line) const {
        if (setup_.trace) setup_.trace(line);
    }
    // An interface's other ports are polled only once an endpoint uses them.
    void start_polling(Interface& interface);
    void note_connection(const Endpoint& endpoint, Role role,
                         const std::vector<std::string>& refusals) const;
    void note_misconfiguration(std::string_view cause);

private:
    void on_oob_message(OobMessage& message, Bytes body) override;
    void on_sent(PeerId /*peer*/) override {}
    void watch_ready(bool early = false);
    bool admit(PeerId peer, std::uint64_t their_digest) override;

    NetworkSetup setup_;
    Directory& directory_;
    EndpointListener& listener_;
    PeerLocation own_location_;
    std::optional<TopologyDigest> topology_;
    std::uint64_t settings_digest_;
    OobQueue oob_;
    Interface early_interface_;
    std::vector<Interface> interfaces_;
    std::vector<Interface*> polled_;
    std::vector<std::unique_ptr<Endpoint>> endpoints_;
    std::unordered_map<PeerId, Endpoint*> endpoints_by_peer_;
    std::vector<Endpoint*> watched_;
    std::vector<PeerId> ready_peers_;
    std::size_t next_swept_ = 0;
    Caller caller_ = Caller::application;
    bool has_failed_ = false;
    std::string misconfiguration_;
};

}  // namespace qpchain
