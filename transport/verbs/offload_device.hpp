// A port, as the NIC executor uses it.
#pragma once

#include "transport/offload.hpp"
#include "transport/verbs/resources.hpp"

namespace qpchain::verbs {

class VerbsOffloadDevice final : public OffloadDevice {
public:
    explicit VerbsOffloadDevice(Resources& resources) : resources_(resources) {}

    std::string gate_refusal() const override;
    std::string wait_refusal() override;
    std::uint64_t longest_write() const override;
    std::unique_ptr<OffloadQueue> create_queue(const QpAttributes& attributes, bool waits_on_data,
                                               OffloadObserver* observer) override;
    std::unique_ptr<OffloadMemory> allocate(std::size_t bytes) override;
    std::unique_ptr<OffloadMemory> pin(Bytes memory, Access access) override;
    void poll() override { resources_.completions.poll(); }

private:
    ibv_pd* domain_for_direct_posting();
    void require_room_for(std::size_t bytes) const;

    Resources& resources_;
    Handle<ibv_td> thread_domain_;
    Handle<ibv_pd> parent_domain_;
    std::optional<std::string> wait_refusal_;
    std::uint64_t queues_ = 0;
    std::uint64_t pinned_bytes_ = 0;
};

}  // namespace qpchain::verbs
