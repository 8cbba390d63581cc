#include "component/ompi_host.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace qpchain {
namespace {

std::string adopt_text(char* text) {
    const std::unique_ptr<char, decltype(&std::free)> owner(text, &std::free);
    return text == nullptr ? "" : text;
}

}  // namespace

void print_line(std::string_view line) {
    // One call, so that lines from different threads and ranks stay whole.
    std::fprintf(stderr, "qpchain: %.*s\n", static_cast<int>(line.size()), line.data());
}

void OmpiHost::stop_job(const std::string& cause) {
    // Ranks cannot agree on a speaker here, so they speak in rank order: the first ends the job,
    // and the launcher has killed the others before their turn.
    constexpr unsigned seconds_per_turn = 3;
    constexpr unsigned last_turn = 6;
    for (unsigned left = seconds_per_turn * std::min(process_.rank, last_turn); left > 0;)
        left = sleep(left);
    print_line(cause);
    qpchain_ompi_abort();
    _exit(EXIT_FAILURE);
}

std::uint32_t JobMap::node_of(PeerId peer) {
    if (process_.local_size == process_.job_size) return 0;
    nodes_.resize(process_.job_size);
    if (!nodes_[peer]) {
        // By name, because mpirun gives a process the node number of its local peers only. A
        // launcher that does not say makes every process a node of its own, for all ranks alike.
        std::string host = adopt_text(qpchain_ompi_host_of(peer));
        nodes_[peer] =
            host.empty() ? peer : first_seen_on_.try_emplace(std::move(host), peer).first->second;
    }
    return *nodes_[peer];
}

std::string JobMap::locality_of(PeerId peer) {
    return adopt_text(qpchain_ompi_locality_of(peer));
}

std::string_view JobMap::locality_field(std::string_view locality, std::string_view kind) {
    for (const std::string_view field : split(locality, ':')) {
        if (field.starts_with(kind)) return field.substr(kind.size());
    }
    return {};
}

std::uint32_t JobMap::domain_of(PeerId peer) {
    if (const auto known = domains_.find(peer); known != domains_.end()) return known->second;
    const std::string locality = locality_of(peer);
    std::uint64_t label = 0;
    for (const char c : cat(locality_field(locality, "NM"), ':', locality_field(locality, "L3"))) {
        label = mix(label, static_cast<unsigned char>(c));
    }
    return domains_[peer] = static_cast<std::uint32_t>(label);
}

PeerLocation OmpiHost::locate(PeerId peer) {
    std::string host = adopt_text(qpchain_ompi_host_of(peer));
    if (host.empty()) host = cat("node ", map_.node_of(peer));
    const auto pid =
        peer == process_.rank ? static_cast<std::uint32_t>(getpid()) : qpchain_ompi_pid_of(peer);
    return {std::move(host), map_.is_local(peer), pid};
}

TopologyDigest OmpiHost::digest_topology() {
    TopologyDigest digest;
    // A node's label depends on the order of asking; its lowest rank does not.
    std::unordered_map<std::uint32_t, PeerId> lowest_on;
    for (PeerId peer = 0; peer < process_.job_size; ++peer) {
        digest.nodes =
            mix(digest.nodes, lowest_on.try_emplace(map_.node_of(peer), peer).first->second);
        if (map_.is_local(peer)) digest.own_domains = mix(digest.own_domains, map_.domain_of(peer));
    }
    return digest;
}

void OmpiHost::meet(PeerId peer) {
    if (is_connected_[peer]) return;
    connected_peers_.push_back(peer);
    is_connected_[peer] = true;
}

void OmpiHost::send(OobMessage message) {
    if (oob_closed_) return;
    if (OobQueue::connects_peers(message)) meet(message.peer);
    Dispatch& dispatch = dispatches_.emplace_back(Dispatch{std::move(message)});
    const PeerId peer = dispatch.message.peer;
    dispatch.request =
        qpchain_ompi_post_send(peer, dispatch.message.bytes.data(), dispatch.message.bytes.size());
    if (dispatch.request == nullptr) {
        dispatches_.pop_back();
        throw Error(cat("the PML cannot send to world rank ", peer));
    }
}

void OmpiHost::post(const std::shared_ptr<TaggedTransfer>& transfer) {
    if (oob_closed_) return transfer->finish(0);
    Transfer& posted = transfers_.emplace_back(Transfer{transfer});
    posted.request = qpchain_ompi_post_tagged(transfer->sends, transfer->peer, transfer->tag,
                                              transfer->address, transfer->bytes);
    if (posted.request == nullptr) {
        transfers_.pop_back();
        throw Error(cat("the PML cannot reach world rank ", transfer->peer));
    }
}

void OmpiHost::finish_transfers() {
    std::optional<PeerId> unreachable;
    std::erase_if(transfers_, [&](const Transfer& transfer) {
        if (transfer.terms->is_cancelled()) qpchain_ompi_cancel(transfer.request);
        qpchain_oob_status status{};
        if (!qpchain_ompi_test(transfer.request, &status)) return false;
        if (status.failed) unreachable = transfer.terms->peer;
        transfer.terms->finish(status.failed ? 0 : status.length);
        return true;
    });
    if (unreachable) throw Error(cat("the PML has failed to reach world rank ", *unreachable));
}

void OmpiHost::collect(std::vector<OobMessage>& arrived, std::vector<OobMessage>& completed) {
    if (oob_closed_) return;
    if (!transfers_.empty()) finish_transfers();
    qpchain_oob_status status{};
    for (Reception& reception : receptions_) {
        if (reception.request != nullptr) {
            if (!qpchain_ompi_test(reception.request, &status)) continue;
            reception.request = nullptr;
            if (status.failed) throw Error("a receive from the PML has failed");
            const std::byte* first = reception.memory.data();
            if (status.length == 0) {
                ++disconnects_received_;
            } else {
                arrived.push_back({status.process, Blob(first, first + status.length)});
            }
            if (status.length == 0 || OobQueue::connects_peers(arrived.back()))
                meet(status.process);
        }
        reception.memory.reserve(max_oob_bytes);
        reception.request = qpchain_ompi_post_receive(reception.memory.data(), max_oob_bytes);
        if (reception.request == nullptr) throw Error("the PML cannot post a receive");
    }

    if (dispatches_.empty()) return;
    completed.reserve(completed.size() + dispatches_.size());
    std::optional<PeerId> unreachable;
    std::erase_if(dispatches_, [&](Dispatch& dispatch) {
        if (!qpchain_ompi_test(dispatch.request, &status)) return false;
        if (status.failed) unreachable = dispatch.message.peer;
        completed.push_back(std::move(dispatch.message));
        return true;
    });
    if (unreachable) throw Error(cat("the PML has failed to send to world rank ", *unreachable));
}

void OmpiHost::disconnect() {
    // Not through send: progress may use that while the PML is sending one of these.
    std::vector<ompi_request_t*> disconnects;
    for (std::size_t told = 0, polls = 0;; ++polls) {
        for (; told < connected_peers_.size(); ++told) {
            if (ompi_request_t* request = qpchain_ompi_post_send(connected_peers_[told], "", 0))
                disconnects.push_back(request);
        }
        qpchain_oob_status status{};
        std::erase_if(disconnects,
                      [&](ompi_request_t* sent) { return qpchain_ompi_test(sent, &status); });
        if (disconnects.empty() && disconnects_received_ >= told) return;
        progress();
        // The others may be computing for long yet.
        if (polls % 64 == 63) usleep(100);
    }
}

void OmpiHost::close_oob() {
    oob_closed_ = true;
    // The buffers stay until the component closes, which is after the PML has.
    for (Reception& reception : receptions_) {
        if (reception.request != nullptr)
            qpchain_ompi_withdraw(std::exchange(reception.request, nullptr));
    }
    for (Dispatch& dispatch : dispatches_) qpchain_ompi_withdraw(dispatch.request);
    for (Transfer& transfer : transfers_) qpchain_ompi_withdraw(transfer.request);
}

}  // namespace qpchain
