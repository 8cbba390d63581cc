// The device's side of mlx5 rings: it sees only the bytes that the program wrote.
//
// A send entry is a run of 16-byte units that starts on a 64-byte block and may wrap at the ring's
// end: control, then the XRC queue's number, a remote address and atomic operands as the opcode
// needs, then data pointers or inline data. Fields are big-endian. They are taken by offset here,
// and not through the header's structures, so that a mistake in using those is not repeated.
#include "test/device-model/mlx5_rings.hpp"

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

// Acquire: what the program wrote before a record or a register is read after it.
std::uint32_t read_record(std::uint32_t& record) {
    return be32toh(std::atomic_ref(record).load(std::memory_order_acquire));
}

// The last store to a register since the last look, or 0.
std::uint64_t take_register(std::uint64_t& word) {
    const std::atomic_ref shared(word);
    if (shared.load(std::memory_order_relaxed) == 0) return 0;
    return be64toh(shared.exchange(0, std::memory_order_acquire));
}

class EntryReader {
public:
    EntryReader(const SendRing& ring, std::uint16_t block)
        : ring_(reinterpret_cast<const std::byte*>(ring.blocks.data())),
          mask_(ring.blocks.size() * block_bytes - 1),
          start_(std::size_t{block} * block_bytes) {}

    std::size_t offset() const { return offset_; }
    void skip_to_unit() { offset_ = round_up(offset_, unit_bytes); }
    std::byte next() { return ring_[(start_ + offset_++) & mask_]; }

    template <class Number>
    Number read() {
        std::uint64_t value = 0;
        for (std::size_t i = 0; i < sizeof(Number); ++i) {
            value = value << 8 | std::to_integer<std::uint8_t>(next());
        }
        return static_cast<Number>(value);
    }

private:
    const std::byte* ring_;
    std::size_t mask_;
    std::size_t start_;
    std::size_t offset_ = 0;
};

bool set_opcode(Request& request, std::uint8_t opcode) {
    switch (opcode) {
        case MLX5_OPCODE_NOP: request.no_operation = true; return true;
        case MLX5_OPCODE_SEND: request.opcode = IBV_WR_SEND; return true;
        case MLX5_OPCODE_SEND_IMM: request.opcode = IBV_WR_SEND_WITH_IMM; return true;
        case MLX5_OPCODE_RDMA_WRITE: request.opcode = IBV_WR_RDMA_WRITE; return true;
        case MLX5_OPCODE_RDMA_WRITE_IMM: request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM; return true;
        case MLX5_OPCODE_RDMA_READ: request.opcode = IBV_WR_RDMA_READ; return true;
        case MLX5_OPCODE_ATOMIC_CS: request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP; return true;
        case MLX5_OPCODE_ATOMIC_FA: request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD; return true;
        default: return false;
    }
}

// Each of the decoders returns what is wrong, or null.

const char* decode_control(const QueuePair& sender, EntryReader& reader, Request& request,
                           std::uint32_t& bytes) {
    SendRing& ring = *sender.ring;
    const auto modifier = reader.read<std::uint8_t>();
    const auto index = reader.read<std::uint16_t>();
    ring.opcode = reader.read<std::uint8_t>();
    const auto number_and_units = reader.read<std::uint32_t>();
    const auto reserved_and_mode = reader.read<std::uint32_t>();
    request.immediate = htobe32(reader.read<std::uint32_t>());
    bytes = (number_and_units & 0xff) * unit_bytes;

    if (index != ring.fetched) return "its index is not its position";
    if (number_and_units >> 8 != sender.number) return "it names another queue pair";
    if (bytes == 0 || bytes > max_entry_bytes) return "its size is out of range";
    if (bytes > static_cast<std::uint16_t>(ring.rung - ring.fetched) * block_bytes) {
        return "it ends beyond the doorbell record";
    }
    if (ring.opcode == 0x0f && modifier == 1 &&
        sender.device->config.wait_on_data != DeviceConfig::WaitOnData::none) {
        request.wait.emplace();
    } else if (modifier != 0 || !set_opcode(request, ring.opcode)) {
        return "its opcode is unknown";
    }
    const std::uint32_t modes = MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_SOLICITED |
                                MLX5_WQE_CTRL_FENCE | MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
    if (reserved_and_mode & ~modes) return "reserved bits of its control segment are set";
    if (reserved_and_mode & MLX5_WQE_CTRL_CQ_UPDATE) request.flags |= IBV_SEND_SIGNALED;
    if (reserved_and_mode & MLX5_WQE_CTRL_SOLICITED) request.flags |= IBV_SEND_SOLICITED;
    if (reserved_and_mode & MLX5_WQE_CTRL_FENCE) ring.awaits_fence = false;
    return nullptr;
}

const char* decode_wait(EntryReader& reader, WaitOnData& wait, std::uint32_t bytes) {
    if (bytes != 3 * unit_bytes) return "a wait has three units";
    wait.condition = reader.read<std::uint32_t>();
    wait.key = reader.read<std::uint32_t>();
    wait.address = reader.read<std::uint64_t>();
    wait.value = reader.read<std::uint64_t>();
    wait.mask = reader.read<std::uint64_t>();
    if ((wait.condition & ~0x10U) > 5) return "its condition is unknown";
    return wait.address % 8 != 0 ? "it does not try again when its condition fails" : nullptr;
}

const char* decode_destination(const QueuePair& sender, EntryReader& reader, Request& request) {
    if (sender.type == IBV_QPT_XRC_SEND) {
        request.xrc_queue = reader.read<std::uint32_t>();
        reader.skip_to_unit();
    }
    if (request.is_send()) return nullptr;
    request.remote_address = reader.read<std::uint64_t>();
    request.remote_key = reader.read<std::uint32_t>();
    if (reader.read<std::uint32_t>() != 0) return "reserved bits of its remote address are set";
    if (request.is_atomic()) {
        request.swap = reader.read<std::uint64_t>();
        const auto compare = reader.read<std::uint64_t>();
        request.compare_or_add =
            request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? compare : request.swap;
    }
    return nullptr;
}

const char* decode_data(EntryReader& reader, Request& request, std::uint32_t bytes) {
    while (reader.offset() < bytes) {
        const auto count = reader.read<std::uint32_t>();
        if (count & MLX5_INLINE_SEG) {
            const std::uint32_t length = count & ~std::uint32_t{MLX5_INLINE_SEG};
            if (!request.is_send() && !request.is_write()) return "it cannot have inline data";
            if (request.segments.count > 0) return "inline data follows a data pointer";
            if (reader.offset() + length > bytes) return "its inline data is longer than it";
            for (std::uint32_t i = 0; i < length; ++i) request.inline_data.push_back(reader.next());
            reader.skip_to_unit();
            continue;
        }
        if (count == 0) return "a data pointer has length 0, which means 2 GiB";
        if (request.segments.count == max_segments) return "it has too many data pointers";
        const auto key = reader.read<std::uint32_t>();
        request.segments.items[request.segments.count++] = {reader.read<std::uint64_t>(), count,
                                                            key};
    }
    if (!request.inline_data.empty() && request.segments.count == 0) {
        request.flags |= IBV_SEND_INLINE;
    }
    return reader.offset() > bytes ? "it is too short for its opcode" : nullptr;
}

// After the doorbell's 8 bytes, a BlueFlame copy has the rest of the entry's blocks. The device
// runs the copy, so it must equal the ring, from which a retransmission is read.
void notice_blue_flame(QueuePair& queue_pair, std::span<std::uint64_t> half,
                       std::uint64_t control) {
    EntryReader entry(*queue_pair.ring, static_cast<std::uint16_t>(control >> 40));
    const std::size_t words = round_up((control & 0xff) * unit_bytes, block_bytes) / 8;
    bool is_copy = false;
    bool is_whole = words <= half.size() && entry.read<std::uint64_t>() == control;
    for (std::size_t i = 1; i < half.size(); ++i) {
        const std::uint64_t word = take_register(half[i]);
        is_copy = is_copy || word != 0;
        if (word != (i < words ? entry.read<std::uint64_t>() : 0)) is_whole = false;
    }
    if (is_copy && is_whole) ++fabric().counts.blue_flame_requests;
    if (is_copy && !is_whole && queue_pair.device->config.checks_blue_flame)
        violation(cat("a BlueFlame copy of ", queue_pair.name(), " differs from its entry"));
}

std::uint8_t syndrome_of(ibv_wc_status status) {
    switch (status) {
        case IBV_WC_LOC_LEN_ERR: return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
        case IBV_WC_LOC_PROT_ERR: return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        case IBV_WC_WR_FLUSH_ERR: return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
        case IBV_WC_REM_INV_REQ_ERR: return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
        case IBV_WC_REM_ACCESS_ERR: return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
        case IBV_WC_REM_OP_ERR: return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
        case IBV_WC_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
        case IBV_WC_RNR_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
        default: return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    }
}

void put_big_endian(Block& block, std::size_t offset, std::size_t bytes, std::uint64_t value) {
    for (std::size_t i = bytes; i-- > 0; value >>= 8) {
        block.bytes[offset + i] = static_cast<std::uint8_t>(value);
    }
}

// The last byte holds the opcode and the owner bit, which flips at each pass through the ring.
void publish(CompletionQueue& queue, const Block& entry) {
    CompletionRing& ring = *queue.ring;
    const std::uint32_t blocks_each = queue.cqe_bytes / block_bytes;
    const auto count = static_cast<std::uint32_t>(ring.blocks.size() / blocks_each);
    if (queue.overrun) return;
    if (((ring.produced - read_record(ring.record[0])) & low_24_bits) >= count) {
        return report_overrun(queue);
    }
    // A 128-byte entry has these 64 bytes as its second half.
    Block& slot = ring.blocks[(ring.produced % count + 1) * blocks_each - 1];
    std::copy_n(entry.bytes.begin(), block_bytes - 1, slot.bytes.begin());
    const auto last = static_cast<std::uint8_t>(entry.bytes.back() | (ring.produced / count & 1));
    // Release: the program reads the entry and the data only after this byte.
    std::atomic_ref(slot.bytes.back()).store(last, std::memory_order_release);
    ++ring.produced;
}

}  // namespace

// A doorbell is the first 8 bytes of an entry, stored to either half of the register after the
// record has moved past that entry.
void notice_doorbell(QueuePair& queue_pair) {
    SendRing& ring = *queue_pair.ring;
    for (const std::size_t half : {std::size_t{0}, ring.doorbell.size() / 2}) {
        const std::uint64_t control = take_register(ring.doorbell[half]);
        if (control == 0) continue;
        ++fabric().counts.doorbells;
        const std::uint32_t record = read_record(ring.record[MLX5_SND_DBR]);
        const auto behind = static_cast<std::uint16_t>(record - (control >> 40));
        const char* fault = nullptr;
        if (queue_pair.state() != IBV_QPS_RTS && queue_pair.state() != IBV_QPS_ERR) {
            fault = "it is not in RTS";
        } else if (queue_pair.posted_by_library) {
            fault = "the library also posts to it";
        } else if ((control >> 8 & low_24_bits) != queue_pair.number) {
            fault = "the register was not given the start of one of its entries";
        } else if (record > 0xffff || behind == 0 || behind > ring.blocks.size()) {
            fault = "the doorbell record is not a 16-bit index past that entry";
        } else if (static_cast<std::uint16_t>(record - ring.reported) > ring.blocks.size()) {
            fault = "entries were overwritten before their completion";
        }
        if (fault) {
            violation(cat("a doorbell of ", queue_pair.name(), ": ", fault));
            continue;
        }
        notice_blue_flame(
            queue_pair, std::span(ring.doorbell).subspan(half, ring.doorbell.size() / 2), control);
        ring.rung = static_cast<std::uint16_t>(record);
        schedule(queue_pair);
    }
}

bool fetch_from_ring(QueuePair& queue_pair) {
    SendRing& ring = *queue_pair.ring;
    if (ring.fetched == ring.rung) return false;
    EntryReader reader(ring, ring.fetched);
    Request request;
    request.id = ring.fetched;
    std::uint32_t bytes = 0;
    const char* fault = decode_control(queue_pair, reader, request, bytes);
    // After a bad control segment, nobody knows where the next entry starts.
    const std::uint64_t end = fault ? ring.rung : ring.fetched + round_up(bytes, 64) / block_bytes;
    if (!fault && request.wait) {
        fault = decode_wait(reader, *request.wait, bytes);
        ring.awaits_fence = true;
    } else if (!fault && !request.no_operation) {
        fault = decode_destination(queue_pair, reader, request);
        if (!fault) fault = decode_data(reader, request, bytes);
        if (!fault && ring.awaits_fence && request.is_write() && !request.is_inline())
            fault = "with no fence, it may read its source before an earlier wait has ended";
    }
    if (fault) violation(cat("entry ", ring.fetched, " of ", queue_pair.name(), ": ", fault));
    request.malformed = fault != nullptr;
    ring.fetched = static_cast<std::uint16_t>(end);
    count_request(request);
    ++fabric().counts.direct_requests;
    queue_pair.requests.push(std::move(request));
    return true;
}

// Entries are fetched one at a time, so `request` is the one that ends at `fetched`.
void complete_in_ring(QueuePair& sender, const Request& request, ibv_wc_status status,
                      Bytes response) {
    // sq_sig_all is the library's doing: the device goes by each entry's own flag.
    const bool failed = status != IBV_WC_SUCCESS;
    if (!failed && !(request.flags & IBV_SEND_SIGNALED)) return;
    CompletionQueue& queue = *sender.send_completions;
    if (!queue.ring) {
        violation(cat("ibv_poll_cq cannot read completions of direct posts to ", sender.name()));
        return;
    }
    sender.ring->reported = sender.ring->fetched;
    Block entry{};
    if (!response.empty()) std::memcpy(entry.bytes.data(), response.data(), response.size());
    put_big_endian(entry, 44, 4, request.bytes());
    if (failed) entry.bytes[55] = syndrome_of(status);
    entry.bytes[56] = sender.ring->opcode;
    put_big_endian(entry, 57, 3, sender.number);
    put_big_endian(entry, 60, 2, request.id);
    entry.bytes[63] = static_cast<std::uint8_t>((failed ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ) << 4 |
                                                (response.empty() ? 0 : MLX5_INLINE_SCATTER_32));
    notice_arming(queue);
    publish(queue, entry);
    notify_if_armed(queue, failed);
}

// The command is a 2-bit count of the events so far, the mode and the consumer index. It goes to
// the record, and then with the queue's number to the register.
void notice_arming(CompletionQueue& queue) {
    CompletionRing& ring = *queue.ring;
    const std::uint64_t stored = take_register(ring.registers[MLX5_CQ_DOORBELL / 8]);
    if (stored == 0) return;
    const auto command = static_cast<std::uint32_t>(stored >> 32);
    if (static_cast<std::uint32_t>(stored) != ring.number ||
        read_record(ring.record[1]) != command) {
        violation("a completion queue's arming doorbell does not match its number and record");
        return;
    }
    // Until the program has seen the last event, its commands are old ones and are ignored.
    if ((command >> 28 & 3) != (queue.events_raised & 3)) return;
    const bool solicited_only = command & MLX5_CQ_DB_REQ_NOT_SOL;
    queue.armed = solicited_only ? CompletionQueue::Armed::solicited : CompletionQueue::Armed::any;
    if ((command ^ ring.produced) & low_24_bits) notify_if_armed(queue, false);
}

}  // namespace qpchain::device_model
