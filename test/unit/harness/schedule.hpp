// Drives a cluster from one thread: each turn, a process drawn from the seed starts its next call
// on some stream, or polls.
#pragma once

#include "test/collectives/random_calls.hpp"
#include "test/unit/harness/exercise.hpp"

namespace qpchain::unit {

class Schedule {
public:
    explicit Schedule(Cluster& cluster);

    // With no members, it holds every process in order.
    Series& add_series(Form form, std::vector<PeerId> members = {});
    // Rounds follow each other, on one plan.
    Exercise& add(Series& series, std::vector<Call> calls, const Algorithm* algorithm = nullptr,
                  std::uint32_t rounds = 1, bool by_callback = false);
    // Draws a call that the algorithm can serve, of at most about `most_bytes` a block.
    Exercise& add_random(Series& series, const Algorithm& algorithm, std::uint64_t most_bytes,
                         std::uint32_t rounds = 1);
    // Streams of every form on overlapping communicators, each with `calls` random calls.
    void add_mixture(std::uint32_t streams, std::uint32_t calls, std::uint64_t most_bytes);

    // This process makes the calls of its one blocking stream through Engine::run.
    void block_at(PeerId process);
    // A paused process takes no turns.
    void pause(PeerId process, bool paused = true) { agendas_[process].paused = paused; }
    // Otherwise a process with nothing left to do never polls again, so a call that ends while a
    // peer still needs something of it shows as a hang.
    void keep_polling() { keeps_polling_ = true; }

    void turn();
    void turns(std::uint32_t count);
    bool is_finished(PeerId process);
    bool is_finished();
    // Throws an Error that lists the unfinished calls if nothing moves any more.
    void run_until(const std::function<bool()>& done);
    // Throws an Error if a buffer is wrong or a transport was misused.
    void verify() const;
    std::size_t count(Outcome outcome) const;
    // Runs to the end. Every call must succeed, and nothing be printed.
    void run();

private:
    struct Pending {
        Part* part;
        std::uint32_t rounds;
    };
    struct Queue {
        Form form = Form::blocking;
        std::deque<Pending> pending;
        Part* latest = nullptr;
    };
    struct Agenda {
        std::map<std::uint64_t, Queue> queues;
        std::vector<Part*> running;
        std::size_t unstarted = 0;
        std::uint32_t slowness = 1;
        std::uint32_t start_odds = 1;
        bool paused = false;
        bool blocks = false;
    };

    bool start_next(Agenda& agenda);
    [[noreturn]] void report_hang();

    Cluster& cluster_;
    Dice dice_;
    std::vector<Agenda> agendas_;
    std::vector<Exercise*> exercises_;
    bool keeps_polling_ = false;
    std::uint64_t idle_turns_ = 0;
    std::uint64_t turns_since_start_ = 0;
};

// Of all collectives.
std::vector<const Algorithm*> all_algorithms();

}  // namespace qpchain::unit
