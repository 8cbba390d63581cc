// Finds ports of this process and of the peer between which packets get through.
//
// A connection can be set up with no path under it: RoCE resolves only the next hop, and two
// InfiniBand planes may have the same prefix. So a pair of ports must first pass a probe in both
// directions. Pairs are tried in up to three rounds, all of a round at once:
//   0  both ends' first ports
//   1  one end's first port with each other port of the other end; or, if round 0 found a path and
//      more rails are wanted, both ends' second ports, third ports and so on
//   2  the remaining pairs of ports that are not in use
// The first pair that passes carries the messages, and later ones are further rails for writes.
//
// A process with several equal ports expects some pairs to fail, since ranks spread over ports that
// may be on different networks. So the rounds are first run in haste and among equal ports only. If
// that finds nothing, they are run with full patience and among all ports, for a single path.
//
// Both ends list the pairs in the same order. After each step they exchange a report with an entry
// for each pair, and drop those that failed at either end, so they arrive at the same pairs. The
// very first report also lists the sender's other equal ports.
#pragma once

#include <bitset>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "qp-setup/interface.hpp"
#include "support/fifo.hpp"

namespace qpchain {

class Network;

struct RemotePort {
    Blob identity;
    bool can_share_receives = false;
};

struct Path {
    Interface* local = nullptr;  // null if there is no path
    RemotePort remote;
    std::string failures;  // why earlier pairs of ports were dropped
};

class PathSearch {
public:
    // `index` is the transport's place among the network's interfaces.
    PathSearch(Network& network, PeerId peer, std::uint8_t index, RemotePort peers_first);

    // Both throw an Error if a report of the peer's is malformed.
    void receive(Bytes report);
    // Nothing until the search has ended.
    std::optional<Path> advance();

private:
    enum class Step : std::uint8_t { list_ports, create, connect, send, await_answers, ended };
    enum class Result : std::uint8_t { passed, failed, over_budget };

    static constexpr std::size_t most_ports = 8;

    struct Entry {
        Result result = Result::passed;
        Blob body;  // if it failed, the reason
    };

    struct Attempt {
        std::size_t local = 0;
        std::size_t remote = 0;
        std::unique_ptr<PathProbe> probe{};
        Blob peer_address{};
        Result result = Result::passed;
        std::string failure{};
    };

    // False if the step must be taken again before it can be reported.
    bool take_step();
    template <class Action>
    void for_each_attempt(const Action& action);
    void connect_probes();
    bool list_ports();
    void add_port_entries(std::vector<Entry>& entries) const;
    void report_attempts();
    void post(const std::vector<Entry>& entries);
    static std::vector<Entry> parse(Bytes report);
    void read_ports(std::span<const Entry> entries);
    void read_attempts(std::vector<Entry> entries);
    void end_round();
    void begin_round();
    void choose_attempts();
    bool is_in_use(const Attempt& attempt) const;
    std::size_t rails_wanted() const;
    Path result();
    Interface& local_port(std::size_t port) const;

    Network& network_;
    PeerId peer_;
    std::uint8_t index_;
    std::vector<RemotePort> remote_ports_;
    std::size_t local_ports_ = 1;
    unsigned round_ = 0;
    Step step_ = Step::create;
    bool reported_ = false;
    bool knows_equal_ports_ = false;
    bool knows_all_ports_ = false;
    bool in_haste_ = false;
    bool is_over_budget_ = false;  // at either end
    std::bitset<most_ports * most_ports> tried_;
    std::vector<Attempt> attempts_;
    std::vector<Attempt> rails_;  // those that passed and were taken, the best first
    Fifo<Blob> reports_;
    std::vector<std::string> failures_;
};

}  // namespace qpchain
