// qpchain's side of one communicator: its streams, and their cached plans.
#pragma once

#include <map>

#include "component/job.hpp"
#include "component/plan_cache.hpp"

namespace qpchain {

int error_code_of(Outcome outcome);

// A call with a stream to itself: a persistent one, or one with a label.
struct LoneCall {
    Prepared prepared;
    std::shared_ptr<Stream> stream;
    Collective collective = Collective::barrier;
    // If not empty, each start fails for this reason. The other ranks learn of it only so.
    std::string contradiction;
};

class Communicator final : public Members {
public:
    Communicator(Job& job, const qpchain_membership& membership);
    Communicator(const Communicator&) = delete;
    Communicator& operator=(const Communicator&) = delete;
    ~Communicator() override;

    Job& job() const { return job_; }
    void set_reproducible(bool reproducible);

    [[gnu::always_inline]] Outcome run(const qpchain_arguments& arguments) {
        Engine::Guard guard(job_.engine());
        const Prepared* cached = blocking_.plans.find(arguments);
        if (cached == nullptr) [[unlikely]]
            return bind_and_run(guard, arguments);
        count_hit(*cached);
        return job_.engine().run(guard, *cached->plan, plain_operands(arguments));
    }
    // `binding` must be clear, and stay until the completion, which follows only a success.
    Outcome start(const qpchain_arguments& arguments, Binding& binding, Completion& completion);

    // Opens the call's stream, which close() ends. A persistent call has no label.
    LoneCall prepare_alone(const qpchain_arguments& arguments, std::uint64_t label,
                           bool reproducible, Binding& binding);
    Outcome start(const LoneCall& call, Binding& binding, Completion& completion);
    void close(LoneCall& call);

    std::string name() const override;
    bool errors_are_fatal() const override { return qpchain_ompi_errors_are_fatal(handle_); }
    Rank own_rank() const override { return rank_; }
    Rank size() const override { return static_cast<Rank>(group_->peers.size()); }
    PeerId peer_of(Rank rank) const override {
        return group_->peers[static_cast<std::size_t>(rank)];
    }
    Rank rank_of(PeerId peer) const override;

private:
    struct CachedStream {
        std::shared_ptr<Stream> stream;
        PlanCache plans;
    };

    // Memory that one call after another uses.
    struct Scratch {
        Shape shape;
        Binding binding;
    };

    static Operands plain_operands(const qpchain_arguments& arguments) {
        return {static_cast<const std::byte*>(arguments.send.address),
                displaced(arguments.receive.address, 0), nullptr};
    }
    void count_hit(const Prepared& prepared) {
        ++job_.statistics().cache_hits;
        prepared.count_call(job_.statistics());
    }

    Outcome bind_and_run(Engine::Guard& guard, const qpchain_arguments& arguments);
    const Shape& shape_of(const qpchain_arguments& arguments, bool reproducible, Binding& binding);
    // Null if the call is empty.
    std::shared_ptr<Plan> plan_for(Engine::Guard& guard, const qpchain_arguments& arguments,
                                   CachedStream& cached, Binding& binding);
    // If `work` throws, fails the stream's next call, here and at the other ranks.
    template <class Work>
    Outcome attempt(Engine::Guard& guard, Stream& stream, Collective collective, const Work& work);
    CachedStream& open_stream(Engine::Guard& guard, std::uint32_t number, Form form);
    Prepared prepare(Workspace& workspace, const Shape& shape, Form form,
                     const std::shared_ptr<Stream>& stream);
    Scratch& scratch();

    Job& job_;
    CachedStream blocking_;
    ompi_communicator_t* handle_;
    const char* name_;
    Rank rank_;
    std::shared_ptr<ProcessGroup> group_;
    std::uint64_t key_ = 0;
    bool reproducible_ = false;
    std::uint64_t persistent_requests_ = 0;
    std::map<std::uint32_t, CachedStream> others_;
    std::unique_ptr<Scratch> scratch_;
};

}  // namespace qpchain
