// Runs chains on an RDMA device, which needs the CPU only to post a call and to see it end.
//
// It looks after all the calls of a stream, and hands those that the NIC cannot run to the host
// executor. That one's pass polls the device, and so comes first.
#pragma once

#include "engine/nic/nic_stream.hpp"

namespace qpchain {

class NicExecutor final : public Executor, private OobReader {
public:
    explicit NicExecutor(HostExecutor& host);

    // All ranks do this for the same streams, before their first call.
    void adopt(const std::shared_ptr<Stream>& stream);
    void close(const Stream& stream) { stream_of(stream).close(); }
    // `fallback` is the host's plan for the call.
    std::shared_ptr<Plan> bind(std::shared_ptr<Plan> fallback, NicPrograms programs) {
        return std::make_shared<NicPlan>(*this, std::move(fallback), std::move(programs));
    }
    // For a persistent request.
    void propose(const Stream& stream, Agreement::Proposal proposal);
    static bool is_agreeing(const Stream& stream) { return stream_of(stream).is_agreeing(); }
    // As Engine::refuse.
    void refuse(const Stream& stream, Collective collective, Outcome outcome,
                std::string_view cause);

    void start(Plan& plan, const Operands& operands, Completion& completion) override;
    bool advance(Caller caller) override;
    void abort_all() noexcept override;
    std::size_t outstanding() const override {
        return state_.waiting_calls + state_.posted_calls + state_.agreements;
    }
    // Those that are not yet posted, and so need a CPU.
    std::size_t waiting() const { return state_.waiting_calls; }
    bool has_callbacks() const override { return !state_.ended.empty(); }
    bool run_callback(EngineLock& lock) override;

private:
    static NicStream& stream_of(const Stream& stream) {
        return static_cast<NicStream&>(*stream.observer);
    }
    void on_oob_message(OobMessage& message, Bytes body) override;
    void on_sent(PeerId /*peer*/) override {}
    void check_for_stalls();

    NicState state_;
    // The ready list of the pass that is under way.
    std::vector<NicStream*> pass_;
    StallTimer stall_timer_;
    // By key.
    std::map<std::uint64_t, NicStream> streams_;
};

}  // namespace qpchain
