// The large-count functions of MPI 4, such as MPI_Allreduce_c.
#include <algorithm>
#include <vector>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

#if MPI_VERSION >= 4
namespace qpchain::mpi_test {
namespace {

// Each shape comes in both widths, one after the other, so that a cached plan meets the other.
const Case large_count_forms("large_count_forms", [] {
    const Group group;
    int turn = 0;
    for (std::size_t index = 0; index < collective_count; ++index) {
        for (const Form form : all_forms) {
            for (const int words : {4, 332, 9004}) {
                ++turn;
                Shape shape{nth_collective(index), form, words, turn, turn % 2 == 0};
                shape.layout = turn % 5 == 0 ? 2 : 0;
                for (const bool large_counts : {true, false, true}) {
                    shape.large_counts = large_counts;
                    Trial(group, shape).run();
                }
            }
        }
    }
});

using Byte = std::uint8_t;

// A prime, so that an offset cut to 31 or 32 bits shows.
constexpr std::size_t period = 65521;

class Pattern {
public:
    template <class Formula>
    explicit Pattern(Formula formula) {
        for (std::size_t index = 0; index < period_.size(); ++index)
            period_[index] = static_cast<Byte>(formula(index));
    }

    void write(std::span<Byte> bytes) const {
        for (std::size_t at = 0; at < bytes.size(); at += period_.size())
            std::memcpy(&bytes[at], period_.data(), std::min(period_.size(), bytes.size() - at));
    }
    bool fills(std::span<const Byte> bytes) const {
        for (std::size_t at = 0; at < bytes.size(); at += period_.size()) {
            const std::size_t length = std::min(period_.size(), bytes.size() - at);
            if (std::memcmp(&bytes[at], period_.data(), length) != 0) return false;
        }
        return true;
    }

private:
    std::array<Byte, period> period_{};
};

Pattern pattern_of(int rank) {
    return Pattern([=](std::size_t index) { return mix(rank, index); });
}

// Takes a little over 2 GiB on each rank, and in the reductions as much again for scratch.
const Case count_past_int_max("count_past_int_max", [] {
    require(world_size() == 2, "two ranks");
    constexpr MPI_Count count = (MPI_Count{1} << 31) + 12345;
    constexpr MPI_Count few = 1000;
    const int rank = world_rank();
    std::vector<Byte> memory(count + few);
    const std::span<Byte> many = std::span(memory).first(count);
    const std::span<Byte> rest = std::span(memory).last(few);
    const Pattern own = pattern_of(rank);
    const Pattern sum([](std::size_t index) { return mix(0, index) + mix(1, index); });

    own.write(many);
    allreduce.large.run(all_forms[0], MPI_IN_PLACE, many.data(), count, MPI_UINT8_T, MPI_SUM,
                        MPI_COMM_WORLD);
    expect(sum.fills(many), "the allreduce is wrong");
    expect(std::ranges::count(rest, 0) == few, "the allreduce wrote past its buffer");

    own.write(many);
    bcast.large.run(all_forms[1], many.data(), count, MPI_BYTE, 1, MPI_COMM_WORLD);
    expect(pattern_of(1).fills(many), "the bcast is wrong");

    // A count and a displacement in arrays.
    const std::array<MPI_Count, 2> counts{count, few};
    const std::array<MPI_Aint, 2> displacements{0, count};
    own.write(rank == 0 ? many : rest);
    allgatherv.large.run(all_forms[2], MPI_IN_PLACE, 0, MPI_BYTE, memory.data(), counts.data(),
                         displacements.data(), MPI_BYTE, MPI_COMM_WORLD);
    expect(pattern_of(0).fills(many) && pattern_of(1).fills(rest), "the allgatherv is wrong");

    own.write(memory);
    reduce_scatter.large.run(all_forms[0], MPI_IN_PLACE, memory.data(), counts.data(), MPI_UINT8_T,
                             MPI_SUM, MPI_COMM_WORLD);
    const Pattern sum_of_rest([](std::size_t index) {
        return mix(0, (count + index) % period) + mix(1, (count + index) % period);
    });
    expect(rank == 0 ? sum.fills(many) : sum_of_rest.fills(many.first(few)),
           "the reduce_scatter is wrong");
});

}  // namespace
}  // namespace qpchain::mpi_test
#endif
