// The core's half of a nonblocking or persistent request. One object serves call after call.
#pragma once

#include "core/team.hpp"

namespace qpchain {

class Request : private Completion {
public:
    explicit Request(MpiLibrary& library) : binding_(library) {}

    // If a start returns success, on_complete follows, perhaps at once.
    Outcome start(Team& team, const qpchain_arguments& arguments, std::uint64_t label) noexcept {
        return begin(team, arguments, Form::nonblocking, [&] {
            if (label <= qpchain_side_label)
                return team.start(arguments, label != 0, binding_, *this, timer_);
            alone_ = team.prepare_alone(arguments, label, false, binding_);
            const Outcome outcome = alone_.prepared.outcome_without_plan();
            return outcome == Outcome::passed_down ? outcome
                                                   : team.start(alone_, binding_, *this, timer_);
        });
    }

    // After a success, release() must follow in the end.
    Outcome prepare_persistent(Team& team, const qpchain_arguments& arguments,
                               bool reproducible) noexcept {
        return begin(team, arguments, Form::persistent, [&] {
            alone_ = team.prepare_alone(arguments, 0, reproducible, binding_);
            return alone_.prepared.outcome_without_plan();
        });
    }
    Outcome start_persistent() noexcept {
        return outcome_of(team_->context(),
                          [this] { return team_->start(alone_, binding_, *this, timer_); });
    }
    void release() {
        if (alone_.stream) team_->close(alone_);
        binding_.clear();
    }

    // For any call of a team's.
    template <class Work>
    [[gnu::always_inline]] static Outcome outcome_of(Context& context, const Work& work) noexcept {
        try {
            return work();
        } catch (const std::exception&) {
            context.library().print("error in a collective: out of memory");
            return Outcome::out_of_memory;
        }
    }

protected:
    // The request may be started again, or destroyed, at once.
    virtual void on_complete(Outcome outcome) noexcept = 0;

private:
    template <class Work>
    Outcome begin(Team& team, const qpchain_arguments& arguments, Form form, const Work& work) {
        team_ = &team;
        collective_ = static_cast<Collective>(arguments.collective);
        form_ = form;
        const Outcome outcome = outcome_of(team.context(), work);
        if (outcome != Outcome::success) release();
        return outcome;
    }

    void complete(Outcome outcome) noexcept final {
        if (outcome == Outcome::success && !binding_.is_plain())
            outcome = team_->finish(binding_, collective_, form_);
        if (timer_.site) team_->end_timing(timer_);
        if (form_ != Form::persistent) release();
        on_complete(outcome);
    }

    Team* team_ = nullptr;
    Collective collective_ = Collective::barrier;
    Form form_ = Form::nonblocking;
    Binding binding_;
    LoneCall alone_;
    CallTimer timer_;
};

}  // namespace qpchain
