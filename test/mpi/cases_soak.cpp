// Calls of every kind in a seeded order, from a few hundred to many millions.
#include <malloc.h>

#include <deque>
#include <memory>
#include <thread>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

// Every rank draws the same numbers.
class Dice {
public:
    explicit Dice(std::uint64_t stream) : state_(mix(seed(), stream)) {}

    std::size_t below(std::size_t limit) {
        state_ = mix(state_, 1);
        return state_ % limit;
    }

    // Blocks have fewer than 4 << length_bits words, and each power of two is equally likely.
    Shape shape(int length_bits) {
        return {.collective = nth_collective(below(collective_count)),
                .form = all_forms[below(form_count)],
                .words = static_cast<int>(words_in_any_layout *
                                          below(std::size_t{1} << below(length_bits + 1))),
                .root = static_cast<int>(below(world_size())),
                .in_place = below(2) == 0,
                .fold = below(4) == 0 ? Fold::ordered : Fold::sum,
                .layout = below(2) == 0 ? 0 : below(layouts.size())};
    }

private:
    std::uint64_t state_;
};

// One call at a time, over three communicators.
const Case mixture("mixture", 1000, [](int calls) {
    const std::array groups{Group(Neighbourhood::directed), Group(Neighbourhood::torus),
                            Group(Neighbourhood::star)};
    Dice dice(0);
    for (int call = 0; call < calls; ++call) {
        const Shape shape = dice.shape(12);
        pause_sometimes(50);
        Trial trial(groups[dice.below(groups.size())], shape);
        trial.run();
        if (shape.form == Form::persistent) trial.run();
    }
});

// One thread's share of the soak. It keeps a few calls under way on a few communicators, and now
// and then replaces one of those by a new one, with other members, order and neighbours.
class Soaker {
public:
    explicit Soaker(std::uint64_t number) : dice_(number) {
        for (std::unique_ptr<Group>& group : groups_) group = new_group();
    }

    void run(int calls) {
        for (int call = 0; call < calls; ++call) {
            pause_sometimes(2000);
            if (dice_.below(500) == 0) {
                finish_all_but(0);
                groups_[dice_.below(groups_.size())] = new_group();
            }
            start_call();
            finish_all_but(dice_.below(8));
        }
        finish_all_but(0);
    }

private:
    std::unique_ptr<Group> new_group() {
        constexpr std::array neighbourhoods{Neighbourhood::torus, Neighbourhood::grid,
                                            Neighbourhood::star, Neighbourhood::directed};
        // Rank 0 always has company, so that the report has every call that it counts.
        const std::size_t cut = 2 + dice_.below(world_size());
        const auto place = static_cast<int>(mix(dice_.below(1000), parent_.rank) % 1000);
        MPI_Comm part = MPI_COMM_NULL;
        MPI_Comm_split(parent_.comm, static_cast<std::size_t>(parent_.rank) < cut, place, &part);
        auto group =
            std::make_unique<Group>(neighbourhoods[dice_.below(neighbourhoods.size())], part);
        MPI_Comm_free(&part);
        return group;
    }

    void start_call() {
        // Most calls are short, as in applications. The rare long ones have several fragments.
        const std::size_t rarity = dice_.below(2000);
        const Shape shape = dice_.shape(rarity == 0 ? 16 : rarity < 100 ? 11 : 5);
        Trial& trial = pending_.emplace_back(*groups_[dice_.below(groups_.size())], shape);
        if (shape.form == Form::persistent && dice_.below(2) == 0) trial.run();
        trial.start();
    }

    void finish_all_but(std::size_t left) {
        for (; pending_.size() > left; pending_.pop_front()) pending_.front().finish();
    }

    Dice dice_;
    const Group parent_{Neighbourhood::none};
    std::array<std::unique_ptr<Group>, 3> groups_;
    std::deque<Trial> pending_;
};

std::size_t allocated_bytes() {
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

// Two threads share the calls at MPI_THREAD_MULTIPLE. The first fifth fills pools and caches, and
// from then on the heap must stay level.
const Case soak("soak", 10'000'000, [](int calls) {
    constexpr int stretches = 5;
    int level = 0;
    MPI_Query_thread(&level);
    std::deque<Soaker> soakers;
    soakers.emplace_back(1);
    if (level == MPI_THREAD_MULTIPLE) soakers.emplace_back(2);
    // Open MPI's waiting threads take turns by time slice when they outnumber the cores, so in a
    // long run the second makes only some of the calls.
    const int beside = soakers.size() > 1 ? std::min(calls / stretches / 2, 50'000) : 0;
    const auto stretch = [&] {
        std::jthread second;
        if (beside > 0) second = std::jthread([&] { soakers[1].run(beside); });
        soakers[0].run(calls / stretches - beside);
    };

    stretch();
    const MemoryWatch memory;
    const std::size_t allocated = allocated_bytes();
    for (int done = 2; done <= stretches; ++done) {
        stretch();
        note(cat(memory.describe(), ", and allocated from ", allocated / KiB, " to ",
                 allocated_bytes() / KiB, " KiB, after ", calls / stretches * done, " calls"));
        // Resident memory also follows the holes that the rare long calls leave in the heap.
        memory.expect_growth_under(48 * MiB, "the soak");
        expect(allocated_bytes() < allocated + 12 * MiB, "the heap has grown by 12 MiB");
    }
});

}  // namespace
}  // namespace qpchain::mpi_test
