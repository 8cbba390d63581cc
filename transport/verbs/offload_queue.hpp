// An RC queue pair whose requests wait on the device: for a receive at the peer or, posted straight
// into an mlx5 ring, for a local word.
#pragma once

#include "transport/offload.hpp"
#include "transport/verbs/poster.hpp"
#include "transport/verbs/resources.hpp"

namespace qpchain::verbs {

// One's part of a process's cap on something.
class Share : Immovable {
public:
    Share(std::uint64_t& used, std::uint64_t amount) : used_(used), amount_(amount) {
        used_ += amount_;
    }
    ~Share() { used_ -= amount_; }

private:
    std::uint64_t& used_;
    std::uint64_t amount_;
};

class VerbsOffloadQueue final : public OffloadQueue, Listener {
public:
    // With `direct_domain`, it is made there and posted straight into its ring.
    VerbsOffloadQueue(Resources& resources, std::uint64_t& queues_alive,
                      const QpAttributes& attributes, ibv_pd* direct_domain,
                      OffloadObserver* observer);
    ~VerbsOffloadQueue() override;

    Blob address() const override;
    void connect(Bytes peer_address) override;
    void post_receives(std::uint32_t count) override;
    void add(const OffloadRequest& request) override;
    void ring() override;

private:
    void on_completion(const ibv_wc& completion, std::uint32_t index) override;
    void on_event(const ibv_async_event& event) override;
    void on_device_failure(const std::string& cause) override { fail(cause); }

    std::uint32_t first_psn() const;
    [[gnu::cold]] void fail(std::string_view cause);

    Resources& resources_;
    Share share_;
    QpBudget::Claim claim_;
    OffloadObserver* observer_;
    QpAttributes attributes_;
    CompletionLease send_lease_;
    CompletionLease receive_lease_;
    Handle<ibv_qp> pair_;
    std::unique_ptr<Poster> poster_;
    // The same poster, if it is one that can.
    WaitingPoster* waiting_ = nullptr;
    std::vector<ibv_recv_wr> receives_;
    std::uint64_t rung_ = 0;
    bool stopped_ = false;
};

}  // namespace qpchain::verbs
