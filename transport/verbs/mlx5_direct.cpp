#include "transport/verbs/mlx5_direct.hpp"

#include "support/device_barriers.hpp"

namespace qpchain::verbs {
namespace {

constexpr std::size_t segment_bytes = 16;
constexpr std::uint32_t low_24_bits = 0xffffff;
// From the provider's private header: the two words of a completion queue's doorbell record, and
// the place of its doorbell in the register page.
constexpr std::size_t consumed_word = 0;
constexpr std::size_t arm_word = 1;
constexpr std::size_t arm_register = 0x20;

void store_record(__be32* word, std::uint32_t value) {
    *static_cast<volatile __be32*>(word) = htobe32(value);
}

// The first flush puts the doorbell record ahead of the register. The second empties this CPU's
// write-combining buffer, so the store is not delayed, nor overtaken by one from another thread.
void store_register(void* place, std::uint64_t raw) {
    flush_device_writes();
    *static_cast<volatile std::uint64_t*>(place) = raw;
    flush_device_writes();
}

template <class Segment>
std::byte* put_segment(std::byte* cursor, const Segment& segment) {
    std::memcpy(cursor, &segment, sizeof segment);
    return cursor + sizeof segment;
}

std::byte* put_remote(std::byte* cursor, const WorkRequest& request) {
    return put_segment(cursor, mlx5_wqe_raddr_seg{htobe64(request.remote_address),
                                                  htobe32(request.remote_key), 0});
}

std::byte* put_memory(std::byte* cursor, const ibv_sge& memory) {
    return put_segment(cursor, mlx5_wqe_data_seg{htobe32(memory.length), htobe32(memory.lkey),
                                                 htobe64(memory.addr)});
}

std::uint8_t mlx5_opcode(ibv_wr_opcode opcode) {
    switch (opcode) {
        case IBV_WR_SEND_WITH_IMM: return MLX5_OPCODE_SEND_IMM;
        case IBV_WR_RDMA_WRITE: return MLX5_OPCODE_RDMA_WRITE;
        case IBV_WR_RDMA_WRITE_WITH_IMM: return MLX5_OPCODE_RDMA_WRITE_IMM;
        case IBV_WR_RDMA_READ: return MLX5_OPCODE_RDMA_READ;
        default: return MLX5_OPCODE_SEND;
    }
}

ibv_wc_status status_of_syndrome(std::uint8_t syndrome) {
    switch (syndrome) {
        case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR: return IBV_WC_LOC_LEN_ERR;
        case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR: return IBV_WC_LOC_QP_OP_ERR;
        case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR: return IBV_WC_LOC_PROT_ERR;
        case MLX5_CQE_SYNDROME_WR_FLUSH_ERR: return IBV_WC_WR_FLUSH_ERR;
        case MLX5_CQE_SYNDROME_BAD_RESP_ERR: return IBV_WC_BAD_RESP_ERR;
        case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR: return IBV_WC_LOC_ACCESS_ERR;
        case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR: return IBV_WC_REM_INV_REQ_ERR;
        case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR: return IBV_WC_REM_ACCESS_ERR;
        case MLX5_CQE_SYNDROME_REMOTE_OP_ERR: return IBV_WC_REM_OP_ERR;
        case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR: return IBV_WC_RETRY_EXC_ERR;
        case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR: return IBV_WC_RNR_RETRY_EXC_ERR;
        case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR: return IBV_WC_REM_ABORT_ERR;
        default: return IBV_WC_GENERAL_ERR;
    }
}

}  // namespace

// The device flips the owner bit on each lap. A 128-byte entry has its fields in the second half.
const mlx5_cqe64* Mlx5CompletionQueue::next_entry() const {
    const std::size_t index = consumed_ & (layout_.cqe_cnt - 1);
    const auto* end = static_cast<const std::byte*>(layout_.buf) + (index + 1) * layout_.cqe_size;
    const auto* entry = reinterpret_cast<const mlx5_cqe64*>(end) - 1;
    const std::uint8_t op_own = *static_cast<const volatile std::uint8_t*>(&entry->op_own);
    const bool odd_lap = (consumed_ & layout_.cqe_cnt) != 0;
    if (op_own >> 4 == MLX5_CQE_INVALID || ((op_own & MLX5_CQE_OWNER_MASK) != 0) != odd_lap) {
        return nullptr;
    }
    from_device_barrier();
    return entry;
}

int Mlx5CompletionQueue::poll(std::span<ibv_wc> found) {
    const std::uint32_t before = consumed_;
    std::size_t count = 0;
    while (count < found.size()) {
        const mlx5_cqe64* entry = next_entry();
        if (entry == nullptr) break;
        ++consumed_;
        // Nobody removes the entries of a destroyed queue pair.
        const auto poster = posters_.find(be32toh(entry->sop_drop_qpn) & low_24_bits);
        if (poster == posters_.end()) continue;
        ibv_wc& completion = found[count++];
        completion.wr_id = poster->second->id_at(be16toh(entry->wqe_counter));
        completion.qp_num = poster->first;
        completion.status = IBV_WC_SUCCESS;
        completion.vendor_err = 0;
        if (entry->op_own >> 4 != MLX5_CQE_REQ) {
            mlx5_err_cqe error{};
            std::memcpy(&error, entry, sizeof error);
            completion.status = status_of_syndrome(error.syndrome);
            completion.vendor_err = error.vendor_err_synd;
        }
    }
    if (consumed_ != before) {
        from_device_barrier();  // the device may overwrite the entries once it sees this
        store_record(layout_.dbrec + consumed_word, consumed_ & low_24_bits);
    }
    return static_cast<int>(count);
}

// ibv_req_notify_cq would use the library's count of consumed entries, which is still 0.
int Mlx5CompletionQueue::arm() {
    const std::uint32_t command =
        (wake_ups_ & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (consumed_ & low_24_bits);
    store_record(layout_.dbrec + arm_word, command);
    store_register(static_cast<std::byte*>(layout_.cq_uar) + arm_register,
                   htobe64(std::uint64_t{command} << 32 | layout_.cqn));
    return 0;
}

Mlx5Poster::Mlx5Poster(std::uint32_t qp_number, const mlx5dv_qp& layout, const ibv_qp_cap& capacity,
                       Mlx5CompletionQueue& completions, DoorbellHalves& halves)
    : ring_(static_cast<std::byte*>(layout.sq.buf)),
      ring_end_(ring_ + std::size_t{layout.sq.wqe_cnt} * MLX5_SEND_WQE_BB),
      block_mask_(layout.sq.wqe_cnt - 1),
      qp_number_(qp_number),
      doorbell_record_(layout.dbrec + MLX5_SND_DBR),
      register_(static_cast<std::byte*>(layout.bf.reg)),
      register_bytes_(layout.bf.size),
      register_offset_(halves[layout.bf.reg]),
      ids_(layout.sq.wqe_cnt),
      completions_(completions) {
    const std::uint64_t longest = round_up(
        sizeof(mlx5_wqe_ctrl_seg) + sizeof(mlx5_wqe_inl_data_seg) + capacity.max_inline_data,
        MLX5_SEND_WQE_BB);
    if (layout.sq.stride != MLX5_SEND_WQE_BB ||
        capacity.max_send_wr * longest > static_cast<std::uint64_t>(ring_end_ - ring_)) {
        throw Error("the mlx5 send ring is smaller than the queue that was asked for");
    }
    completions_.posters_[qp_number_] = this;
}

Mlx5Poster::~Mlx5Poster() {
    completions_.posters_.erase(qp_number_);
}

// Only inline data can reach past an entry's first block, so only it can wrap.
void Mlx5Poster::add(const WorkRequest& request) {
    std::byte* const start = entry();
    std::byte* cursor = start + sizeof(mlx5_wqe_ctrl_seg);
    const std::uint8_t opcode = mlx5_opcode(request.opcode);
    if (opcode != MLX5_OPCODE_SEND_IMM && opcode != MLX5_OPCODE_SEND) {
        cursor = put_remote(cursor, request);
    }
    const std::size_t inline_bytes = request.inline_header.size() + request.inline_payload.size();
    if (request.memory.length > 0) {
        cursor = put_memory(cursor, request.memory);
    } else if (inline_bytes > 0) {
        const auto count = static_cast<std::uint32_t>(inline_bytes);
        cursor = put_segment(cursor, mlx5_wqe_inl_data_seg{htobe32(count | MLX5_INLINE_SEG)});
        copy_wrapping(copy_wrapping(cursor, request.inline_header), request.inline_payload);
    }
    finish(request, opcode, static_cast<std::size_t>(cursor - start) + inline_bytes);
}

void Mlx5Poster::add_atomic(const WorkRequest& request, const Mlx5Atomic& atomic) {
    const bool swaps = atomic.kind == Mlx5Atomic::Kind::compare_and_swap;
    std::byte* cursor = put_remote(entry() + sizeof(mlx5_wqe_ctrl_seg), request);
    cursor = put_segment(
        cursor, mlx5_wqe_atomic_seg{htobe64(atomic.operand), htobe64(swaps ? atomic.expected : 0)});
    put_memory(cursor, request.memory);
    finish(request, swaps ? MLX5_OPCODE_ATOMIC_CS : MLX5_OPCODE_ATOMIC_FA, MLX5_SEND_WQE_BB);
}

// No public header has this entry. The low three bits of the address say what to do while the
// condition fails, and 0 is to try again.
void Mlx5Poster::add_wait(const WorkRequest& request, const Mlx5Wait& wait) {
    constexpr std::uint8_t wait_opcode = 0x0f;
    constexpr std::uint8_t on_data = 1;
    struct {
        __be32 condition;
        __be32 local_key;
        __be64 address;
        __be64 value;
        __be64 mask;
    } const segment{htobe32(static_cast<std::uint32_t>(wait.condition)),
                    htobe32(request.memory.lkey), htobe64(request.memory.addr), htobe64(wait.value),
                    UINT64_MAX};
    put_segment(entry() + sizeof(mlx5_wqe_ctrl_seg), segment);
    finish(request, wait_opcode, sizeof(mlx5_wqe_ctrl_seg) + sizeof segment, on_data);
}

inline std::byte* Mlx5Poster::copy_wrapping(std::byte* cursor, Bytes bytes) const {
    const auto room = static_cast<std::size_t>(ring_end_ - cursor);
    if (bytes.size() > room) {
        std::memcpy(cursor, bytes.data(), room);
        bytes = bytes.subspan(room);
        cursor = ring_;
    }
    if (!bytes.empty()) std::memcpy(cursor, bytes.data(), bytes.size());
    return cursor + bytes.size();
}

inline void Mlx5Poster::finish(const WorkRequest& request, std::uint8_t opcode, std::size_t bytes,
                               std::uint8_t modifier) {
    last_ = reinterpret_cast<mlx5_wqe_ctrl_seg*>(entry());
    last_->dci_stream_channel_id = 0;  // the helper leaves whatever the last lap wrote
    mlx5dv_set_ctrl_seg(
        last_, static_cast<std::uint16_t>(produced_), opcode, modifier, qp_number_,
        static_cast<std::uint8_t>((request.signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
                                  (request.fenced ? MLX5_WQE_CTRL_FENCE : 0)),
        static_cast<std::uint8_t>((bytes + segment_bytes - 1) / segment_bytes), 0,
        htobe32(request.immediate));
    ids_[produced_ & block_mask_] = request.id;
    last_start_ = produced_;
    produced_ += static_cast<std::uint32_t>((bytes + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB);
}

// The flushes are those of store_register. The words must go in ascending order, which memcpy does
// not promise. The copy needs no lock: a register belongs to one device context, and all posts on
// that are made here, one at a time. A device that gets the copy in parts reads the ring instead.
inline void Mlx5Poster::copy_to_register(std::uint32_t blocks) const {
    auto* target = reinterpret_cast<volatile std::uint64_t*>(register_ + register_offset_);
    flush_device_writes();
    for (std::uint32_t block = last_start_; block != last_start_ + blocks; ++block) {
        const std::byte* source = ring_ + std::size_t{block & block_mask_} * MLX5_SEND_WQE_BB;
#pragma GCC unroll 8
        for (std::size_t offset = 0; offset < MLX5_SEND_WQE_BB; offset += sizeof *target) {
            std::uint64_t word = 0;
            std::memcpy(&word, source + offset, sizeof word);
            *target++ = word;
        }
    }
    flush_device_writes();
}

int Mlx5Poster::ring(bool signal_last) {
    if (signal_last) last_->fm_ce_se |= MLX5_WQE_CTRL_CQ_UPDATE;
    to_device_barrier();  // the device may read the entries as soon as the record covers them
    store_record(doorbell_record_, produced_ & 0xffff);
    const std::uint32_t blocks = produced_ - rung_;
    if (last_start_ == rung_ && blocks * MLX5_SEND_WQE_BB <= register_bytes_) {
        copy_to_register(blocks);
    } else {
        std::uint64_t start_of_last = 0;
        std::memcpy(&start_of_last, last_, sizeof start_of_last);
        store_register(register_ + register_offset_, start_of_last);
    }
    rung_ = produced_;
    register_offset_ ^= register_bytes_;
    return 0;
}

}  // namespace qpchain::verbs
