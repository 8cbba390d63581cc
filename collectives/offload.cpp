#include "collectives/offload.hpp"

#include "collectives/builders/builders.hpp"
#include "support/bytes.hpp"

namespace qpchain {
namespace {

using builders::most_direct_ranks;
// Up to here, one round to all peers needs no more queue pairs than the rounds of a tree would.
constexpr Rank few_ranks = 8;

static_assert(most_direct_ranks == most_nic_peers + 1);
static_assert(builders::most_gathered_input == Slots::most_bytes);

// Empty if the collective has no form of one round.
std::string_view one_round_algorithm(Collective collective) {
    switch (collective) {
        case Collective::gather:
        case Collective::gatherv:
        case Collective::scatter:
        case Collective::scatterv: return "linear";
        case Collective::alltoall:
        case Collective::alltoallv:
        case Collective::alltoallw: return "pairwise";
        case Collective::reduce_scatter:
        case Collective::reduce_scatter_block:
        case Collective::scan:
        case Collective::exscan: return {};
        default: return "direct";
    }
}

// Empty where one round is the better choice, or the only one.
std::string_view deep_algorithm(const Call& call) {
    const bool is_long = message_bytes(call) >= 256 * KiB;
    switch (call.collective) {
        case Collective::barrier: return "recursive_k_ing";
        case Collective::bcast: return is_long ? "pipelined" : "knomial";
        case Collective::allgather:
        case Collective::allgatherv:
            if (call.size <= few_ranks) return {};
            return is_long && call.size <= 256 ? "ring" : "bruck";
        case Collective::allreduce: return call.size > few_ranks ? "bruck" : "";
        case Collective::gather:
        case Collective::scatter: return call.size > most_direct_ranks ? "knomial" : "";
        default: return {};
    }
}

bool uses_slots(const Call& call, Form form) {
    return form == Form::nonblocking && call.collective != Collective::barrier;
}

// Both are empty if a NIC may run the call. The first holds whatever its size.
std::string_view obstacle_to(Collective collective, Rank ranks, Form form) {
    if (form == Form::blocking) return "a blocking call has its CPU to itself";
    if (ranks == 1) return "one rank sends nothing";
    if (one_round_algorithm(collective).empty()) return "a NIC cannot reduce";
    if (form == Form::persistent || collective == Collective::barrier) return {};
    if (!ranks_agree_on_bytes(collective) || collective == Collective::allgatherv)
        return "the slots of nonblocking calls serve no vector or neighbourhood collective";
    return ranks > most_direct_ranks ? "the slots of nonblocking calls serve at most 64 ranks" : "";
}

std::string_view obstacle_to(const Call& call, Form form) {
    if (const std::string_view obstacle = obstacle_to(call.collective, call.size, form);
        !obstacle.empty())
        return obstacle;
    if (uses_slots(call, form) && call.bytes > Slots::most_bytes)
        return "a nonblocking call's blocks must fit slots of 4 KiB";
    if (call.collective != Collective::reduce && call.collective != Collective::allreduce)
        return {};
    if (call.bytes > builders::most_gathered_input || call.size > builders::most_gathered_ranks)
        return "a NIC cannot reduce, and gathers only inputs of up to 4 KiB from up to 256 ranks";
    return {};
}

Choice choose_for_nic(const Call& call, Form form, const AlgorithmRules& rules,
                      Mechanism mechanism) {
    if (const std::string_view obstacle = obstacle_to(call, form); !obstacle.empty())
        return {nullptr, obstacle};
    const Algorithm* direct =
        &find_algorithm(call.collective, one_round_algorithm(call.collective));
    const bool may_be_deep = mechanism == Mechanism::wait_on_data && !uses_slots(call, form);
    const Algorithm* wanted = set_by_parameter(call, rules);
    if (wanted != nullptr && wanted != direct) {
        if (wanted->build == nullptr) return {nullptr, "the call is left to the MPI library"};
        if (uses_slots(call, form)) return {nullptr, "slots serve only the algorithm of one round"};
        return {wanted, "set by parameter"};
    }
    if (const std::string_view deep = deep_algorithm(call); may_be_deep && !wanted && !deep.empty())
        return {&find_algorithm(call.collective, deep), "queues can wait for earlier rounds"};
    if (call.size > most_direct_ranks && call.collective < Collective::neighbor_allgather)
        return {nullptr, "one round serves at most 64 ranks"};
    return {direct, wanted != nullptr ? "set by parameter" : "it has one round"};
}

}  // namespace

bool has_offload(Collective collective, Rank ranks, Form form) {
    return obstacle_to(collective, ranks, form).empty();
}

NicChoice compile_for_nic(const Call& call, Form form, const AlgorithmRules& rules,
                          Mechanism mechanism) {
    const auto [algorithm, reason] = choose_for_nic(call, form, rules, mechanism);
    if (algorithm == nullptr) return {.reason = std::string(reason)};
    const CompileOptions options{
        .mechanism = mechanism,
        .is_pipelined = call.collective == Collective::bcast && algorithm->name != "direct",
        .slot_ranks = uses_slots(call, form) ? std::optional(call.size) : std::nullopt};
    const Chain chain = build_chain(call, *algorithm);
    try {
        return {algorithm, compile(chain, call.rank, options), std::string(reason)};
    } catch (const Error& error) {
        return {algorithm, std::nullopt, cat(algorithm->name, " does not suit: ", error.what())};
    }
}

}  // namespace qpchain
