#include "bench/workload.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <exception>
#include <numeric>
#include <optional>

#include "bench/job.hpp"
#include "support/bytes.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::bench {
namespace {

constexpr std::size_t page_bytes = 4096;
constexpr std::size_t guard_bytes = 64;
constexpr std::size_t reduction_classes = 1024;
// In every type, these bytes make a value that no input or sum has.
constexpr std::byte spoiled{0xc3};

MPI_Datatype datatype_of(Type type) {
    const MPI_Datatype types[] = {MPI_CHAR, MPI_INT, MPI_FLOAT, MPI_DOUBLE};
    return types[static_cast<std::size_t>(type)];
}

template <class Visit>
void with_elements(Type type, std::byte* memory, Visit visit) {
    switch (type) {
        case Type::mpi_char: return visit(reinterpret_cast<signed char*>(memory));
        case Type::mpi_int: return visit(reinterpret_cast<int*>(memory));
        case Type::mpi_float: return visit(reinterpret_cast<float*>(memory));
        case Type::mpi_double: return visit(reinterpret_cast<double*>(memory));
    }
}

std::shared_ptr<std::byte> allocate_touched(std::size_t bytes) {
    const std::size_t rounded = round_up(bytes + guard_bytes, page_bytes);
    void* const memory = std::aligned_alloc(page_bytes, rounded);
    if (memory == nullptr) throw Error("no memory for a buffer of " + format_bytes(bytes));
    return {static_cast<std::byte*>(std::memset(memory, 0, rounded)), std::free};
}

}  // namespace

void Workload::require_fit(const Options& options, Collective collective, std::size_t bytes) {
    using C = Collective;
    const std::size_t last = static_cast<std::size_t>(world_size()) - 1;
    const bool in_elements = collective == C::gatherv || collective == C::scatterv ||
                             collective == C::allgatherv || collective == C::alltoallv;
    if ((in_elements && last * (bytes / size_of(options.type)) > INT_MAX) ||
        (collective == C::alltoallw && last * bytes > INT_MAX))
        throw Error(cat(name_of(collective), " cannot address ", last + 1, " blocks of ",
                        format_bytes(bytes), " with int displacements; use smaller sizes"));
}

std::size_t Workload::memory_needed(const Options& options, Benchmark benchmark,
                                    std::size_t bytes) {
    const Workload layout(options, benchmark, bytes, MPI_COMM_WORLD);
    return layout.buffer_sets_ * (layout.input_elements_ + layout.output_elements_) *
           size_of(options.type);
}

Workload::Workload(const Options& options, Benchmark benchmark, std::size_t bytes, MPI_Comm comm)
    : options_(options),
      benchmark_(benchmark),
      comm_(comm),
      start_line_(comm),
      type_(datatype_of(options.type)) {
    MPI_Comm_rank(comm, &rank_);
    MPI_Comm_size(comm, &ranks_);
    const std::size_t element = size_of(options.type);
    count_ = static_cast<int>(bytes / element);
    for (std::size_t block = 0; block < static_cast<std::size_t>(ranks_); ++block) {
        counts_.push_back(count_);
        displacements_.push_back(static_cast<int>(block * bytes / element));
        byte_displacements_.push_back(static_cast<int>(block * bytes));
        address_displacements_.push_back(static_cast<MPI_Aint>(block * bytes));
        types_.push_back(type_);
    }
    lay_out();
    if (input_in_receive_)
        output_elements_ = std::max(output_elements_, input_at_ + input_elements_);
    // From values that all ranks share, since making a persistent request is collective.
    if (options.buffers == BufferUse::rotate)
        buffer_sets_ = std::clamp<std::size_t>(256 * MiB / (bytes * counts_.size() + 1), 2, 32);
}

Workload::Workload(const Options& options, Benchmark benchmark, std::size_t bytes, MPI_Comm comm,
                   const Workload* rival)
    : Workload(options, benchmark, bytes, comm) {
    // A barrier that is timed must not pay for the stragglers of another algorithm.
    if (rival != nullptr && benchmark.collective != Collective::barrier) start_line_ = rival->comm_;
    const std::size_t element = size_of(options.type);
    for (std::size_t set = 0; set < buffer_sets_; ++set) {
        if (rival != nullptr) {
            buffers_.push_back({rival->buffers_[set].send, rival->buffers_[set].receive});
        } else {
            buffers_.push_back({allocate_touched(input_elements_ * element),
                                allocate_touched(output_elements_ * element)});
        }
        if (benchmark.form == Form::persistent) issue(buffers_.back());
    }
}

Workload::~Workload() {
    if (std::uncaught_exceptions() != 0) return;
    for (Buffers& buffers : buffers_)
        if (buffers.request != MPI_REQUEST_NULL) MPI_Request_free(&buffers.request);
}

// `personal` if a source has a separate block for each of its destinations.
void Workload::expect_one_block_from_each(const std::vector<int>& sources, bool personal) {
    const auto n = static_cast<std::size_t>(count_);
    for (const int source : sources) {
        auto position = static_cast<std::size_t>(rank_);
        if (needs_ring(benchmark_.collective))
            position = ring_neighbors(source, ranks_)[0] == rank_ ? 0 : 1;
        expected_.push_back({output_elements_, n, source, source + 1, personal ? position * n : 0});
        output_elements_ += n;
    }
}

void Workload::lay_out() {
    using C = Collective;
    const auto n = static_cast<std::size_t>(count_);
    const bool is_root = rank_ == options_.root;
    std::vector<int> peers(counts_.size());
    std::iota(peers.begin(), peers.end(), 0);
    if (needs_ring(benchmark_.collective)) peers = ring_neighbors(rank_, ranks_);

    input_elements_ = n;
    in_place_ = options_.in_place && !needs_ring(benchmark_.collective);
    distinct_values_ = options_.type == Type::mpi_char ? 127 : 1021;
    switch (benchmark_.collective) {
        case C::barrier: return;
        case C::bcast:
            input_in_receive_ = is_root;
            return expect_one_block_from_each({options_.root}, false);
        case C::scatter:
        case C::scatterv:
            in_place_ = in_place_ && is_root;
            input_elements_ = is_root ? n * peers.size() : 0;
            if (!in_place_) expect_one_block_from_each({options_.root}, true);
            return;
        case C::gather:
        case C::gatherv:
            in_place_ = in_place_ && is_root;
            if (!is_root) return;
            [[fallthrough]];
        case C::allgather:
        case C::allgatherv:
        case C::neighbor_allgather:
        case C::neighbor_allgatherv:
            input_at_ = n * static_cast<std::size_t>(rank_);
            expect_one_block_from_each(peers, false);
            break;
        case C::alltoall:
        case C::alltoallv:
        case C::alltoallw:
        case C::neighbor_alltoall:
        case C::neighbor_alltoallv:
        case C::neighbor_alltoallw:
            input_elements_ = n * peers.size();
            expect_one_block_from_each(peers, true);
            break;
        default: lay_out_reduction();
    }
    input_in_receive_ = in_place_;
}

void Workload::lay_out_reduction() {
    using C = Collective;
    is_reduction_ = true;
    // Every partial sum is exact, so the order of the additions does not matter.
    const int largest_sum = options_.type == Type::mpi_char ? 127 : 1 << 24;
    distinct_values_ = std::clamp(largest_sum / ranks_, 2, distinct_values_);

    Block block{0, input_elements_, 0, ranks_, 0};
    const Collective collective = benchmark_.collective;
    if (collective == C::reduce && rank_ != options_.root) {
        in_place_ = false;
        return;
    }
    if (collective == C::scan) block.last = rank_ + 1;
    if (collective == C::exscan) block.last = rank_;
    if (collective == C::reduce_scatter || collective == C::reduce_scatter_block) {
        input_elements_ *= counts_.size();
        block.source_at = block.count * static_cast<std::size_t>(rank_);
    }
    output_elements_ = block.count;
    if (block.last > 0) expected_.push_back(block);
}

std::byte* Workload::input() const {
    const Buffers& buffers = buffers_[current_];
    return input_in_receive_ ? buffers.receive.get() + input_at_ * size_of(options_.type)
                             : buffers.send.get();
}

// A rank's input is the same in all elements of a class. A reduction's elements fall at random into
// a few, so a check works out a few sums over the ranks, and not one for each element.
std::size_t Workload::class_of(std::size_t index) const {
    return is_reduction_ ? mix(round_, index) % reduction_classes : index;
}

int Workload::input_value(int rank, std::size_t element_class) const {
    const std::uint64_t hash = mix(round_ << 32 | static_cast<std::uint32_t>(rank), element_class);
    return static_cast<int>((hash >> 32) * static_cast<std::uint64_t>(distinct_values_) >> 32);
}

void Workload::change_buffers_now() {
    if (options_.buffers == BufferUse::rotate) {
        current_ = (current_ + 1) % buffers_.size();
    } else {
        // These bytes make ordinary numbers in every type.
        std::memset(input(), static_cast<int>(0x38 + ++round_ % 8),
                    input_elements_ * size_of(options_.type));
    }
}

void Workload::fill() {
    ++round_;
    std::fill_n(buffers_[current_].receive.get(),
                output_elements_ * size_of(options_.type) + guard_bytes, spoiled);
    with_elements(options_.type, input(), [this]<class T>(T* elements) {
        for (std::size_t i = 0; i < input_elements_; ++i)
            elements[i] = static_cast<T>(input_value(rank_, class_of(i)));
    });
}

void Workload::check() const {
    const auto failure = [this](const std::string& what) {
        return Error(cat("wrong result from ", name_of(benchmark_.collective, benchmark_.form),
                         " of count ", count_, " on rank ", rank_, ": ", what));
    };
    // A reduction has one block.
    std::vector<std::optional<int>> sums(is_reduction_ ? reduction_classes : 0);
    const auto expected_at = [&](const Block& block, std::size_t i) {
        const std::size_t element_class = class_of(block.source_at + i);
        if (!is_reduction_) return input_value(block.first, element_class);
        std::optional<int>& sum = sums[element_class];
        if (!sum) {
            sum = 0;
            for (int rank = block.first; rank < block.last; ++rank)
                *sum += input_value(rank, element_class);
        }
        return *sum;
    };
    std::byte* const output = buffers_[current_].receive.get();
    with_elements(options_.type, output, [&]<class T>(const T* elements) {
        for (const Block& block : expected_) {
            for (std::size_t i = 0; i < block.count; ++i) {
                const int right = expected_at(block, i);
                if (elements[block.at + i] != static_cast<T>(right))
                    throw failure(cat("element ", block.at + i, " is ", elements[block.at + i],
                                      ", not ", right));
            }
        }
    });
    const std::byte* const guard = output + output_elements_ * size_of(options_.type);
    if (std::count(guard, guard + guard_bytes, spoiled) != guard_bytes)
        throw failure("it wrote past the end of the buffer");
}

}  // namespace qpchain::bench
