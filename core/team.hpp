// qpchain's side of one communicator: its streams, and their cached plans.
//
// A call that fails has printed its cause. Only std::bad_alloc is thrown, and then the call has not
// been started and no completion follows.
#pragma once

#include <map>

#include "core/context.hpp"
#include "core/plan_cache.hpp"

namespace qpchain {

// A call with a stream to itself: a persistent one, or one with a label of its own.
struct LoneCall {
    Prepared prepared;
    std::shared_ptr<Stream> stream;  // null if the call is empty
    Collective collective = Collective::barrier;
    // If not empty, each start fails for this reason. The other ranks learn of it only so.
    std::string contradiction;
};

// For the profile: a started call's site, and when it began.
struct CallTimer {
    std::shared_ptr<CallSite> site;
    Ticks began = 0;
};

class Team final : private Members {
public:
    // `communicator` must outlive it.
    Team(Context& context, const Communicator& communicator,
         const Communicator::Identity& identity);
    Team(const Team&) = delete;
    Team& operator=(const Team&) = delete;
    ~Team() override;

    Context& context() const { return context_; }
    void set_reproducible(bool reproducible);

    [[gnu::always_inline]] Outcome run(const qpchain_arguments& arguments) {
        if (profile_ != nullptr) [[unlikely]]
            return run_profiled(arguments);
        Engine::Guard guard(context_.engine());
        const Prepared* cached = blocking_.plans.find(arguments);
        if (cached == nullptr) [[unlikely]]
            return bind_and_run(guard, arguments);
        count_hit(*cached);
        return context_.engine().run(guard, *cached->plan, plain_operands(arguments));
    }

    // The rest is for Request. `binding` must be clear, and stay until the completion, which
    // follows only a success.
    Outcome start(const qpchain_arguments& arguments, bool has_side_label, Binding& binding,
                  Completion& completion, CallTimer& timer);
    // Opens the call's stream, which close() ends. A persistent call has label 0.
    LoneCall prepare_alone(const qpchain_arguments& arguments, std::uint64_t label,
                           bool reproducible, Binding& binding);
    Outcome start(const LoneCall& call, Binding& binding, Completion& completion, CallTimer& timer);
    void close(LoneCall& call);
    void end_timing(CallTimer& timer) noexcept {
        context_.profiler()->end_started(*profile_, *std::exchange(timer.site, nullptr),
                                         timer.began);
    }
    // Unpacks what was staged, after a call has succeeded.
    Outcome finish(Binding& binding, Collective collective, Form form) const noexcept;

private:
    struct CachedStream {
        std::shared_ptr<Stream> stream;
        PlanCache plans;
    };

    // Memory that one call after another uses.
    struct CallSetup {
        Shape shape;
        Binding binding;
    };

    std::string name() const override;
    bool errors_are_fatal() const override { return communicator_.errors_are_fatal(); }
    Rank own_rank() const override { return identity_.rank; }
    Rank size() const override { return identity_.size; }
    PeerId peer_of(Rank rank) const override {
        return group_->peers[static_cast<std::size_t>(rank)];
    }
    Rank rank_of(PeerId peer) const override;

    static Operands plain_operands(const qpchain_arguments& arguments) {
        return {static_cast<const std::byte*>(arguments.send.address),
                displaced(arguments.receive.address, 0), nullptr};
    }
    void count_hit(const Prepared& prepared) {
        ++context_.statistics().cache_hits;
        prepared.count_call(context_.statistics());
    }
    void begin_timing(CallTimer& timer, const Prepared& prepared) const {
        if (profile_ != nullptr) timer = {prepared.site, ticks_now()};
    }
    Outcome run_profiled(const qpchain_arguments& arguments);
    // With a profile, it fills in `site` unless the call is refused.
    Outcome bind_and_run(Engine::Guard& guard, const qpchain_arguments& arguments,
                         CallSite* site = nullptr);
    CachedStream& open_stream(Engine::Guard& guard, std::uint32_t number, Form form);
    // If `work` throws, fails the stream's next call, here and at the other ranks.
    template <class Work>
    Outcome attempt(Engine::Guard& guard, Stream& stream, Collective collective, const Work& work);
    const Shape& shape_of(const qpchain_arguments& arguments, bool reproducible, Binding& binding);
    const Prepared& plan_for(Engine::Guard& guard, const qpchain_arguments& arguments, Form form,
                             CachedStream& cached, Binding& binding);
    Prepared prepare(Engine::Guard& guard, const Shape& shape, const Algorithm& algorithm,
                     Form form, const std::shared_ptr<Stream>& stream);
    void agree_on_executor(Engine::Guard& guard, LoneCall& call, const Binding& binding);
    const Algorithm& algorithm_for(const Shape& shape) const;
    Operands operands_to_start(Engine::Guard& guard, const Plan& plan, Binding& binding);
    CallSetup& call_setup();

    Context& context_;
    TeamProfile* profile_ = nullptr;
    CachedStream blocking_;
    const Communicator& communicator_;
    const Communicator::Identity identity_;
    ProcessGroup* group_ = nullptr;
    std::uint64_t key_ = 0;
    bool reproducible_ = false;
    std::uint64_t persistent_requests_ = 0;
    std::map<std::uint32_t, CachedStream> others_;
    std::unique_ptr<CallSetup> call_setup_;
};

}  // namespace qpchain
