#include "core/offload.hpp"

namespace qpchain {

bool may_offload(const Settings& settings, Collective collective, Rank ranks, Form form) {
    return settings.engine.offload == Offload::nic && settings.lists(TransportKind::verbs) &&
           has_offload(collective, ranks, form);
}

void offer_to_nic(Prepared& prepared, NicExecutor& nic, const Shape& shape, Form form,
                  const Settings& settings, Statistics& statistics, bool lies_packed) {
    const Call& call = shape.call;
    std::string_view obstacle;
    if (!lies_packed) obstacle = "its data does not lie packed in host memory";
    if (shape.traits.operation != Operation::none && shape.traits.kernel == nullptr)
        obstacle = "only the MPI library has its operation";
    NicPrograms programs;
    std::array<Prepared, mechanisms.size()> tallies;
    for (const Mechanism mechanism : mechanisms) {
        const auto index = static_cast<std::size_t>(mechanism);

        NicChoice choice = obstacle.empty()
                               ? compile_for_nic(call, form, settings.algorithms, mechanism)
                               : NicChoice{.reason = std::string(obstacle)};
        if (choice.program) {
            tallies[index] = {
                nullptr, &statistics.calls(call.collective, form, choice.algorithm->name, true),
                bytes_sent_by(choice.program->chain)};
        }
        programs.by_mechanism[index] = {std::move(choice.program), std::move(choice.reason)};
    }
    programs.count_call = [tallies, host = Prepared{nullptr, prepared.calls, prepared.bytes_sent},
                           &statistics](std::optional<Mechanism> mechanism) {
        (mechanism ? tallies[static_cast<std::size_t>(*mechanism)] : host).count_call(statistics);
    };
    prepared.plan = nic.bind(std::move(prepared.plan), std::move(programs));
    prepared.calls = &statistics.counted_later;
    prepared.bytes_sent = 0;
}

}  // namespace qpchain
