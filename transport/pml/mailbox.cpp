#include "transport/pml/mailbox.hpp"

#include "support/error.hpp"

namespace qpchain {
namespace {

struct LetterPrefix {
    Ticket ticket;
    Topic topic;
    std::uint32_t magic;
};
static_assert(sizeof(LetterPrefix) == Mailbox::prefix_bytes);

constexpr std::uint32_t letter_magic = 0x68637071;
constexpr std::size_t most_spare_letters = 32;

LetterPrefix prefix_of(const Letter& letter) {
    Bytes bytes = letter.bytes;
    const auto prefix = take<LetterPrefix>(bytes);
    if (!prefix || prefix->magic != letter_magic || prefix->topic > Topic::queue_pair) {
        throw Error("malformed message from the PML");
    }
    return *prefix;
}

}  // namespace

Ticket Mailbox::post(PeerId peer, Topic topic, std::initializer_list<Bytes> parts) {
    Correspondent& to = correspondents_[peer];
    Blob bytes;
    if (!spare_.empty()) {
        bytes = std::move(spare_.back());
        spare_.pop_back();
    }
    append(bytes, bytes_of(LetterPrefix{to.posted + 1, topic, letter_magic}));
    for (const Bytes part : parts) bytes.insert(bytes.end(), part.begin(), part.end());
    to.gone.push(0);
    outgoing_.push_back({peer, std::move(bytes)});
    return ++to.posted;
}

Ticket Mailbox::departed(PeerId peer) const {
    const auto found = correspondents_.find(peer);
    return found == correspondents_.end() ? 0 : found->second.departed;
}

void Mailbox::recycle(Blob bytes) {
    if (spare_.size() == most_spare_letters || bytes.capacity() == 0) return;
    bytes.clear();
    spare_.push_back(std::move(bytes));
}

Mailbox::Tag Mailbox::take_tag() {
    // Tags come free in about the order of their use, so the next one tells whether to add more.
    if (next_tag_ >= tags_.size()) next_tag_ = 0;
    if (!tags_.empty() && tags_[next_tag_].use_count() == 1) return tags_[next_tag_++];
    ++next_tag_;
    if (tags_.size() == TaggedTransfer::tags) return nullptr;
    return tags_.emplace_back(std::make_shared<const std::uint32_t>(tags_.size()));
}

std::shared_ptr<Pages> Mailbox::bounce_buffer(std::size_t bytes) {
    for (std::shared_ptr<Pages>& buffer : bounce_buffers_) {
        if (!buffer) buffer = std::make_shared<Pages>();
        if (buffer.use_count() > 1) continue;
        buffer->reserve(bytes);
        return buffer;
    }
    return std::make_shared<Pages>(bytes);
}

std::shared_ptr<TaggedTransfer> Mailbox::send_tagged(PeerId peer, const Tag& tag, Bytes source) {
    auto transfer =
        receive_tagged(peer, *tag, const_cast<std::byte*>(source.data()), source.size(), tag);
    transfer->sends = true;
    return transfer;
}

std::shared_ptr<TaggedTransfer> Mailbox::receive_tagged(PeerId peer, std::uint32_t tag,
                                                        std::byte* target, std::size_t bytes,
                                                        std::shared_ptr<const void> memory) {
    if (tag >= TaggedTransfer::tags) throw Error("malformed offer");
    auto transfer = std::make_shared<TaggedTransfer>();
    transfer->peer = peer;
    transfer->tag = tag;
    transfer->address = target;
    transfer->bytes = bytes;
    transfer->memory = std::move(memory);
    return transfers_.emplace_back(std::move(transfer));
}

bool Mailbox::begins_acquaintance(const Letter& letter) {
    return prefix_of(letter).topic != Topic::give_up;
}

void Mailbox::note_departure(Letter letter) {
    Correspondent& to = correspondents_.at(letter.peer);
    to.gone[prefix_of(letter).ticket - to.departed - 1] = 1;
    for (; !to.gone.empty() && to.gone.front() != 0; to.gone.pop()) ++to.departed;
    for (MailReader* reader : readers_) {
        if (reader != nullptr) reader->letters_departed(letter.peer);
    }
    recycle(std::move(letter.bytes));
}

void Mailbox::deliver(Letter letter) {
    Correspondent& from = correspondents_[letter.peer];
    const Ticket ticket = prefix_of(letter).ticket;
    if (ticket <= from.read) throw Error("repeated message from the PML");
    if (ticket != from.read + 1) {
        from.overtakers.emplace(ticket, std::move(letter));
        return;
    }
    ++from.read;
    hand_to_reader(letter);
    while (auto next = from.overtakers.extract(from.read + 1)) {
        ++from.read;
        hand_to_reader(next.mapped());
    }
}

void Mailbox::hand_to_reader(Letter& letter) {
    MailReader* reader = readers_[static_cast<std::size_t>(prefix_of(letter).topic)];
    if (reader == nullptr) throw Error("message from the PML for a transport that is not open");
    reader->read_letter(letter, Bytes(letter.bytes).subspan(prefix_bytes));
}

}  // namespace qpchain
