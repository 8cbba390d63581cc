// The core's side of the courier: ordered letters to and from any process of the job.
//
// Posting only queues. An application thread carries the queue to the courier outside the engine's
// lock, which is how handshakes and the pml transport stay safe on the progress thread.
#pragma once

#include <array>
#include <initializer_list>
#include <map>
#include <unordered_map>

#include "support/fifo.hpp"
#include "transport/pml/courier.hpp"

namespace qpchain {

enum class Topic : std::uint32_t { handshake, queue_pair };

class MailReader {
public:
    virtual ~MailReader() = default;
    // `body` lies inside `letter`, which the reader may keep. Throws Error if it is malformed.
    virtual void read_letter(Letter& letter, Bytes body) = 0;
    virtual void letters_departed(PeerId peer) = 0;
};

class Mailbox {
public:
    static constexpr std::size_t prefix_bytes = 16;

    void subscribe(Topic topic, MailReader* reader) {
        readers_[static_cast<std::size_t>(topic)] = reader;
    }

    bool carries_queue_pairs() const {
        return readers_[static_cast<std::size_t>(Topic::queue_pair)] != nullptr;
    }

    // Tickets count each peer's letters.
    Ticket post(PeerId peer, Topic topic, std::initializer_list<Bytes> parts);
    Ticket departed(PeerId peer) const;
    // Keeps a finished letter's memory for the next one.
    void recycle(Blob bytes);

    bool has_outgoing() const { return !outgoing_.empty(); }
    // `letters` must be empty.
    void take_outgoing(std::vector<Letter>& letters) { letters.swap(outgoing_); }
    void note_departure(Letter letter);
    // Throws Error if the letter is malformed.
    void deliver(Letter letter);

private:
    struct Correspondent {
        Ticket posted = 0;
        Ticket departed = 0;
        Fifo<std::uint8_t> gone;  // for each ticket after `departed`
        Ticket read = 0;
        std::map<Ticket, Letter> overtakers;
    };

    void hand_to_reader(Letter& letter);

    std::array<MailReader*, 2> readers_{};
    std::unordered_map<PeerId, Correspondent> correspondents_;
    std::vector<Letter> outgoing_;
    std::vector<Blob> spare_;
};

}  // namespace qpchain
