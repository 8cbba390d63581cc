// The calls of one stream that may run on the NIC: a persistent request, or a communicator's
// nonblocking calls of one kind.
//
// Calls wait here, in order, until the ranks have agreed and the queues have room. Each then takes
// the stream's next number, on the NIC or on the host, so the host's probes and aborts find it.
//
// A waiting queue can only be cancelled by destroying it. So after any failure all ranks drop their
// queues, and the calls on them fail. Later nonblocking calls run on the host. Later starts of a
// request fail, since a rank with nothing to send may have finished them already.
#pragma once

#include "engine/nic/agreement.hpp"

namespace qpchain {

class NicStream;

// What the streams share with their executor. There is room in `ended` for every call, and in
// `ready` for every stream.
struct NicState {
    struct EndedCall {
        Completion* completion = nullptr;
        Outcome outcome = Outcome::success;
    };

    HostExecutor& host;
    std::vector<NicStream*> ready{};
    Fifo<EndedCall> ended{};
    std::size_t waiting_calls = 0;
    std::size_t posted_calls = 0;
    std::size_t agreements = 0;
};

class NicStream final : public StreamObserver, private OffloadObserver {
public:
    NicStream(NicState& state, std::shared_ptr<Stream> stream);
    NicStream(const NicStream&) = delete;
    NicStream& operator=(const NicStream&) = delete;
    ~NicStream() override;

    // These three throw std::bad_alloc only before they have changed anything. advance() must
    // follow. A nonblocking stream proposes by itself, at its first call that has a program.
    void propose(Agreement::Proposal proposal);
    void start(NicPlan& plan, const Operands& operands, Completion& completion);
    void refuse(Collective collective, Outcome outcome, std::string cause);

    std::uint64_t key() const { return stream_->key; }
    bool is_agreeing() const { return agreement_ != nullptr; }
    bool has_posted_calls() const { return !posted_.empty(); }
    // For a stream that is in the ready list, and is taken off it. True if anything happened.
    bool advance(Caller caller);
    void check_for_stall(std::int64_t now_ms);
    void abort() noexcept;
    // From another rank. Throws an Error if it is malformed.
    void on_notice(const Endpoint& endpoint, Bytes notice);

    // A peer's last write may have come while its acknowledgement was lost. So the queues stay
    // until the peers have closed theirs, though nobody waits for that.
    void close() noexcept;
    bool is_gone() const;

private:
    struct Call {
        std::shared_ptr<NicPlan> plan{};  // null for a refusal
        Operands operands{};
        FloatModes modes{};
        Completion* completion = nullptr;
        // Once it is posted: in the stream, and among the calls on the queues.
        std::uint32_t sequence = 0;
        std::uint64_t number = 0;
    };

    struct Refusal {
        Collective collective = Collective::barrier;
        Outcome outcome = Outcome::success;
        std::string cause;
    };

    struct Notice {
        enum class Kind : std::uint64_t { closed, dropped };

        std::uint64_t stream = 0;
        Kind kind = Kind::closed;
        // Closed: after so many calls. Dropped: so many have failed with `outcome`, and all ranks
        // are told of each. The cause follows.
        std::uint64_t calls = 0;
        std::array<std::uint32_t, WorkProgram::window> sequences{};
        std::uint64_t outcome = 0;

        bool lists(std::uint32_t sequence) const {
            return std::ranges::count(std::span(sequences).first(calls), sequence) > 0;
        }
    };

    void on_queue_change() noexcept override { make_ready(); }
    bool on_message(const Endpoint& endpoint, const Message& message) override;

    void make_ready() noexcept;
    ExecutorState& host_state() const { return state_.host.state(); }
    const Endpoint& endpoint_of(Rank rank) const;
    const WorkProgram* program_of(const Call& call) const;
    void settle();
    bool is_next_call_doomed() const;
    bool launch_next(Caller caller);
    void refuse_next(const Refusal& refusal);
    void post(Call call);
    void run_on_host(const Call& call);
    void run_tasks(const Call& call, const std::vector<TaskId>& tasks) const;
    bool finish_oldest();
    bool headers_match(const Call& call);
    // Only a check that is given the time can blame a broken queue.
    void check_peers(std::optional<std::int64_t> now_ms = {});
    void tell_peers_of_close();
    void tell_all(const Members& members, const Notice& notice, std::string_view cause) const;
    void end_oldest(Outcome outcome) noexcept;
    void drop_waiting_calls() noexcept;
    // This rank has found the cause, and prints it.
    void fail(Outcome outcome, const std::string& cause);
    void fail_for_mismatch(const Call& call, const Endpoint& endpoint, const Envelope& theirs);
    void fail_for_peer(const Endpoint& endpoint, Outcome theirs, std::string_view cause,
                       const Notice* notice);
    // `heard` is another rank's notice. Without one, this rank tells the others.
    void drop_queues(Outcome outcome, std::string_view cause, const Notice* heard = nullptr);

    NicState& state_;
    std::shared_ptr<Stream> stream_;
    std::unique_ptr<Agreement> agreement_;
    // The plan whose program the queues were made for, if any.
    std::shared_ptr<const NicPlan> agreed_plan_;
    // By link, since only an application thread could look them up later.
    std::vector<const Endpoint*> endpoints_;
    // Processes that have closed, and after how many calls.
    std::map<PeerId, std::uint64_t> closed_peers_;
    Fifo<Call> waiting_;
    Fifo<Refusal> refusals_;
    Fifo<Call> posted_;
    std::uint64_t calls_posted_ = 0;
    bool has_proposed_ = false;
    // Whatever the ranks agree on, this one has already given up the NIC.
    bool must_tell_of_drop_ = false;
    // Why the queues are gone, or will never be used.
    std::optional<Outcome> dropped_for_;
    bool is_ready_ = false;
    bool is_closed_ = false;

    struct Watch {
        bool has_probed = false;
        bool has_reported = false;
        std::optional<std::int64_t> quiet_since_ms;
        // A peer that fails a call destroys its queues, and ours may break before its notice comes.
        // So a broken queue is blamed only after a while.
        std::optional<std::int64_t> broken_since_ms;
    } watch_;

    std::unique_ptr<QueueSet> queues_;
};

}  // namespace qpchain
