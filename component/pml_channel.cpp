#include "component/pml_channel.hpp"

#include <unistd.h>

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"
#include "transport/pml/oob_queue.hpp"

namespace qpchain {

void PmlChannel::note_contact(PeerId peer, Contact contact) {
    if (contacts_[peer] == Contact::none) known_peers_.push_back(peer);
    contacts_[peer] = std::max(contacts_[peer], contact);
}

void PmlChannel::keep_if_posted(PeerId peer) {
    if (pending_.back().request != nullptr) return;
    pending_.pop_back();
    throw Error(cat("the PML cannot reach world rank ", peer));
}

void PmlChannel::send(OobMessage message) {
    if (is_closed_) return;
    const PeerId peer = message.peer;
    if (OobQueue::connects_peers(message))
        note_contact(peer, OobQueue::is_handshake(message) ? Contact::greeted : Contact::connected);
    Pending& pending = pending_.emplace_back(Pending{std::move(message), nullptr});
    pending.request =
        qpchain_ompi_post_send(peer, pending.message.bytes.data(), pending.message.bytes.size());
    keep_if_posted(peer);
}

void PmlChannel::post(const std::shared_ptr<TaggedTransfer>& transfer) {
    if (is_closed_) return;
    pending_.emplace_back(Pending{{}, transfer}).request = qpchain_ompi_post_tagged(
        transfer->sends, transfer->peer, transfer->tag, transfer->address, transfer->bytes);
    keep_if_posted(transfer->peer);
}

void PmlChannel::receive(OobBatch& events) {
    for (PostedReceive& receive : receives_) {
        if (receive.request != nullptr) {
            qpchain_oob_status status{};
            if (!qpchain_ompi_test(receive.request, &status)) continue;
            receive.request = nullptr;
            if (status.failed) throw Error("a receive from the PML has failed");
            const std::byte* first = receive.memory.data();
            if (status.length == 0) {
                note_contact(status.process, Contact::disconnected);
            } else {
                events.messages.push_back({status.process, Blob(first, first + status.length)});
                if (OobQueue::connects_peers(events.messages.back()))
                    note_contact(status.process, Contact::connected);
            }
        }
        receive.memory.reserve(max_oob_bytes);
        receive.request = qpchain_ompi_post_receive(receive.memory.data(), max_oob_bytes);
        if (receive.request == nullptr) throw Error("the PML cannot post a receive");
    }
}

// True if it was complete, and has left the list.
bool PmlChannel::test(std::list<Pending>::iterator pending, OobBatch& events) {
    if (pending->transfer && pending->transfer->is_cancelled())
        qpchain_ompi_cancel(pending->request);
    qpchain_oob_status status{};
    if (!qpchain_ompi_test(pending->request, &status)) return false;
    Pending complete = std::move(*pending);
    if (cursor_ == pending) ++cursor_;
    pending_.erase(pending);
    const PeerId peer = complete.transfer ? complete.transfer->peer : complete.message.peer;
    if (complete.transfer) {
        complete.transfer->moved = status.failed ? 0 : status.length;
        events.transfers.push_back(std::move(complete.transfer));
    } else {
        events.sent.push_back(std::move(complete.message));
    }
    if (status.failed) throw Error(cat("the PML has failed to reach world rank ", peer));
    return true;
}

void PmlChannel::poll(OobBatch& events) {
    if (is_closed_) return;
    receive(events);
    // Requests complete in about the order of posting. So a poll tests the oldest and a few others
    // in turn, and costs the same however many there are.
    constexpr std::size_t tests_in_turn = 32;
    while (!pending_.empty() && test(pending_.begin(), events)) {
    }
    for (std::size_t tests = std::min(tests_in_turn, pending_.size()); tests > 0; --tests) {
        if (cursor_ == pending_.end()) cursor_ = pending_.begin();
        test(cursor_++, events);
    }
}

void PmlChannel::disconnect() {
    // Not through send: progress may use that while the PML is sending one of these.
    std::vector<ompi_request_t*> disconnects;
    for (std::size_t told = 0, polls = 0;; ++polls) {
        for (; told < known_peers_.size(); ++told) {
            if (ompi_request_t* request = qpchain_ompi_post_send(known_peers_[told], "", 0))
                disconnects.push_back(request);
        }
        qpchain_oob_status status{};
        std::erase_if(disconnects,
                      [&](ompi_request_t* sent) { return qpchain_ompi_test(sent, &status); });
        const auto is_awaited = [this](PeerId peer) {
            return contacts_[peer] == Contact::connected;
        };
        if (disconnects.empty() && std::ranges::none_of(known_peers_, is_awaited)) return;
        qpchain_ompi_progress();
        // The others may be computing for long yet.
        if (polls % 64 == 63) usleep(100);
    }
}

void PmlChannel::close() {
    is_closed_ = true;
    // The buffers stay until the component closes, which is after the PML has.
    for (PostedReceive& receive : receives_) {
        if (receive.request != nullptr)
            qpchain_ompi_withdraw(std::exchange(receive.request, nullptr));
    }
    for (const Pending& pending : pending_) qpchain_ompi_withdraw(pending.request);
}

}  // namespace qpchain
