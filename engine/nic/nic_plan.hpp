// A call of a stream that the NIC executor looks after, in each form in which it may come to run.
#pragma once

#include <bit>
#include <functional>

#include "chain/nic/work_program.hpp"
#include "engine/host/host_plan.hpp"

namespace qpchain {

struct NicPrograms {
    struct Candidate {
        std::optional<WorkProgram> program;
        // If there is none, why.
        std::string refusal;
    };

    const Candidate& operator[](Mechanism mechanism) const {
        return by_mechanism[static_cast<std::size_t>(mechanism)];
    }

    std::array<Candidate, mechanisms.size()> by_mechanism{};
    // Hears, under the engine's lock, who runs a call: a mechanism or, with none, the host.
    std::function<void(std::optional<Mechanism>)> count_call;
};

struct NicPlan final : Plan {
    NicPlan(Executor& owner, std::shared_ptr<Plan> fallback, NicPrograms compiled)
        : Plan(owner, fallback->chain, fallback->traits),
          on_host(std::static_pointer_cast<HostPlan>(std::move(fallback))),
          programs(std::move(compiled)) {
        work_bytes = on_host->work_bytes;
        needs_addresses = std::ranges::any_of(programs.by_mechanism, [](const auto& candidate) {
            return candidate.program.has_value();
        });
    }

    // Never 0.
    std::uint64_t signature() const {
        return mix(std::bit_cast<std::uint64_t>(on_host->signature),
                   static_cast<std::uint64_t>(traits.root)) |
               1;
    }
    // As the host would write it for this call.
    Envelope envelope(MessageKind kind, std::uint32_t sequence, std::uint64_t bytes = 0) const {
        Envelope envelope = on_host->envelope_for({}, kind);
        envelope.sequence = sequence;
        envelope.length = static_cast<std::uint32_t>(bytes);
        return envelope;
    }
    bool is_same_call(const Envelope& theirs) const {
        return theirs.signature == on_host->signature &&
               theirs.root == static_cast<std::uint32_t>(traits.root);
    }

    std::shared_ptr<HostPlan> on_host;
    NicPrograms programs;
};

}  // namespace qpchain
