// Connects an endpoint's channels, each on the first transport that works for both ends.
//
// Both ends run the same steps, and either may begin:
//   hello      once: the topology and the settings that must match
//   identity   once for each transport tried: how to reach this process, or why not
//   path       for a transport that needs probing: the reports of a PathSearch
//   address    for each role and transport tried: a preposted queue pair, or why not
//   verdict    after two good addresses: whether this end connected
// A refusal at any step moves that role on to the next transport at both ends, so nothing is ever
// agreed beyond the pair. Nobody posts before both verdicts, when both ends are ready to receive.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "qp-setup/path_search.hpp"
#include "qp-setup/wire.hpp"
#include "support/fifo.hpp"
#include "support/text.hpp"

namespace qpchain {

class Endpoint;
class Network;

class Handshake {
public:
    Handshake(Endpoint& endpoint, Network& network);

    void want(Role role);
    // Throws Error if the message is malformed or is a disconnect, and UnsupportedRequest if the
    // settings differ or the peer finds its own at fault.
    void receive(Bytes message);
    // True if anything happened. Throws UnsupportedRequest if no transport is left.
    bool advance();
    bool in_progress() const { return unfinished_ > 0; }
    void send_disconnect(std::string_view cause);

private:
    enum class Step : std::uint8_t {
        unwanted,
        choosing,
        address_sent,
        judged,
        confirming,
        connected
    };

    struct Reply {
        HandshakeHeader header;
        Blob body;
    };

    // This pair's standing on one transport.
    struct Reach {
        bool introduced = false;
        bool added = false;
        std::optional<Reply> identity;
        std::unique_ptr<PathSearch> search;  // while it runs
        std::optional<Path> path;
        std::string unreachable;  // why add_peer failed here
    };

    struct Negotiation {
        Step step = Step::unwanted;
        std::uint8_t interface = 0;
        // Roles that are wanted at first contact do not wait for sync. Each end keeps to one way.
        bool is_out_of_band = false;
        std::string own_refusal;
        std::uint64_t last_sent = 0;
        Fifo<Reply> replies;
        std::vector<std::string> refusals;
    };

    bool step(Role role);
    bool choose(Role role);
    bool introduce(std::uint8_t index);
    PathSearch& search_on(std::uint8_t index);
    bool find_path(std::uint8_t index);
    void send_address(Role role);
    bool read_reply(Role role, HandshakeKind expected);
    void move_on(Role role, std::string_view refusal);
    void send(Role role, HandshakeKind kind, Bytes body);
    bool was_sent(Role role);
    void check_topology(const std::optional<TopologyDigest>& theirs) const;
    void check_settings(std::string_view theirs) const;

    Negotiation& negotiation_of(Role role) { return negotiations_[static_cast<std::size_t>(role)]; }

    Endpoint& endpoint_;
    Network& network_;
    bool sent_hello_ = false;
    bool heard_hello_ = false;
    std::uint32_t unfinished_ = 0;
    std::vector<Reach> reaches_;
    std::array<Negotiation, role_count> negotiations_;
};

}  // namespace qpchain
