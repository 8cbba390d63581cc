#include "test/unit/harness/exercise.hpp"

#include <algorithm>
#include <numeric>

namespace qpchain::unit {
namespace {

constexpr std::size_t guard_bytes = 16;
constexpr std::byte scribble{0xdd};
constexpr std::uint64_t each_byte = 0x0101010101010101;

// Both operations work on each byte alone, so that eight can be done at once. One is the sum. The
// other is the product of unitriangular matrices over two elements, which does not commute.
std::uint64_t combine_words(bool commutative, std::uint64_t left, std::uint64_t right) {
    if (commutative) {
        constexpr std::uint64_t low = 0x7f * each_byte;
        return ((left & low) + (right & low)) ^ ((left ^ right) & ~low);
    }
    return left ^ right ^ ((left & (0x03 * each_byte)) << 4 & (right & (0x0c * each_byte)) << 2);
}

void combine_bytes(bool commutative, void* out, const void* left, const void* right,
                   std::size_t bytes) {
    const auto combine_at = [=](std::size_t at, std::size_t length) {
        std::uint64_t a = 0;
        std::uint64_t b = 0;
        std::memcpy(&a, static_cast<const char*>(left) + at, length);
        std::memcpy(&b, static_cast<const char*>(right) + at, length);
        a = combine_words(commutative, a, b);
        std::memcpy(static_cast<char*>(out) + at, &a, length);
    };
    std::size_t at = 0;
    for (; at + 8 <= bytes; at += 8) combine_at(at, 8);
    if (at < bytes) combine_at(at, bytes - at);
}

template <std::size_t element_bytes, bool commutative>
void formula_kernel(void* out, const void* left, const void* right, std::size_t count) {
    combine_bytes(commutative, out, left, right, count * element_bytes);
}

template <bool commutative>
Kernel formula_kernel_for(std::uint64_t element_bytes) {
    if (element_bytes == 1) return formula_kernel<1, commutative>;
    if (element_bytes == 4) return formula_kernel<4, commutative>;
    return element_bytes == 12 ? formula_kernel<12, commutative> : nullptr;
}

// `bytes` of an endless buffer, from `origin` on. They are a slice of one table, whose length is
// prime so that no fragment size repeats it.
Blob pattern_bytes(std::uint64_t seed, std::uint64_t origin, std::uint64_t bytes) {
    constexpr std::size_t period = 1'000'003;
    static std::array<std::byte, period> table;
    [[maybe_unused]] static const bool filled = [] {
        for (std::size_t i = 0; i < period; ++i) table[i] = static_cast<std::byte>(mix(i, 0));
        return true;
    }();
    Blob pattern;
    pattern.reserve(bytes);
    for (std::size_t at = (seed % period + origin) % period; pattern.size() < bytes; at = 0)
        append(pattern, Bytes(table).subspan(at, std::min(period - at, bytes - pattern.size())));
    return pattern;
}

std::uint64_t pattern_seed(std::uint64_t exercise, std::uint32_t round, Rank rank, bool is_input) {
    return mix(mix(exercise, round), 2 * static_cast<std::uint64_t>(rank) + (is_input ? 1 : 0));
}

std::size_t extent_of(const testing::RankTerms& terms, Buffer buffer) {
    std::uint64_t end = buffer == terms.input_buffer ? terms.input_end : 0;
    for (const auto& result : terms.results) {
        if (buffer == Buffer::receive)
            end = std::max(end, result.block.offset + result.block.bytes);
    }
    return end + guard_bytes;
}

bool is_scribbled(const Blob& bytes) {
    return bytes[0] == scribble && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
}

bool same_bytes(const Blob& a, const Blob& b) {
    return std::memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

Series::Series(Cluster& cluster, std::vector<PeerId> members, Form of_form, std::uint64_t name)
    : peers(std::move(members)), form(of_form), key(name) {
    if (peers.empty()) {
        peers.resize(cluster.size());
        std::iota(peers.begin(), peers.end(), 0);
    }
    for (Rank rank = 0; rank < size(); ++rank) seats.emplace_back(*this, rank);
}

Rank Series::Seat::rank_of(PeerId peer) const {
    const std::vector<PeerId>& all = series_.peers;
    return static_cast<Rank>(std::find(all.begin(), all.end(), peer) - all.begin());
}

std::vector<Call> same_calls(Call call, Rank size) {
    std::vector<Call> calls;
    call.size = size;
    for (call.rank = 0; call.rank < size; ++call.rank) calls.push_back(call);
    return calls;
}

Part::Part(Exercise& exercise, Rank rank)
    : exercise_(exercise),
      send_(extent_of(exercise.terms_of(rank), Buffer::send), scribble),
      receive_(extent_of(exercise.terms_of(rank), Buffer::receive), scribble) {}

Blob Part::initial(Buffer buffer) const {
    const bool is_input = exercise_.terms_of(call.rank).input_buffer == buffer;
    return pattern_bytes(pattern_seed(exercise_.seed_, rounds_begun_, call.rank, is_input), 0,
                         (buffer == Buffer::send ? send_ : receive_).size());
}

Process& Part::open_process() {
    Series& series = exercise_.series_;
    Series::Seat& seat = series.seats[static_cast<std::size_t>(call.rank)];
    Process& process = exercise_.cluster_[seat.peer_of(call.rank)];
    if (std::exchange(seat.is_open, true)) return process;
    const std::shared_ptr<Stream> stream = process.open_stream(series.key, seat, series.form);
    if (exercise_.cluster_.options().engine.offload == Offload::nic &&
        has_offload(call.collective, call.size, series.form)) {
        Engine::Guard(process.engine()).nic().adopt(stream);
        seat.offloaded = call.collective;
    }
    return process;
}

Plan& Part::make_plan(Process& process) {
    const Series& series = exercise_.series_;
    Plan& plan = process.make_plan(build_chain(call, *algorithm), traits, series.key);
    const auto offloaded = series.seats[static_cast<std::size_t>(call.rank)].offloaded;
    if (!offloaded) return plan;
    AlgorithmRules rules;
    // All of a team's nonblocking barriers have one algorithm.
    if (exercise_.names_algorithm_ &&
        (series.form == Form::persistent || offloaded != Collective::barrier))
        rules[call.collective] = {{algorithm}};
    NicPrograms programs{.count_call = [this](std::optional<Mechanism> by) {
        const HeapScope unwatched(false);
        ++calls_by[by];
    }};
    // A team stages the buffers of a nonblocking call.
    if (series.form == Form::nonblocking) packed_buffers = 0;
    const bool suits = offloaded == call.collective && packed_buffers == 0 &&
                       (traits.operation == Operation::none || traits.kernel != nullptr);
    for (const Mechanism mechanism : mechanisms) {
        NicChoice choice = suits ? compile_for_nic(call, series.form, rules, mechanism)
                                 : NicChoice{.reason = "it needs the library"};
        programs.by_mechanism[static_cast<std::size_t>(mechanism)] = {std::move(choice.program),
                                                                      std::move(choice.reason)};
    }
    return process.offer_to_nic(plan, std::move(programs), {send_.data(), receive_.data()});
}

void Part::refuse(std::string_view cause) {
    Process& process = open_process();
    Engine::Guard guard(process.engine());
    process.engine().refuse(guard, process.stream(exercise_.series_.key), call.collective,
                            Outcome::bad_arguments, cause);
}

void Part::begin(bool blocking) {
    if (!is_untouched() && fault_.empty()) fault_ = "a buffer was written between two calls";
    ++rounds_begun_;
    // Into the same memory, which a persistent plan may keep registered.
    std::memcpy(send_.data(), initial(Buffer::send).data(), send_.size());
    std::memcpy(receive_.data(), initial(Buffer::receive).data(), receive_.size());
    // Relaxed: a barrier that works orders it.
    exercise_.starts_.fetch_add(1, std::memory_order_relaxed);

    Process& process = open_process();
    try {
        if (plan_ == nullptr) plan_ = &make_plan(process);
        const bool calls_back = packed_buffers != 0 ||
                                (traits.operation != Operation::none && traits.kernel == nullptr);
        const Operands operands{needs_packing(Buffer::send) ? nullptr : send_.data(),
                                needs_packing(Buffer::receive) ? nullptr : receive_.data(),
                                calls_back ? static_cast<DataCallbacks*>(this) : nullptr};
        const HeapScope watched(true);
        Engine::Guard guard(process.engine());
        if (blocking) return complete(process.engine().run(guard, *plan_, operands));
        process.engine().start(guard, *plan_, operands, *this);
    } catch (const std::bad_alloc&) {
        complete(Outcome::out_of_memory);
    }
}

void Part::reduce(std::byte* out, const std::byte* left, const std::byte* right,
                  std::size_t count) {
    combine_bytes(call.commutative, out, left, right, count * call.element_bytes);
}

bool Part::pack(Buffer buffer, std::uint64_t offset, std::span<std::byte> out) {
    std::memcpy(out.data(), &(buffer == Buffer::send ? send_ : receive_)[offset], out.size());
    return true;
}

bool Part::unpack(std::uint64_t offset, Bytes packed) {
    std::memcpy(&receive_[offset], packed.data(), packed.size());
    return true;
}

std::string Part::fault_in_buffers(bool has_succeeded) const {
    if (!same_bytes(send_, initial(Buffer::send))) return "the send buffer has changed";
    Blob expected = initial(Buffer::receive);
    for (const auto& output : exercise_.terms_of(call.rank).results) {
        const Block& region = output.block;
        std::byte* target = &expected[region.offset];
        std::memcpy(target, &receive_[region.offset], region.bytes);
        for (Rank rank = output.first; has_succeeded && rank <= output.last; ++rank) {
            const Blob input =
                pattern_bytes(pattern_seed(exercise_.seed_, rounds_begun_, rank, true),
                              output.origin, region.bytes);
            if (rank == output.first) {
                std::memcpy(target, input.data(), region.bytes);
            } else {
                combine_bytes(call.commutative, target, target, input.data(), region.bytes);
            }
        }
    }
    if (same_bytes(expected, receive_)) return {};
    const auto wrong = std::mismatch(expected.begin(), expected.end(), receive_.begin()).first;
    return cat("byte ", wrong - expected.begin(), " of ", expected.size() - guard_bytes,
               " is wrong");
}

bool Part::has_result() const {
    return fault_in_buffers(true).empty();
}

void Part::complete(Outcome outcome) noexcept {
    const HeapScope unwatched(false);
    const bool has_succeeded = outcome == Outcome::success;
    if (outcome_ == Outcome::success) outcome_ = outcome;
    if (fault_.empty()) fault_ = fault_in_buffers(has_succeeded);
    if (rounds_ended() == rounds_begun_) fault_ = "the call has ended twice";
    if (has_succeeded && call.collective == Collective::barrier &&
        exercise_.starts_.load(std::memory_order_relaxed) <
            std::uint64_t{rounds_begun_} * exercise_.parts_.size()) {
        fault_ = "it left a barrier that another rank has not entered";
    }
    for (Blob* buffer : {&send_, &receive_})
        std::memset(buffer->data(), static_cast<int>(scribble), buffer->size());
    rounds_ended_.store(rounds_begun_, std::memory_order_release);
}

bool Part::is_untouched() const {
    return is_scribbled(send_) && is_scribbled(receive_);
}

void Part::verify() const {
    const std::string fault = fault_.empty() && !is_running() && !is_untouched()
                                  ? "a buffer was written after its call had ended"
                                  : fault_;
    if (!fault.empty()) throw Error(cat(exercise_.describe(), ", rank ", call.rank, ": ", fault));
}

Exercise::Exercise(Cluster& cluster, Series& series, const std::vector<Call>& calls,
                   const Algorithm* algorithm, bool by_callback)
    : cluster_(cluster),
      series_(series),
      algorithm_(algorithm != nullptr ? *algorithm : *choose(calls.front(), {}).algorithm),
      terms_(testing::terms_of(calls)),
      by_callback_(by_callback),
      names_algorithm_(algorithm != nullptr),
      seed_(mix(series.key, cluster.next_number())) {
    for (const Call& call : calls) {
        Part& part = parts_.emplace_back(*this, call.rank);
        part.call = call;
        part.algorithm = &algorithm_;
        const bool reduces = call.collective == Collective::reduce ||
                             call.collective == Collective::allreduce ||
                             (call.collective >= Collective::reduce_scatter &&
                              call.collective <= Collective::exscan);
        part.traits = {.collective = call.collective,
                       .operation = reduces ? Operation::sum : Operation::none,
                       .root = call.root,
                       .agreed_bytes = ranks_agree_on_bytes(call.collective) ? call.bytes : 0,
                       .element_bytes = call.element_bytes};
        if (!reduces || by_callback) continue;
        part.traits.kernel = call.commutative ? formula_kernel_for<true>(call.element_bytes)
                                              : formula_kernel_for<false>(call.element_bytes);
    }
}

void Exercise::verify() const {
    for (const Part& part : parts_) part.verify();
}

std::string Exercise::describe() const {
    const Call& call = parts_.front().call;
    return cat(name_of(call.collective, series_.form), " by ", algorithm_.name, " on team ",
               series_.key, " of ", call.size, " ranks, ", call.bytes, " bytes in elements of ",
               call.element_bytes, call.in_place ? ", in place" : "",
               by_callback_ ? ", reduced by a callback" : "");
}

}  // namespace qpchain::unit
