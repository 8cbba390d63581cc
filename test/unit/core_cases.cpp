// The core behind a front end that is not Open MPI, with many ranks in one process.
#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/toy_mpi.hpp"

namespace qpchain::unit::toy {
namespace {

constexpr std::array all_forms{Form::blocking, Form::nonblocking, Form::persistent};
constexpr std::uint32_t gap = 0xdddddddd;
// Not a multiple of any fragment.
constexpr int long_count = 400'003;

// `count` words of a type, whose word i is value(i), with gaps between.
template <class Value>
std::vector<std::uint32_t> laid_out(qpchain_handle type, int count, const Value& value) {
    std::vector<std::uint32_t> words(type * static_cast<std::size_t>(count), gap);
    for (int i = 0; i < count; ++i)
        words[type * static_cast<std::size_t>(i)] = static_cast<std::uint32_t>(value(i));
    return words;
}

// Rank r gives i + r, so the sum is size * i + size * (size - 1) / 2.
void expect_sum(ToyRank& self, Form form, qpchain_handle type, qpchain_handle op, int count) {
    const auto input = laid_out(type, count, [&](int i) { return i + self.rank; });
    std::vector<std::uint32_t> output(input.size(), gap);
    EXPECT(self.call(form, {qpchain_allreduce,
                            0,
                            op,
                            {input.data(), type, nullptr, count},
                            {output.data(), type, nullptr, count}}) == Outcome::success);
    EXPECT(output == laid_out(type, count, [&](int i) {
               return self.size * i + self.size * (self.size - 1) / 2;
           }));
}

// Only the odd ranks' words are strided.
void expect_bcast(ToyRank& self, Form form, int count) {
    const qpchain_handle type = self.rank % 2 == 0 ? word : every_third_word;
    auto words = laid_out(type, count, [&](int i) { return self.rank == 1 ? 7 * i : 0; });
    EXPECT(self.call(form, {qpchain_bcast, 1, 0, {}, {words.data(), type, nullptr, count}}) ==
           Outcome::success);
    EXPECT(words == laid_out(type, count, [](int i) { return 7 * i; }));
}

void expect_alltoall_in_place(ToyRank& self, Form form, int count) {
    const auto word_of = [count](Rank from, Rank to, int i) {
        return (from * 64 + to) * count + i % count;
    };
    auto words = laid_out(every_third_word, count * self.size,
                          [&](int i) { return word_of(self.rank, i / count, i); });
    const qpchain_buffer in_place{displaced(nullptr, qpchain_in_place_address), 0, nullptr, 0};
    EXPECT(
        self.call(
            form,
            {qpchain_alltoall, 0, 0, in_place, {words.data(), every_third_word, nullptr, count}}) ==
        Outcome::success);
    EXPECT(words == laid_out(every_third_word, count * self.size,
                             [&](int i) { return word_of(i / count, self.rank, i); }));
}

TEST_CASE(thirteen_ranks_on_three_nodes_run_every_form_and_report_it) {
    run_world({.size = 13, .ranks_per_node = 5}, [](ToyRank& self) {
        for (const Form form : all_forms) {
            for (int repeat = 0; repeat < 3; ++repeat) expect_sum(self, form, word, sum, 5);
            expect_sum(self, form, every_third_word, user_sum, 100);
            expect_bcast(self, form, 1000);
        }
        EXPECT_EQUAL(self.library.usage.retained, 0);
        EXPECT_EQUAL(self.library.usage.printed, "");
        // Two repeats in each of the two forms that have a cache.
        EXPECT_EQUAL(self.context.statistics().cache_hits, 4);
        EXPECT_EQUAL(self.context.statistics().all_calls(), 15);
    });
}

TEST_CASE(a_long_derived_datatype_is_never_packed_whole) {
    for (const PeerId ranks_per_node : {1U, 3U}) {
        run_world({.size = 3, .ranks_per_node = ranks_per_node}, [ranks_per_node](ToyRank& self) {
            for (const Form form : {Form::blocking, Form::nonblocking}) {
                // A started root on shared memory stages its buffer for its readers.
                if (form == Form::blocking || ranks_per_node == 1)
                    expect_bcast(self, form, long_count);
                expect_alltoall_in_place(self, form, long_count / 2);
                if (form != Form::blocking && ranks_per_node > 1) continue;
                for (const qpchain_handle op : {sum, user_sum})
                    expect_sum(self, form, every_third_word, op, long_count);
            }
            EXPECT(self.library.usage.conversions > 0);
            EXPECT(self.library.usage.longest_conversion <=
                   self.context.settings().table.bulk_fragment);
        });
    }
}

TEST_CASE(device_memory_is_copied_in_long_batches) {
    run_world({.has_devices = true}, [](ToyRank& self) {
        constexpr int count = 1 << 20;
        expect_bcast(self, Form::blocking, count);
        // 4 MiB in batches of 512 KiB.
        EXPECT(self.library.usage.conversions >= 7 && self.library.usage.conversions <= 9);
        expect_sum(self, Form::blocking, word, sum, long_count);
    });
}

TEST_CASE(a_progress_thread_sends_a_derived_datatype_but_never_packs_it) {
    std::atomic<bool> has_arrived = false;
    run_world({.progress = ProgressMode::thread}, [&has_arrived](ToyRank& self) {
        expect_bcast(self, Form::blocking, long_count);
        auto words =
            laid_out(every_third_word, long_count, [&](int i) { return self.rank == 0 ? i : 0; });
        WaitableRequest request(self.library);
        request.start(
            self.team,
            {qpchain_bcast, 0, 0, {}, {words.data(), every_third_word, nullptr, long_count}}, 0);
        // The root makes no call until the other rank has it all.
        for (int naps = 0; self.rank == 0 && !has_arrived && naps < 60'000; ++naps)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        const bool has_advanced = self.rank == 1 || has_arrived;
        EXPECT(request.wait(self.context.engine()) == Outcome::success);
        has_arrived = true;
        EXPECT(has_advanced);
        EXPECT(words == laid_out(every_third_word, long_count, [](int i) { return i; }));
        EXPECT(!self.library.usage.was_called_by_another_thread);
    });
}

TEST_CASE(overlapping_buffers_give_what_a_copy_of_the_input_would) {
    run_world({.size = 3}, [](ToyRank& self) {
        for (const qpchain_handle type : {word, every_third_word}) {
            // The output starts one element after the input.
            auto words = laid_out(type, long_count + 1, [&](int i) { return i + self.rank; });
            EXPECT(self.team.run({qpchain_allreduce,
                                  0,
                                  sum,
                                  {words.data(), type, nullptr, long_count},
                                  {&words[type], type, nullptr, long_count}}) == Outcome::success);
            EXPECT(words == laid_out(type, long_count + 1,
                                     [&](int i) { return i == 0 ? self.rank : 3 * i; }));
        }
    });
}

TEST_CASE(a_duplicate_looks_up_no_rank) {
    run_world({.size = 4}, [](ToyRank& self) {
        const WholeJob copy;
        Team duplicate(self.context, copy, {1, &self.world, self.rank, self.size});
        std::uint32_t ranks = 0;
        const std::uint32_t one = 1;
        duplicate.run(
            {qpchain_allreduce, 0, sum, {&one, word, nullptr, 1}, {&ranks, word, nullptr, 1}});
        EXPECT_EQUAL(ranks, 4);
        EXPECT_EQUAL(self.world.lookups, 4);
        EXPECT_EQUAL(copy.lookups, 0);
    });
}

TEST_CASE(a_root_that_contradicts_itself_fails_every_rank_once) {
    run_world({.size = 4}, [](ToyRank& self) {
        for (const Form form : all_forms) {
            std::array<std::uint32_t, 8> all{};
            std::array<std::uint32_t, 2> own{};
            const qpchain_buffer sent =
                self.rank == 0 ? qpchain_buffer{all.data(), word, nullptr, 1} : qpchain_buffer{};
            const Outcome outcome =
                self.call(form, {qpchain_scatter, 0, 0, sent, {own.data(), word, nullptr, 2}});
            EXPECT(outcome == (self.rank == 0 ? Outcome::bad_arguments : Outcome::mismatch));
            expect_sum(self, form, word, sum, 5);
        }
        EXPECT_EQUAL(self.library.usage.printed.empty(), self.rank != 0);
    });
}

}  // namespace
}  // namespace qpchain::unit::toy
