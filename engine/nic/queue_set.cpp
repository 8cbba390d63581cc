#include "engine/nic/queue_set.hpp"

namespace qpchain {
namespace {

// The registered memory begins with words: a spare one, three for each link, and the counters.
constexpr std::uint64_t word = sizeof(std::uint64_t);
constexpr std::uint64_t ready_flag = 0;
constexpr std::uint64_t pieces_flag = word;
// What the peer's reads fetch. Nobody writes it.
constexpr std::uint64_t read_source = 2 * word;

std::uint64_t words_of_link(std::size_t link) {
    return word + 3 * word * link;
}

// The most that a call through slots has on a queue: two flags, two waits and the write.
constexpr std::uint32_t slot_entries = 5;

// The targets follow it. It is all zero if its sender has no queues.
struct Card {
    std::uint64_t address_bytes = 0;
    std::array<std::byte, max_address_bytes> address{};
    DeviceAddress words;
    DeviceAddress scratch;
};

}  // namespace

QueueSet::QueueSet(OffloadDevice& device, const SetupTable& table, const Shape& shape,
                   OffloadObserver& observer)
    : shape_(shape) {
    const WorkProgram* program = shape.program;
    const std::vector<CardSizes> peers = card_sizes(shape);
    links_.resize(peers.size());
    const auto counters = static_cast<std::uint32_t>(program ? program->counter_signals.size() : 0);
    words_bytes_ = round_up(counter_offset(counters), cache_line);
    scratch_bytes_ = round_up(
        program ? program->chain.scratch_bytes : Slots::scratch_bytes(shape.ranks), cache_line);
    memory_ = device.allocate(words_bytes_ + window() * scratch_bytes_);
    if (program != nullptr) pin_buffers(device);

    QpAttributes attributes = table.attributes_of(Role::gated, table.gated.per_peer);
    for (std::size_t index = 0; index < peers.size(); ++index) {
        const WorkQueue* work = program ? &program->queues[index] : nullptr;
        const auto entries = static_cast<std::uint32_t>(work ? work->entries.size() : slot_entries);
        attributes.send_depth = std::max(1U, window() * entries);
        if (work != nullptr)
            attributes.receive_depth =
                std::max(table.gated.per_peer.rd_num, window() * work->receives);
        links_[index].peer = peers[index].peer;
        links_[index].queue =
            device.create_queue(attributes, mechanism() == Mechanism::wait_on_data, &observer);
    }
}

void QueueSet::pin_buffers(OffloadDevice& device) {
    for (const Buffer buffer : {Buffer::send, Buffer::receive}) {
        std::uint64_t begin = UINT64_MAX;
        std::uint64_t end = 0;
        Access access = Access::local_read;
        for (const Task& task : shape_.program->chain.tasks) {
            const Place place = is_outgoing(task) ? task.source : task.target;
            if (!has_peer(task) || task.bytes == 0 || place.buffer != buffer) continue;
            begin = std::min(begin, place.offset);
            end = std::max(end, place.offset + task.bytes);
            if (!is_outgoing(task)) access = Access::remote_write;
        }
        if (end == 0) continue;
        const std::byte* first = Addresses(shape_.buffers, nullptr).at({buffer, begin});
        const auto index = static_cast<std::size_t>(buffer);
        buffers_[index] = device.pin({first, end - begin}, access);
        buffer_offsets_[index] = begin;
    }
}

std::uint64_t QueueSet::counter_offset(std::uint32_t counter) const {
    return words_of_link(links_.size()) + word * WorkProgram::counter_sets * counter;
}

DeviceAddress QueueSet::address_of(Place place, std::uint64_t call,
                                   DeviceAddress OffloadMemory::*side) const {
    if (place.buffer == Buffer::scratch)
        return (*memory_).*side + (scratch_offset(call) + place.offset);
    const auto index = static_cast<std::size_t>(place.buffer);
    return (*buffers_[index]).*side + (place.offset - buffer_offsets_[index]);
}

std::vector<QueueSet::CardSizes> QueueSet::card_sizes(const Shape& shape) {
    const auto size_with = [](std::size_t steps) {
        return sizeof(Card) + steps * sizeof(DeviceAddress);
    };
    std::vector<CardSizes> sizes;
    if (shape.program != nullptr) {
        for (const ChainPeer& peer : shape.program->chain.peers)
            sizes.push_back(
                {peer.rank, size_with(peer.waits.size()), size_with(peer.sends.size())});
        return sizes;
    }
    for (Rank rank = 0; rank < shape.ranks; ++rank) {
        if (rank != shape.self) sizes.push_back({rank, size_with(0), size_with(0)});
    }
    return sizes;
}

Blob QueueSet::card_for(std::size_t link) const {
    const Blob address = links_[link].queue->address();
    Card card{.address_bytes = address.size(),
              .words = memory_->remote + words_of_link(link),
              .scratch = memory_->remote + words_bytes_};
    std::ranges::copy(address, card.address.begin());
    Blob blob = blob_of(card);
    const WorkProgram* program = shape_.program;
    if (program == nullptr) return blob;
    for (const TaskId id : program->chain.peers[link].waits) {
        const Task& wait = program->chain.tasks[id];
        DeviceAddress target;
        if (wait.bytes > 0) target = address_of(wait.target, 0, &OffloadMemory::remote);
        if (!program->counter_of.empty())
            target = memory_->remote + counter_offset(program->counter_of[id]);
        append(blob, bytes_of(target));
    }
    return blob;
}

void QueueSet::connect(std::size_t link, Bytes card) {
    Link& to = links_[link];
    const auto head = take<Card>(card);
    if (!head || head->address_bytes > max_address_bytes) throw Error("malformed handshake");
    // That peer objects itself, and says why.
    if (head->address_bytes == 0) return;
    to.queue->connect(Bytes(head->address).first(head->address_bytes));
    to.words = head->words;
    to.scratch = head->scratch;
    while (const auto target = take<DeviceAddress>(card)) to.targets.push_back(*target);
}

void QueueSet::probe() {
    for (const Link& link : links_) {
        link.queue->add(
            {OffloadRequest::Kind::read, false, memory_->local, link.words + read_source, word});
        link.queue->ring();
    }
}

const QueueSet::Link* QueueSet::unanswered() const {
    const auto found = std::ranges::find_if(
        links_, [](const Link& link) { return link.queue->completed() < link.queue->added(); });
    return found == links_.end() ? nullptr : &*found;
}

std::size_t QueueSet::index_of(Rank peer) const {
    return static_cast<std::size_t>(std::ranges::lower_bound(links_, peer, {}, &Link::peer) -
                                    links_.begin());
}

const QueueSet::Link& QueueSet::link_to(Rank peer) const {
    return links_[index_of(peer)];
}

OffloadRequest QueueSet::resolve(const WorkEntry& entry, const WorkProgram& program, Link& link,
                                 std::uint64_t call) const {
    using Kind = OffloadRequest::Kind;
    const DeviceAddress own = memory_->local;
    const bool fenced = entry.is_fenced;
    const std::uint64_t counter_set = call % WorkProgram::counter_sets * word;
    switch (entry.kind) {
        case WorkKind::send: return {Kind::send, fenced};
        case WorkKind::read: return {Kind::read, fenced, own, link.words + read_source, word};
        case WorkKind::tell_ready:
            return {Kind::set_flag, fenced, {}, link.words + ready_flag, 0, ++link.readies_out};
        case WorkKind::await_ready:
            return {.kind = Kind::await_flag,
                    .local = own + (words_of_link(index_of(link.peer)) + ready_flag),
                    .value = ++link.readies_in};
        case WorkKind::tell_pieces:
            return {Kind::set_flag,           fenced, {},
                    link.words + pieces_flag, 0,      link.pieces_out + entry.count};
        case WorkKind::await_pieces: {
            const std::size_t from = index_of(program.chain.peers[entry.index].rank);
            return {.kind = Kind::await_flag,
                    .local = own + (words_of_link(from) + pieces_flag),
                    .value = links_[from].pieces_in + entry.count};
        }
        case WorkKind::add:
            return {Kind::add, fenced, own,
                    link.targets[program.chain.tasks[entry.task].step] + counter_set};
        case WorkKind::await_count:
            return {.kind = Kind::await_count,
                    .local = own + (counter_offset(entry.index) + counter_set),
                    .value = program.counter_signals[entry.index] *
                             (call / WorkProgram::counter_sets + 1)};
        case WorkKind::write:
        case WorkKind::write_notice: break;
    }
    const Kind kind = entry.kind == WorkKind::write ? Kind::write : Kind::write_notice;
    const Task& send = program.chain.tasks[entry.task];
    if (shape_.program != nullptr) {
        return {kind, fenced, address_of(send.source, call, &OffloadMemory::local) + entry.offset,
                link.targets[send.step] + entry.offset, entry.bytes};
    }
    const std::uint64_t slot = Slots::incoming(shape_.self) - Slots::header_bytes;
    return {kind, fenced, own + (scratch_offset(call) + send.source.offset - Slots::header_bytes),
            link.scratch + (call % window() * scratch_bytes_ + slot),
            Slots::header_bytes + entry.bytes};
}

void QueueSet::post(std::uint64_t call, const WorkProgram& program, const Envelope& header) {
    const std::vector<ChainPeer>& peers = program.chain.peers;
    for (std::size_t index = 0; shape_.program == nullptr && index < peers.size(); ++index) {
        for (const TaskId id : peers[index].sends) {
            const std::uint64_t offset = program.chain.tasks[id].source.offset;
            std::memcpy(scratch_of(call) + offset - Slots::header_bytes, &header, sizeof header);
        }
    }
    for (std::size_t index = 0; index < peers.size(); ++index) {
        Link& link = links_[index_of(peers[index].rank)];
        const WorkQueue& work = program.queues[index];
        link.queue->post_receives(work.receives);
        for (const WorkEntry& entry : work.entries)
            link.queue->add(resolve(entry, program, link, call));
        link.queue->ring();
        link.completed_at[call % window()] = link.queue->added();
        link.received_at[call % window()] = link.receives += work.receives;
    }
    // Only now, since a queue's waits count from where other queues' flags stood before this call.
    for (std::size_t index = 0; index < peers.size(); ++index) {
        Link& link = links_[index_of(peers[index].rank)];
        link.pieces_out += program.queues[index].pieces_out;
        link.pieces_in += program.queues[index].pieces_in;
    }
}

std::optional<Envelope> QueueSet::header_from(Rank peer, std::uint64_t call) const {
    if (shape_.program != nullptr) return std::nullopt;
    Bytes header(scratch_of(call) + Slots::incoming(peer) - Slots::header_bytes, sizeof(Envelope));
    return take<Envelope>(header);
}

}  // namespace qpchain
