#include "qp-setup/path_search.hpp"

#include <algorithm>
#include <chrono>

#include "qp-setup/network.hpp"

namespace qpchain {
namespace {

constexpr unsigned rounds = 3;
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
    for (const Interface& port : local_port(0).other_ports()) {
        if (local_ports_ < most_ports && port.transport()->capabilities().is_equal_port)
            ++local_ports_;
    }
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
            knows_all_ports_ = true;
            begin_round();
        } else {
            read_attempts(std::move(entries));
        }
    }
    return result();
}

template <class Action>
void PathSearch::for_each_attempt(const Action& action) {
    for (Attempt& attempt : attempts_) {
        if (attempt.result != Result::passed) continue;
        try {
            action(attempt);
        } catch (const OverBudget& error) {
            attempt.result = Result::over_budget;
            attempt.failure = error.what();
        } catch (const Error& error) {
            attempt.result = Result::failed;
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
                                    ->create_probe(peer_, remote_ports_[attempt.remote].identity);
            });
            break;
        case Step::connect: connect_probes(); break;
        case Step::send:
            for_each_attempt([this](Attempt& attempt) { attempt.probe->send(in_haste_); });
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
    std::vector<Entry> entries;
    add_port_entries(entries);
    post(entries);
    return true;
}

void PathSearch::add_port_entries(std::vector<Entry>& entries) const {
    for (std::size_t port = 1; port < local_ports_; ++port) {
        const Transport& transport = *local_port(port).transport();
        Blob& body = entries.emplace_back().body;
        body.push_back(static_cast<std::byte>(transport.capabilities().shared_receives));
        append(body, transport.identity());
    }
}

void PathSearch::report_attempts() {
    std::vector<Entry> entries;
    for (const Attempt& attempt : attempts_) {
        Entry& entry = entries.emplace_back();
        entry.result = attempt.result;
        if (entry.result != Result::passed) {
            append(entry.body, bytes_of_text(attempt.failure.substr(0, longest_reason)));
        } else if (step_ == Step::create) {
            entry.body = attempt.probe->address();
        }
    }
    if (!knows_equal_ports_) add_port_entries(entries);
    post(entries);
}

void PathSearch::post(const std::vector<Entry>& entries) {
    Blob report;
    for (const Entry& entry : entries) {
        append(report, bytes_of(PathReportEntry{static_cast<std::uint16_t>(entry.body.size()),
                                                static_cast<std::uint16_t>(entry.result)}));
        append(report, entry.body);
    }
    const HandshakeHeader header{.kind = HandshakeKind::path, .interface = index_};
    network_.oob().post(peer_, Topic::handshake, {bytes_of(header), report});
}

std::vector<PathSearch::Entry> PathSearch::parse(Bytes report) {
    std::vector<Entry> entries;
    while (!report.empty()) {
        const auto header = take<PathReportEntry>(report);
        if (!header || header->bytes > report.size() ||
            header->failed > static_cast<std::uint16_t>(Result::over_budget))
            throw malformed_report();
        entries.push_back({static_cast<Result>(header->failed),
                           {report.begin(), report.begin() + header->bytes}});
        report = report.subspan(header->bytes);
    }
    return entries;
}

void PathSearch::read_ports(std::span<const Entry> entries) {
    if (entries.size() >= most_ports) throw malformed_report();
    remote_ports_.resize(1);
    for (const Entry& entry : entries) {
        if (entry.body.empty()) throw malformed_report();
        remote_ports_.push_back(
            {{entry.body.begin() + 1, entry.body.end()}, entry.body.front() != std::byte{0}});
    }
}

void PathSearch::read_attempts(std::vector<Entry> entries) {
    if (!std::exchange(knows_equal_ports_, true) && !entries.empty()) {
        read_ports(std::span(entries).subspan(1));
        entries.resize(1);
        in_haste_ = local_ports_ > 1 || remote_ports_.size() > 1;
    }
    if (entries.size() != attempts_.size()) throw malformed_report();
    for (std::size_t i = 0; i < entries.size(); ++i) {
        Attempt& attempt = attempts_[i];
        if (attempt.result == Result::over_budget || entries[i].result == Result::over_budget)
            is_over_budget_ = true;
        if (attempt.result == Result::passed && entries[i].result != Result::passed) {
            attempt.result = entries[i].result;
            attempt.failure = cat("at the peer, ", text_of(entries[i].body));
        }
        if (attempt.result != Result::passed && failures_.size() < most_reasons_kept)
            failures_.push_back(attempt.failure);
        attempt.peer_address = std::move(entries[i].body);
    }
    std::erase_if(attempts_,
                  [](const Attempt& attempt) { return attempt.result != Result::passed; });

    if (attempts_.empty() || step_ == Step::await_answers) {
        end_round();
    } else {
        step_ = step_ == Step::create ? Step::connect : Step::send;
    }
}

void PathSearch::end_round() {
    for (const Attempt& attempt : attempts_) {
        if (rails_.size() < rails_wanted() && !is_in_use(attempt))
            rails_.push_back({.local = attempt.local, .remote = attempt.remote});
    }
    attempts_.clear();
    ++round_;
    // Going on while over the budget could only put the pair on a worse port by chance.
    if (is_over_budget_ || rails_.size() == rails_wanted()) {
        step_ = Step::ended;
    } else if (!in_haste_ && !knows_all_ports_) {
        step_ = Step::list_ports;
    } else {
        begin_round();
    }
}

void PathSearch::begin_round() {
    for (; round_ < rounds; ++round_) {
        choose_attempts();
        step_ = Step::create;
        if (!attempts_.empty()) return;
    }
    step_ = Step::ended;
    if (!in_haste_ || !rails_.empty()) return;
    in_haste_ = false;
    round_ = 0;
    tried_.reset();
    failures_.clear();
    step_ = Step::list_ports;
}

void PathSearch::choose_attempts() {
    const auto belongs_to_round = [this](std::size_t local, std::size_t remote) {
        if (round_ == 0) return local == 0 && remote == 0;
        if (round_ > 1) return true;
        return rails_.empty() ? local == 0 || remote == 0
                              : local == remote && local < rails_wanted();
    };
    for (std::size_t local = 0; local < local_ports_; ++local) {
        for (std::size_t remote = 0; remote < remote_ports_.size(); ++remote) {
            Attempt attempt{.local = local, .remote = remote};
            const std::size_t place = local * most_ports + remote;
            if (tried_[place] || is_in_use(attempt) || !belongs_to_round(local, remote)) continue;
            tried_.set(place);
            attempts_.push_back(std::move(attempt));
        }
    }
    // Better ports first; between equals, the lower rank keeps its better port.
    const bool is_lower = network_.self() < peer_;
    std::ranges::sort(attempts_, {}, [is_lower](const Attempt& attempt) {
        return std::pair(attempt.local + attempt.remote, is_lower ? attempt.local : attempt.remote);
    });
}

bool PathSearch::is_in_use(const Attempt& attempt) const {
    return std::ranges::any_of(rails_, [&](const Attempt& rail) {
        return rail.local == attempt.local || rail.remote == attempt.remote;
    });
}

// Equal stripes on a slower port would hold the faster one back.
std::size_t PathSearch::rails_wanted() const {
    return in_haste_ ? local_port(0).transport()->capabilities().most_rails : 1;
}

Path PathSearch::result() {
    Path path;
    path.failures = join(failures_, "; ");
    if (rails_.empty()) return path;
    path.local = &local_port(rails_.front().local);
    path.remote = remote_ports_[rails_.front().remote];
    for (const Attempt& rail : std::span(rails_).subspan(1)) {
        Interface& port = local_port(rail.local);
        path.local->transport()->add_rail(peer_, *port.transport(),
                                          remote_ports_[rail.remote].identity);
        network_.start_polling(port);
    }
    return path;
}

Interface& PathSearch::local_port(std::size_t port) const {
    Interface& first = network_.interfaces()[index_];
    return port == 0 ? first : first.other_ports()[port - 1];
}

}  // namespace qpchain
