// A front end for tests: an MPI library with two datatypes and two operations, whose ranks are
// threads of one process.
#pragma once

#include <deque>
#include <future>
#include <thread>

#include "core/request.hpp"
#include "test/unit/harness/oob_network.hpp"

namespace qpchain::unit::toy {

// A datatype is one 32-bit word, and its handle is its extent in words.
inline constexpr qpchain_handle word = 1;
inline constexpr qpchain_handle every_third_word = 3;
// Both add. Only the first has a kernel.
inline constexpr qpchain_handle sum = 10;
inline constexpr qpchain_handle user_sum = 11;

struct WorldOptions {
    PeerId size = 2;
    PeerId ranks_per_node = 1U << 30;
    ProgressMode progress = ProgressMode::in_calls;
    // Every buffer is on a device, then.
    bool has_devices = false;
    // Set by run_world: the board of each node.
    std::vector<shm::BoardAddress> boards{};
};

class Library final : public MpiLibrary {
public:
    // What the core has asked of it.
    struct Usage {
        std::size_t conversions = 0;
        std::size_t longest_conversion = 0;
        bool was_called_by_another_thread = false;
        int retained = 0;
        std::string printed;
    };

    Library(OobNetwork& network, const WorldOptions& options, PeerId self)
        : options_(options), self_(self), port_(network, self) {}

    Usage usage;
    Engine* engine = nullptr;

private:
    class WordConvertor final : public Convertor {
    public:
        WordConvertor(Library& library, Direction direction, const void* address,
                      std::size_t stride)
            : library_(library),
              direction_(direction),
              words_(displaced(address, 0)),
              stride_(stride) {}

        bool convert(std::uint64_t offset, std::byte* packed, std::size_t bytes) override {
            Usage& usage = library_.usage;
            ++usage.conversions;
            usage.longest_conversion = std::max(usage.longest_conversion, bytes);
            if (std::this_thread::get_id() != library_.thread_)
                usage.was_called_by_another_thread = true;
            for (std::uint64_t at = offset; at < offset + bytes; ++at, ++packed) {
                std::byte& laid_out = words_[at / 4 * 4 * stride_ + at % 4];
                direction_ == Direction::pack ? * packed = laid_out : laid_out = *packed;
            }
            return true;
        }

    private:
        Library& library_;
        Direction direction_;
        std::byte* words_;
        std::size_t stride_;
    };

    OobChannel& oob_channel() override { return port_; }
    void progress() override {
        engine->on_runtime_progress();
        std::this_thread::yield();
    }
    void print(std::string_view line) override { usage.printed += cat(line, '\n'); }
    void stop_job(const std::string& cause) override { throw Error(cause); }
    PeerLocation locate(PeerId peer) override {
        return {cat("node", node_of(peer)), node_of(peer) == node_of(self_), 100 + peer};
    }
    TopologyDigest digest_topology() override { return {}; }
    std::uint32_t node_of(PeerId peer) override { return peer / options_.ranks_per_node; }
    Locality locality_of(PeerId /*peer*/) override { return {}; }
    std::string binding_of(PeerId /*peer*/) override { return {}; }
    std::optional<shm::BoardAddress> board_of(PeerId peer) override {
        return options_.boards[node_of(peer)];
    }

    qpchain_type_layout layout_of(qpchain_handle type) const override {
        return {4, static_cast<std::ptrdiff_t>(4 * type), 0, 4, true, type == word, false};
    }
    std::optional<Element> element_of(qpchain_handle /*type*/) const override {
        return Element::uint32;
    }
    std::unique_ptr<Convertor> open_convertor(Direction direction, const void* address,
                                              std::size_t /*count*/, qpchain_handle type) override {
        return std::make_unique<WordConvertor>(*this, direction, address, type);
    }
    Operation operation_of(qpchain_handle op) const override {
        return op == sum ? Operation::sum : Operation::user;
    }
    bool commutes(qpchain_handle /*op*/) const override { return true; }
    void reduce(qpchain_handle /*op*/, const void* in, void* inout, std::size_t count,
                qpchain_handle type) override {
        for (std::size_t at = 0; at < count * type; at += type)
            static_cast<std::uint32_t*>(inout)[at] += static_cast<const std::uint32_t*>(in)[at];
    }
    void retain(qpchain_handle /*object*/) override { ++usage.retained; }
    void release(qpchain_handle /*object*/) override { --usage.retained; }
    bool has_devices() const override { return options_.has_devices; }
    bool is_on_device(const void* /*address*/) const override { return options_.has_devices; }
    MemoryWatcher* memory_watcher(TransportKind /*kind*/) override { return nullptr; }

    const WorldOptions& options_;
    PeerId self_;
    OobNetwork::Port port_;
    std::thread::id thread_ = std::this_thread::get_id();
};

// All the processes, in order.
struct WholeJob final : Communicator {
    std::string name() const override { return "world"; }
    bool errors_are_fatal() const override { return false; }
    PeerId process_of(Rank rank) const override {
        ++lookups;
        return static_cast<PeerId>(rank);
    }
    void list_neighbours(Call& /*call*/) const override {}

    mutable std::size_t lookups = 0;
};

class WaitableRequest final : public Request {
public:
    using Request::Request;

    Outcome wait(Engine& engine) {
        while (!outcome_) {
            if (!engine.progress()) std::this_thread::yield();
        }
        return *std::exchange(outcome_, std::nullopt);
    }

private:
    void on_complete(Outcome outcome) noexcept override { outcome_ = outcome; }

    std::optional<Outcome> outcome_;
};

struct ToyRank {
    ToyRank(OobNetwork& network, const WorldOptions& options, PeerId self)
        : rank(static_cast<Rank>(self)),
          size(static_cast<Rank>(options.size)),
          library(network, options, self),
          context(library, {self, options.size, options.size, self, false, true, nullptr},
                  settings_for(options), ""),
          team(context, world, {0, &world, rank, size}) {
        library.engine = &context.engine();
    }

    static Settings settings_for(const WorldOptions& options) {
        Settings settings;
        settings.transports = {TransportKind::shm, TransportKind::pml};
        settings.progress = options.progress;
        settings.report = true;
        return settings;
    }

    // A call in any form, to its end.
    Outcome call(Form form, const qpchain_arguments& arguments) {
        if (form == Form::blocking) return team.run(arguments);
        WaitableRequest request(library);
        Outcome outcome = form == Form::nonblocking
                              ? request.start(team, arguments, 0)
                              : request.prepare_persistent(team, arguments, false);
        if (outcome == Outcome::success && form == Form::persistent)
            outcome = request.start_persistent();
        if (outcome == Outcome::success) outcome = request.wait(context.engine());
        request.release();
        return outcome;
    }

    Rank rank;
    Rank size;
    Library library;
    Context context;
    WholeJob world;
    Team team;
};

// Runs `body` on every rank, and rethrows the first failure.
inline void run_world(WorldOptions options, const std::function<void(ToyRank&)>& body) {
    std::deque<shm::BoardFile> boards;
    for (PeerId first = 0; first < options.size; first += options.ranks_per_node)
        options.boards.push_back(boards.emplace_back(ShmOptions{}.directory).address());
    OobNetwork network(options.size, 1);
    // Relaxed: the ranks' memory is not shared through it.
    std::atomic<PeerId> running = options.size;
    const auto run_rank = [&](PeerId self) {
        ToyRank rank(network, options, self);
        std::exception_ptr failure;
        try {
            body(rank);
        } catch (...) {
            failure = std::current_exception();
        }
        // As MPI_Finalize does, since the others may still need this rank.
        for (running.fetch_sub(1, std::memory_order_relaxed);
             running.load(std::memory_order_relaxed) > 0;) {
            if (!rank.context.engine().progress()) std::this_thread::yield();
        }
        rank.context.shut_down();
        if (failure) std::rethrow_exception(failure);
    };
    std::vector<std::future<void>> ranks;
    for (PeerId self = 0; self < options.size; ++self)
        ranks.push_back(std::async(std::launch::async, run_rank, self));
    for (std::future<void>& rank : ranks) rank.get();
}

}  // namespace qpchain::unit::toy
