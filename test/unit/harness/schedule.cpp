#include "test/unit/harness/schedule.hpp"

#include <algorithm>
#include <numeric>

namespace qpchain::unit {
namespace {

// For each process: in which nothing happens, and in which something does but no call starts.
constexpr std::uint64_t most_idle_turns = 20'000;
constexpr std::uint64_t most_busy_turns = 3'000'000;

}  // namespace

std::vector<const Algorithm*> all_algorithms() {
    std::vector<const Algorithm*> all;
    for (std::size_t collective = 0; collective < collective_count; ++collective) {
        for (const Algorithm& algorithm : algorithms_of(static_cast<Collective>(collective)))
            all.push_back(&algorithm);
    }
    return all;
}

Schedule::Schedule(Cluster& cluster)
    : cluster_(cluster), dice_(mix(cluster.options().seed, 3)), agendas_(cluster.size()) {
    for (Agenda& agenda : agendas_) {
        agenda.slowness = dice_.one_of({1U, 1U, 1U, 6U});
        agenda.start_odds = dice_.one_of({1U, 3U, 40U});
    }
}

Series& Schedule::add_series(Form form, std::vector<PeerId> members) {
    return cluster_.make<Series>(cluster_, std::move(members), form, cluster_.next_number());
}

Exercise& Schedule::add(Series& series, std::vector<Call> calls, const Algorithm* algorithm,
                        std::uint32_t rounds, bool by_callback) {
    cluster_.place(calls, series.peers);
    auto& exercise = cluster_.make<Exercise>(cluster_, series, calls, algorithm, by_callback);
    exercises_.push_back(&exercise);
    for (Rank rank = 0; rank < series.size(); ++rank) {
        Agenda& agenda = agendas_[series.peers[static_cast<std::size_t>(rank)]];
        Queue& queue = agenda.queues[series.key];
        queue.form = series.form;
        if (rounds > 0) queue.pending.push_back({&exercise[rank], rounds});
        agenda.unstarted += rounds;
    }
    return exercise;
}

Exercise& Schedule::add_random(Series& series, const Algorithm& algorithm, std::uint64_t most_bytes,
                               std::uint32_t rounds) {
    // The longest elements exceed the smallest buffer, bulk fragment and window.
    std::uint64_t element = dice_.one_of({1U, 1U, 4U, 4U, 12U, 12U, 200U, 17'000U});
    if (element > most_bytes) element = 4;
    const testing::CallSizes sizes{{element}, most_bytes / element, true};
    while (true) {
        auto calls = random_calls(algorithm.collective, series.size(), dice_.roll(), sizes);
        cluster_.place(calls, series.peers);
        if (!can_serve(algorithm, calls.front())) continue;
        Exercise& exercise = add(series, calls, &algorithm, rounds, dice_.one_in(5));
        for (Rank rank = 0; rank < series.size(); ++rank) {
            exercise[rank].packed_buffers = dice_.one_in(4) ? 1 + dice_.below(3) : 0;
            exercise[rank].packing_batch = dice_.one_of({0U, 0U, 50'000U});
        }
        return exercise;
    }
}

void Schedule::add_mixture(std::uint32_t streams, std::uint32_t calls, std::uint64_t most_bytes) {
    const std::vector<const Algorithm*> algorithms = all_algorithms();
    const auto any_algorithm = [&] { return algorithms[dice_.below(algorithms.size())]; };
    for (std::uint32_t stream = 0; stream < streams; ++stream) {
        std::vector<PeerId> members(cluster_.size());
        std::iota(members.begin(), members.end(), 0);
        dice_.shuffle(members);
        if (stream > 1 && members.size() > 2) members.resize(2 + dice_.below(members.size() - 1));
        const Form form = stream == 0       ? Form::blocking
                          : stream % 3 == 2 ? Form::persistent
                                            : Form::nonblocking;
        Series& series = add_series(form, std::move(members));
        if (form == Form::persistent) {
            add_random(series, *any_algorithm(), most_bytes, calls);
            continue;
        }
        for (std::uint32_t call = 0; call < calls; ++call)
            add_random(series, *any_algorithm(), most_bytes, dice_.one_in(4) ? 3 : 1);
    }
}

void Schedule::block_at(PeerId process) {
    agendas_[process].blocks = true;
    cluster_[process].while_waiting = [this] { turn(); };
}

bool Schedule::start_next(Agenda& agenda) {
    Queue& queue = std::next(agenda.queues.begin(), dice_.below(agenda.queues.size()))->second;
    if (queue.pending.empty()) return false;
    Part& part = *queue.pending.front().part;
    if (part.is_running() ||
        (queue.form == Form::blocking && queue.latest != nullptr && queue.latest->is_running()))
        return false;
    if (--queue.pending.front().rounds == 0) queue.pending.pop_front();
    --agenda.unstarted;
    queue.latest = &part;
    std::erase(agenda.running, &part);
    agenda.running.push_back(&part);
    idle_turns_ = turns_since_start_ = 0;
    if (agenda.blocks && queue.form == Form::blocking) {
        agenda.paused = true;
        part.run_blocking();
        agenda.paused = false;
    } else {
        part.start();
    }
    return true;
}

void Schedule::turn() {
    if (++idle_turns_ > most_idle_turns * cluster_.size() ||
        ++turns_since_start_ > most_busy_turns * cluster_.size())
        report_hang();
    cluster_.move_media();
    const PeerId process = dice_.below(cluster_.size());
    Agenda& agenda = agendas_[process];
    if (agenda.paused || !dice_.one_in(agenda.slowness)) return;
    if (!keeps_polling_ && is_finished(process)) return;
    if (agenda.unstarted > 0 && dice_.one_in(agenda.start_odds) && start_next(agenda)) return;
    if (cluster_[process].take_turn()) idle_turns_ = 0;
}

void Schedule::turns(std::uint32_t count) {
    for (; count > 0; --count) {
        idle_turns_ = 0;
        turn();
    }
}

bool Schedule::is_finished(PeerId process) {
    std::vector<Part*>& running = agendas_[process].running;
    while (!running.empty() && !running.back()->is_running()) running.pop_back();
    return running.empty() && agendas_[process].unstarted == 0;
}

bool Schedule::is_finished() {
    for (PeerId process = 0; process < cluster_.size(); ++process) {
        if (!is_finished(process)) return false;
    }
    return true;
}

void Schedule::run_until(const std::function<bool()>& done) {
    idle_turns_ = 0;
    while (!done()) turn();
}

void Schedule::report_hang() {
    verify();
    std::string text = idle_turns_ > most_idle_turns ? "a hang" : "endless work";
    for (Exercise* exercise : exercises_) {
        std::vector<std::string> waiting;
        for (Rank rank = 0; rank < exercise->series().size(); ++rank) {
            if ((*exercise)[rank].is_running()) waiting.push_back(cat(rank));
        }
        if (!waiting.empty() && text.size() < 600)
            text += cat("\n  ", exercise->describe(), " runs at ", join(waiting));
    }
    throw Error(cat(text, '\n', cluster_.printed()));
}

void Schedule::verify() const {
    if (!cluster_.wires().violations().empty()) throw Error(cluster_.wires().violations().front());
    for (const Exercise* exercise : exercises_) exercise->verify();
}

std::size_t Schedule::count(Outcome outcome) const {
    std::size_t found = 0;
    for (Exercise* exercise : exercises_) {
        for (Rank rank = 0; rank < exercise->series().size(); ++rank)
            found += (*exercise)[rank].outcome() == outcome ? 1U : 0U;
    }
    return found;
}

void Schedule::run() {
    run_until([this] { return is_finished(); });
    verify();
    if (const std::string printed = cluster_.printed(); !printed.empty()) throw Error(printed);
    for (Exercise* exercise : exercises_) {
        for (Rank rank = 0; rank < exercise->series().size(); ++rank) {
            if ((*exercise)[rank].outcome() != Outcome::success)
                throw Error(cat(exercise->describe(), " has failed at rank ", rank));
        }
    }
}

}  // namespace qpchain::unit
