#include "qp-setup/handshake.hpp"

#include <algorithm>

#include "qp-setup/roles/control.hpp"

namespace qpchain {
namespace {

constexpr std::size_t longest_refusal = max_control_body - sizeof(HandshakeHeader);

bool is_refusal(const HandshakeHeader& header) {
    return (header.flags & HandshakeHeader::refused) != 0;
}

RemotePort port_in(const HandshakeHeader& header, Blob identity) {
    return {std::move(identity), (header.flags & HandshakeHeader::can_share_receives) != 0};
}

}  // namespace

Handshake::Handshake(Endpoint& endpoint, Network& network)
    : endpoint_(endpoint), network_(network), reaches_(network.interfaces().size()) {}

void Handshake::want(Role role) {
    if (!sent_hello_) {
        const HandshakeHeader hello;
        network_.oob().post(endpoint_.peer(), Topic::handshake,
                            {bytes_of(hello), bytes_of(network_.topology()),
                             bytes_of_text(network_.agreed_settings())});
        sent_hello_ = true;
    }
    for (std::size_t index = 0; index < role_count; ++index) {
        const auto each = static_cast<Role>(index);
        Negotiation& negotiation = negotiation_of(each);
        if ((each == role || network_.table()[each].connects_first) &&
            negotiation.step == Step::unwanted) {
            negotiation.step = Step::choosing;
            negotiation.is_out_of_band = !endpoint_.carries_control();
            ++unfinished_;
        }
    }
}

void Handshake::send_disconnect(std::string_view cause) {
    HandshakeHeader disconnect{.kind = HandshakeKind::disconnect};
    if (!network_.misconfiguration().empty()) disconnect.flags = HandshakeHeader::stops_job;
    network_.oob().post(endpoint_.peer(), Topic::handshake,
                        {bytes_of(disconnect), bytes_of_text(cause.substr(0, 4 * KiB))});
}

void Handshake::receive(Bytes message) {
    const auto header = take<HandshakeHeader>(message);
    if (header && header->protocol != HandshakeHeader::current_protocol) {
        throw UnsupportedRequest(cat(network_.describe_self(), " and ", endpoint_.describe_peer(),
                                     " run different releases of qpchain"));
    }
    if (!header || header->role >= role_count || header->interface >= reaches_.size()) {
        throw Error("malformed handshake");
    }
    const auto role = static_cast<Role>(header->role);
    switch (header->kind) {
        case HandshakeKind::hello:
            // Answer first, so that both ends learn of a difference.
            want(Role::sync);
            check_topology(take<TopologyDigest>(message));
            check_settings(text_of(message));
            heard_hello_ = true;
            return;
        case HandshakeKind::identity:
            if (reaches_[header->interface].identity) break;
            reaches_[header->interface].identity = Reply{*header, {message.begin(), message.end()}};
            // The peer may be trying this transport for a role that it cannot yet tell us of.
            ++unfinished_;
            return;
        case HandshakeKind::path:
            if (!reaches_[header->interface].identity || reaches_[header->interface].path) break;
            return search_on(header->interface).receive(message);
        case HandshakeKind::address:
        case HandshakeKind::verdict:
            if (negotiation_of(role).replies.size() > 2 * reaches_.size()) break;
            negotiation_of(role).replies.push({*header, {message.begin(), message.end()}});
            want(role);
            return;
        case HandshakeKind::disconnect:
            if ((header->flags & HandshakeHeader::stops_job) != 0)
                throw UnsupportedRequest(
                    cat(endpoint_.describe_peer(), " reports: ", text_of(message)));
            throw Error(cat("the other end reports: ", text_of(message)));
    }
    throw Error("malformed handshake");
}

void Handshake::check_topology(const std::optional<TopologyDigest>& theirs) const {
    if (!theirs) throw Error("malformed handshake");
    const TopologyDigest& own = network_.topology();
    const bool same_nodes = theirs->nodes == own.nodes;
    if (same_nodes && (!endpoint_.same_node() || theirs->own_domains == own.own_domains)) return;
    throw UnsupportedRequest(
        cat("the topology must be the same on all ranks: the launcher has told ",
            network_.describe_self(), " and ", endpoint_.describe_peer(),
            " different things about which ",
            same_nodes ? "ranks share a NUMA node or cache" : "ranks share a node"));
}

void Handshake::check_settings(std::string_view theirs) const {
    if (theirs == network_.agreed_settings()) return;
    const std::vector<std::string_view> own_lines = split(network_.agreed_settings(), '\n');
    const std::vector<std::string_view> their_lines = split(theirs, '\n');
    const auto [own, their] =
        std::mismatch(own_lines.begin(), own_lines.end(), their_lines.begin(), their_lines.end());
    if (own == own_lines.end() || their == their_lines.end()) throw Error("malformed handshake");
    const auto value_of = [](std::string_view line) { return line.substr(line.find('=') + 1); };
    throw UnsupportedRequest(cat(parameter_prefix, own->substr(0, own->find('=')),
                                 " must be the same on all ranks: ", network_.describe_self(),
                                 " has ", value_of(*own), ", ", endpoint_.describe_peer(), " has ",
                                 value_of(*their)));
}

bool Handshake::advance() {
    if (!heard_hello_) return false;
    bool advanced = false;
    unfinished_ = 0;
    for (std::size_t interface = 0; interface < reaches_.size(); ++interface) {
        const std::optional<Reply>& identity = reaches_[interface].identity;
        if (identity && !is_refusal(identity->header) &&
            !introduce(static_cast<std::uint8_t>(interface))) {
            ++unfinished_;
        }
    }
    for (std::size_t index = 0; index < role_count; ++index) {
        const auto role = static_cast<Role>(index);
        while (step(role)) advanced = true;
        const Step reached = negotiation_of(role).step;
        if (reached != Step::unwanted && reached != Step::connected) ++unfinished_;
    }
    return advanced;
}

bool Handshake::step(Role role) {
    Negotiation& negotiation = negotiation_of(role);
    switch (negotiation.step) {
        case Step::choosing: return choose(role);
        case Step::address_sent: return read_reply(role, HandshakeKind::address);
        case Step::judged: return read_reply(role, HandshakeKind::verdict);
        case Step::confirming:
            // Until our verdict has left, a call could finish here and strand the peer.
            if (!was_sent(role)) return false;
            // Credits and notices for the role must have a way.
            if (!network_.table()[role].connects_first && !endpoint_.carries_control())
                return false;
            endpoint_.channel(role).open();
            negotiation.step = Step::connected;
            network_.note_connection(endpoint_, role, negotiation.refusals);
            negotiation.refusals = {};
            return true;
        case Step::unwanted:
        case Step::connected: break;
    }
    return false;
}

bool Handshake::choose(Role role) {
    Negotiation& negotiation = negotiation_of(role);
    if (negotiation.interface == reaches_.size()) {
        throw UnsupportedRequest(cat("no transport in ", parameter_prefix, "transports connects ",
                                     network_.describe_self(), " to ", endpoint_.describe_peer(),
                                     " (", join(negotiation.refusals, "; "),
                                     "); pml reaches every rank"));
    }
    const Interface& interface = network_.interfaces()[negotiation.interface];
    const std::optional<Reply>& identity = reaches_[negotiation.interface].identity;
    if (interface.source().same_node_only && !endpoint_.same_node()) {
        move_on(role, "the peer is on another node");
    } else if (identity && is_refusal(identity->header)) {
        move_on(role, cat("at the peer, ", text_of(identity->body)));
    } else if (!introduce(negotiation.interface) ||
               (interface.transport() != nullptr && !find_path(negotiation.interface))) {
        return false;
    } else if (interface.transport() == nullptr) {
        move_on(role, interface.refusal());
    } else if (const Path& path = *reaches_[negotiation.interface].path; path.local == nullptr) {
        move_on(role, path.failures);
    } else {
        if (!path.failures.empty())
            negotiation.refusals.push_back(cat(interface.source().name, ": ", path.failures));
        send_address(role);
    }
    return true;
}

// False while the transport waits for an application thread to open it.
bool Handshake::introduce(std::uint8_t index) {
    if (reaches_[index].introduced) return true;
    Interface& interface = network_.interfaces()[index];
    if (!network_.try_open(interface)) return false;

    HandshakeHeader header{.kind = HandshakeKind::identity, .interface = index};
    Blob body;
    if (const Transport* transport = interface.transport()) {
        body = transport->identity();
        if (transport->capabilities().shared_receives)
            header.flags = HandshakeHeader::can_share_receives;
    } else {
        append(body, bytes_of_text(interface.refusal()));
        header.flags = HandshakeHeader::refused;
    }
    network_.oob().post(endpoint_.peer(), Topic::handshake, {bytes_of(header), body});
    reaches_[index].introduced = true;
    return true;
}

PathSearch& Handshake::search_on(std::uint8_t index) {
    Reach& reach = reaches_[index];
    if (!reach.search) {
        reach.search =
            std::make_unique<PathSearch>(network_, endpoint_.peer(), index,
                                         port_in(reach.identity->header, reach.identity->body));
    }
    return *reach.search;
}

// False until the peer's identity has come and any search has ended.
bool Handshake::find_path(std::uint8_t index) {
    Reach& reach = reaches_[index];
    if (reach.path) return true;
    if (!reach.identity) return false;
    Interface& interface = network_.interfaces()[index];
    if (!interface.transport()->capabilities().needs_probing) {
        reach.path = {
            &interface, port_in(reach.identity->header, std::move(reach.identity->body)), {}};
        return true;
    }
    reach.path = search_on(index).advance();
    if (!reach.path) return false;
    reach.search.reset();
    if (reach.path->local != nullptr) network_.start_polling(*reach.path->local);
    return true;
}

void Handshake::send_address(Role role) {
    Negotiation& negotiation = negotiation_of(role);
    Reach& reach = reaches_[negotiation.interface];
    Interface& interface = *reach.path->local;
    const RemotePort& remote = reach.path->remote;
    const auto refusal_from = [](const auto& attempt) -> std::string {
        try {
            attempt();
            return {};
        } catch (const UnsupportedRequest&) {
            throw;
        } catch (const Error& error) {
            return error.what();
        }
    };

    if (!std::exchange(reach.added, true)) {
        reach.unreachable = refusal_from(
            [&] { interface.transport()->add_peer(endpoint_.peer(), remote.identity); });
    }
    Blob address;
    negotiation.own_refusal = !reach.unreachable.empty() ? reach.unreachable : refusal_from([&] {
        const bool can_share =
            interface.transport()->capabilities().shared_receives && remote.can_share_receives;
        const SetupTable& table = network_.table();
        Channel& channel = endpoint_.channel(role);
        channel.create(interface, table, role, table.shape_of(role, can_share, network_.job_size()),
                       endpoint_.peer());
        address = channel.queue_pair().address();
    });
    send(role, HandshakeKind::address, address);
    negotiation.step = Step::address_sent;
}

bool Handshake::read_reply(Role role, HandshakeKind expected) {
    Negotiation& negotiation = negotiation_of(role);
    if (negotiation.replies.empty()) return false;
    const Reply reply = std::move(negotiation.replies.front());
    negotiation.replies.pop();
    if (reply.header.kind != expected || reply.header.interface != negotiation.interface) {
        throw Error("handshake out of step");
    }

    if (!negotiation.own_refusal.empty()) {
        move_on(role, std::exchange(negotiation.own_refusal, {}));
    } else if (is_refusal(reply.header)) {
        move_on(role, cat("at the peer, ", text_of(reply.body)));
    } else if (expected == HandshakeKind::verdict) {
        negotiation.step = Step::confirming;
    } else {
        try {
            endpoint_.channel(role).queue_pair().connect(reply.body);
        } catch (const Error& error) {
            negotiation.own_refusal = error.what();
        }
        send(role, HandshakeKind::verdict, {});
        negotiation.step = Step::judged;
    }
    return true;
}

void Handshake::move_on(Role role, std::string_view refusal) {
    Negotiation& negotiation = negotiation_of(role);
    endpoint_.channel(role).close();
    negotiation.refusals.push_back(
        cat(network_.interfaces()[negotiation.interface].source().name, ": ", refusal));
    ++negotiation.interface;
    negotiation.step = Step::choosing;
}

void Handshake::send(Role role, HandshakeKind kind, Bytes body) {
    Negotiation& negotiation = negotiation_of(role);
    HandshakeHeader header{
        .kind = kind, .role = static_cast<std::uint8_t>(role), .interface = negotiation.interface};
    if (!negotiation.own_refusal.empty()) {
        header.flags = HandshakeHeader::refused;
        body = bytes_of_text(std::string_view(negotiation.own_refusal).substr(0, longest_refusal));
    }
    negotiation.last_sent =
        negotiation.is_out_of_band
            ? network_.oob().post(endpoint_.peer(), Topic::handshake, {bytes_of(header), body})
            : roles::control::send(endpoint_, Role::sync, ControlKind::handshake,
                                   {bytes_of(header), body});
}

bool Handshake::was_sent(Role role) {
    const std::uint64_t last_sent = negotiation_of(role).last_sent;
    return negotiation_of(role).is_out_of_band
               ? network_.oob().completed(endpoint_.peer()) >= last_sent
               : roles::control::is_sent(endpoint_.channel(Role::sync), last_sent);
}

}  // namespace qpchain
