// Posting straight into the send ring of an mlx5 queue pair.
//
// The ring is made of 64-byte blocks. An entry is a control segment and then address and data
// segments, counted in 16-byte units, all big-endian; it starts on a block and may wrap. The
// library keeps no record of entries written here, so it cannot interpret their completions
// either: those go to a queue that is polled and armed here too. A completion names its queue
// pair and the 16-bit block counter at which its entry began, and releases all entries up to it.
//
// A doorbell is the first 8 bytes of the last entry, after which the device reads the ring. A
// single entry that fits the BlueFlame register is written there whole, which spares that read.
#pragma once

#include <infiniband/mlx5dv.h>

#include <unordered_map>
#include <vector>

#include "transport/verbs/completions.hpp"
#include "transport/verbs/poster.hpp"
#include "transport/verbs/vendors.hpp"

namespace qpchain::verbs {

class Mlx5Poster;

class Mlx5CompletionQueue final : public CompletionQueue {
public:
    Mlx5CompletionQueue(Handle<ibv_cq> queue, std::uint32_t entries, const mlx5dv_cq& layout)
        : CompletionQueue(std::move(queue), entries), layout_(layout) {}

    // Fills in wr_id, qp_num, status and vendor_err.
    int poll(std::span<ibv_wc> found) override;
    int arm() override;
    void on_wake_up() override { ++wake_ups_; }

private:
    friend class Mlx5Poster;

    const mlx5_cqe64* next_entry() const;

    mlx5dv_cq layout_;
    std::uint32_t consumed_ = 0;
    std::uint32_t wake_ups_ = 0;
    std::unordered_map<std::uint32_t, const Mlx5Poster*> posters_;  // by queue pair number
};

class Mlx5Poster final : public WaitingPoster {
public:
    // Throws an Error unless the ring holds `capacity` of the longest entries.
    Mlx5Poster(std::uint32_t qp_number, const mlx5dv_qp& layout, const ibv_qp_cap& capacity,
               Mlx5CompletionQueue& completions, DoorbellHalves& halves);
    ~Mlx5Poster() override;

    // Sends, writes and reads.
    void add(const WorkRequest& request) override;
    void add_atomic(const WorkRequest& request, const Mlx5Atomic& atomic) override;
    void add_wait(const WorkRequest& request, const Mlx5Wait& wait) override;
    int ring(bool signal_last) override;

    std::uint64_t id_at(std::uint16_t counter) const { return ids_[counter & block_mask_]; }

private:
    std::byte* entry() const {
        return ring_ + std::size_t{produced_ & block_mask_} * MLX5_SEND_WQE_BB;
    }
    std::byte* copy_wrapping(std::byte* cursor, Bytes bytes) const;
    void finish(const WorkRequest& request, std::uint8_t opcode, std::size_t bytes,
                std::uint8_t modifier = 0);
    void copy_to_register(std::uint32_t blocks) const;

    std::byte* ring_;
    std::byte* ring_end_;
    std::uint32_t block_mask_;
    std::uint32_t produced_ = 0;    // blocks
    std::uint32_t rung_ = 0;        // of those, handed to the device
    std::uint32_t last_start_ = 0;  // the first block of the last entry
    std::uint32_t qp_number_;
    mlx5_wqe_ctrl_seg* last_ = nullptr;
    __be32* doorbell_record_;
    std::byte* register_;
    std::uint32_t register_bytes_;
    std::uint32_t& register_offset_;
    std::vector<std::uint64_t> ids_;  // by an entry's first block
    Mlx5CompletionQueue& completions_;
};

}  // namespace qpchain::verbs
