#include "core/offload.hpp"

namespace qpchain {
namespace {

struct Tally {
    std::uint64_t* calls = nullptr;
    std::uint64_t bytes_sent = 0;
    CallSite site;
};

}  // namespace

bool may_offload(const Settings& settings, Collective collective, Rank ranks, Form form) {
    return settings.engine.offload == Offload::nic && settings.lists(TransportKind::verbs) &&
           has_offload(collective, ranks, form);
}

void offer_to_nic(Prepared& prepared, NicExecutor& nic, const Shape& shape, Form form,
                  const Settings& settings, Statistics& statistics, TeamProfile* profile,
                  bool lies_packed) {
    const Call& call = shape.call;
    std::string_view obstacle;
    if (!lies_packed) obstacle = "its data does not lie packed in host memory";
    if (shape.traits.operation != Operation::none && shape.traits.kernel == nullptr)
        obstacle = "only the MPI library has its operation";
    NicPrograms programs;
    // By mechanism, and last for the host.
    std::array<Tally, mechanisms.size() + 1> tallies;
    tallies.back() = {prepared.calls, prepared.bytes_sent,
                      prepared.site ? *prepared.site : CallSite()};
    for (const Mechanism mechanism : mechanisms) {
        const auto index = static_cast<std::size_t>(mechanism);
        NicChoice choice = obstacle.empty()
                               ? compile_for_nic(call, form, settings.algorithms, mechanism)
                               : NicChoice{.reason = std::string(obstacle)};
        if (choice.program) {
            const std::string_view name = choice.algorithm->name;
            tallies[index] = {
                &statistics.calls(call.collective, form, name, true),
                bytes_sent_by(choice.program->chain),
                profile != nullptr ? profile->site_for(call, form, name, true) : CallSite()};
        }
        programs.by_mechanism[index] = {std::move(choice.program), std::move(choice.reason)};
    }
    programs.count_call = [tallies, site = prepared.site,
                           &statistics](std::optional<Mechanism> mechanism) {
        const Tally& tally =
            mechanism ? tallies[static_cast<std::size_t>(*mechanism)] : tallies.back();
        ++*tally.calls;
        statistics.bytes_sent += tally.bytes_sent;
        if (site) *site = tally.site;
    };
    prepared.plan = nic.bind(std::move(prepared.plan), std::move(programs));
    prepared.calls = &statistics.counted_later;
    prepared.bytes_sent = 0;
}

}  // namespace qpchain
