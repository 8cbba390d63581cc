#include "qp-setup/path_search.hpp"

#include <algorithm>
#include <chrono>

#include "qp-setup/network.hpp"

namespace qpchain {
namespace {

constexpr std::size_t most_ports = 8;
constexpr std::size_t longest_reason = 240;
constexpr std::size_t most_reasons_kept = 4;
// On RoCE, connecting to an address that nobody answers for blocks for about a second.
constexpr std::chrono::seconds connecting_time{5};

Error malformed_report() {
    return Error("malformed handshake");
}

}  // namespace

PathSearch::PathSearch(Network& network, PeerId peer, std::uint8_t index, RemotePort peers_first)
    : network_(network), peer_(peer), index_(index), remote_ports_{std::move(peers_first)} {
    begin_round();
}

void PathSearch::receive(Bytes report) {
    // The peer is at most one step ahead.
    if (reports_.size() == 2) throw malformed_report();
    reports_.push({report.begin(), report.end()});
}

std::optional<Path> PathSearch::advance() {
    while (step_ != Step::ended) {
        reported_ = reported_ || take_step();
        if (!reported_ || reports_.empty()) return std::nullopt;
        std::vector<Entry> entries = parse(reports_.front());
        reports_.pop();
        reported_ = false;
        if (step_ == Step::list_ports) {
            read_ports(entries);
        } else {
            read_attempts(std::move(entries));
        }
    }
    Path path;
    path.failures = join(failures_, "; ");
    if (!attempts_.empty()) {
        path.local = &local_port(attempts_.front().local);
        path.remote = remote_ports_[attempts_.front().remote];
    }
    return path;
}

template <class Action>
void PathSearch::for_each_attempt(const Action& action) {
    for (Attempt& attempt : attempts_) {
        if (!attempt.failure.empty()) continue;
        try {
            action(attempt);
        } catch (const Error& error) {
            attempt.failure = error.what();
        }
    }
}

bool PathSearch::take_step() {
    switch (step_) {
        case Step::list_ports: return list_ports();
        case Step::create:
            for_each_attempt([this](Attempt& attempt) {
                attempt.probe = local_port(attempt.local)
                                    .transport()
                                    ->create_probe(remote_ports_[attempt.remote].identity);
            });
            break;
        case Step::connect: connect_probes(); break;
        case Step::send:
            for_each_attempt([](Attempt& attempt) { attempt.probe->send(); });
            step_ = Step::await_answers;
            [[fallthrough]];
        case Step::await_answers: {
            bool waiting = false;
            for_each_attempt([&](Attempt& attempt) { waiting |= !attempt.probe->is_answered(); });
            if (waiting) return false;
            break;
        }
        case Step::ended: return false;
    }
    report_attempts();
    return true;
}

void PathSearch::connect_probes() {
    const auto deadline = std::chrono::steady_clock::now() + connecting_time;
    bool is_late = false;
    for_each_attempt([&](Attempt& attempt) {
        if (is_late) throw Error("connecting other ports has used up the time");
        try {
            attempt.probe->connect(attempt.peer_address);
        } catch (const Error&) {
            is_late = std::chrono::steady_clock::now() > deadline;
            throw;
        }
    });
}

bool PathSearch::list_ports() {
    Interface& first = local_port(0);
    if (!network_.try_open_other_ports(first)) return false;
    local_ports_ = std::min(1 + first.other_ports().size(), most_ports);
    std::vector<Entry> entries(local_ports_ - 1);
    for (std::size_t port = 1; port < local_ports_; ++port) {
        const Transport& transport = *local_port(port).transport();
        Blob& body = entries[port - 1].body;
        body.push_back(static_cast<std::byte>(transport.capabilities().shared_receives));
        append(body, transport.identity());
    }
    post(entries);
    return true;
}

void PathSearch::report_attempts() {
    std::vector<Entry> entries;
    for (const Attempt& attempt : attempts_) {
        Entry& entry = entries.emplace_back();
        entry.failed = !attempt.failure.empty();
        if (entry.failed) {
            append(entry.body, bytes_of_text(attempt.failure.substr(0, longest_reason)));
        } else if (step_ == Step::create) {
            entry.body = attempt.probe->address();
        }
    }
    post(entries);
}

void PathSearch::post(const std::vector<Entry>& entries) {
    Blob report;
    for (const Entry& entry : entries) {
        append(report, bytes_of(PathReportEntry{static_cast<std::uint16_t>(entry.body.size()),
                                                entry.failed}));
        append(report, entry.body);
    }
    const HandshakeHeader header{.kind = HandshakeKind::path, .interface = index_};
    network_.oob().post(peer_, Topic::handshake, {bytes_of(header), report});
}

std::vector<PathSearch::Entry> PathSearch::parse(Bytes report) {
    std::vector<Entry> entries;
    while (!report.empty()) {
        const auto header = take<PathReportEntry>(report);
        if (!header || header->bytes > report.size()) throw malformed_report();
        entries.push_back({header->failed != 0, {report.begin(), report.begin() + header->bytes}});
        report = report.subspan(header->bytes);
    }
    return entries;
}

void PathSearch::read_ports(const std::vector<Entry>& entries) {
    if (entries.size() >= most_ports) throw malformed_report();
    for (const Entry& entry : entries) {
        if (entry.body.empty()) throw malformed_report();
        remote_ports_.push_back(
            {{entry.body.begin() + 1, entry.body.end()}, entry.body.front() != std::byte{0}});
    }
    begin_round();
}

void PathSearch::read_attempts(std::vector<Entry> entries) {
    if (entries.size() != attempts_.size()) throw malformed_report();
    for (std::size_t i = 0; i < entries.size(); ++i) {
        Attempt& attempt = attempts_[i];
        if (attempt.failure.empty() && entries[i].failed)
            attempt.failure = cat("at the peer, ", text_of(entries[i].body));
        if (!attempt.failure.empty() && failures_.size() < most_reasons_kept)
            failures_.push_back(attempt.failure);
        attempt.peer_address = std::move(entries[i].body);
    }
    std::erase_if(attempts_, [](const Attempt& attempt) { return !attempt.failure.empty(); });

    if (!attempts_.empty()) {
        step_ = step_ == Step::create    ? Step::connect
                : step_ == Step::connect ? Step::send
                                         : Step::ended;
    } else if (++round_ == 1) {
        step_ = Step::list_ports;
    } else {
        begin_round();
    }
}

void PathSearch::begin_round() {
    for (std::size_t local = 0; local < local_ports_; ++local) {
        for (std::size_t remote = 0; remote < remote_ports_.size(); ++remote) {
            if (std::min<std::size_t>(local, 1) + std::min<std::size_t>(remote, 1) == round_)
                attempts_.push_back({.local = local, .remote = remote});
        }
    }
    // Better ports first; between equals, the lower rank keeps its better port.
    const bool is_lower = network_.self() < peer_;
    std::ranges::sort(attempts_, {}, [is_lower](const Attempt& attempt) {
        return std::pair(attempt.local + attempt.remote, is_lower ? attempt.local : attempt.remote);
    });
    // A round with no pairs is followed by none that has any.
    step_ = attempts_.empty() ? Step::ended : Step::create;
}

Interface& PathSearch::local_port(std::size_t port) const {
    Interface& first = network_.interfaces()[index_];
    return port == 0 ? first : first.other_ports()[port - 1];
}

}  // namespace qpchain
