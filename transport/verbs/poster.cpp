#include "transport/verbs/poster.hpp"

#include <vector>

#include "support/error.hpp"

namespace qpchain::verbs {
namespace {

// Holds requests back until the doorbell. Even ibv_wr_* needs that: a batch locks its queue pair,
// must end on the thread that began it, and cannot signal a request after the fact.
class BatchingPoster : public Poster {
public:
    void add(const WorkRequest& request) final {
        Held& held = batch_.emplace_back();
        ibv_send_wr& work = held.work;
        work.wr_id = request.id;
        work.opcode = request.opcode;
        work.send_flags =
            (request.signalled ? IBV_SEND_SIGNALED : 0) | (request.fenced ? IBV_SEND_FENCE : 0);
        work.imm_data = htobe32(request.immediate);
        work.wr.rdma.remote_addr = request.remote_address;
        work.wr.rdma.rkey = request.remote_key;
        if (request.route != nullptr) held.route = *request.route;
        held.data = request.memory;
        if (held.data.length == 0) {
            // An offset for now, since the storage may move.
            held.data.addr = inline_data_.size();
            append(inline_data_, request.inline_header);
            append(inline_data_, request.inline_payload);
            held.data.length = static_cast<std::uint32_t>(inline_data_.size() - held.data.addr);
            if (held.data.length > 0) work.send_flags |= IBV_SEND_INLINE;
        }
    }

    int ring(bool signal_last) final {
        if (signal_last) batch_.back().work.send_flags |= IBV_SEND_SIGNALED;
        const int code = submit();
        batch_.clear();
        inline_data_.clear();
        return code;
    }

protected:
    struct Held {
        ibv_send_wr work;
        ibv_sge data;
        Route route;

        bool is_inline() const { return (work.send_flags & IBV_SEND_INLINE) != 0; }
    };

    virtual int submit() = 0;

    std::vector<Held> batch_;
    Blob inline_data_;
};

class ClassicPoster final : public BatchingPoster {
public:
    explicit ClassicPoster(ibv_qp* pair) : pair_(pair) {}

private:
    int submit() override {
        ibv_send_wr* first = nullptr;
        ibv_send_wr** link = &first;
        for (Held& held : batch_) {
            if (held.is_inline()) {
                held.data.addr += reinterpret_cast<std::uintptr_t>(inline_data_.data());
            }
            // To a device, an entry of no length means 2 GiB.
            held.work.sg_list = &held.data;
            held.work.num_sge = held.data.length > 0 ? 1 : 0;
            held.work.qp_type.xrc.remote_srqn = held.route.srq_number;
            *link = &held.work;
            link = &held.work.next;
        }
        ibv_send_wr* refused = nullptr;
        return ibv_post_send(pair_, first, &refused);
    }

    ibv_qp* pair_;
};

class ExtendedPoster final : public BatchingPoster {
public:
    explicit ExtendedPoster(ibv_qp* pair) : pair_(ibv_qp_to_qp_ex(pair)) {
        if (pair_ == nullptr) throw Error("ibv_qp_to_qp_ex failed");
    }

private:
    int submit() override {
        ibv_wr_start(pair_);
        for (const Held& held : batch_) {
            begin(held.work);
            if (held.route.address != nullptr) {
                ibv_wr_set_ud_addr(pair_, held.route.address, held.route.qp_number,
                                   held.route.qkey);
            } else if (pair_->qp_base.qp_type == IBV_QPT_XRC_SEND) {
                ibv_wr_set_xrc_srqn(pair_, held.route.srq_number);
            }
            if (held.is_inline()) {
                // One piece: rxe's ibv_wr_set_inline_data_list sends nothing in rdma-core 44.
                ibv_wr_set_inline_data(pair_, inline_data_.data() + held.data.addr,
                                       held.data.length);
            } else if (held.data.length > 0) {
                ibv_wr_set_sge(pair_, held.data.lkey, held.data.addr, held.data.length);
            } else {
                ibv_wr_set_sge_list(pair_, 0, &held.data);
            }
        }
        return ibv_wr_complete(pair_);
    }

    void begin(const ibv_send_wr& work) {
        pair_->wr_id = work.wr_id;
        pair_->wr_flags = work.send_flags;
        const auto& remote = work.wr.rdma;
        switch (work.opcode) {
            case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(pair_, work.imm_data); break;
            case IBV_WR_RDMA_READ: ibv_wr_rdma_read(pair_, remote.rkey, remote.remote_addr); break;
            case IBV_WR_RDMA_WRITE:
                ibv_wr_rdma_write(pair_, remote.rkey, remote.remote_addr);
                break;
            case IBV_WR_RDMA_WRITE_WITH_IMM:
                ibv_wr_rdma_write_imm(pair_, remote.rkey, remote.remote_addr, work.imm_data);
                break;
            default: ibv_wr_send(pair_); break;
        }
    }

    ibv_qp_ex* pair_;
};

}  // namespace

std::unique_ptr<Poster> classic_poster(ibv_qp* pair) {
    return std::make_unique<ClassicPoster>(pair);
}

std::unique_ptr<Poster> extended_poster(ibv_qp* pair) {
    return std::make_unique<ExtendedPoster>(pair);
}

}  // namespace qpchain::verbs
