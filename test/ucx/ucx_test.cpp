// The ucx transport over TCP on the loopback device, with both processes in this one.
#include <poll.h>
#include <sys/resource.h>
#include <ucm/api/ucm.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <thread>
#include <utility>

#include "support/limits.hpp"
#include "test/unit/harness/cases.hpp"
#include "transport/contract/contract.hpp"
#include "transport/ucx/budget.hpp"
#include "transport/ucx/connection.hpp"
#include "transport/ucx/ucx_transport.hpp"

namespace qpchain {
namespace {

using unit::expect_text;
using unit::refusal_of;

constexpr std::array both_ways{UcxWrites::message, UcxWrites::put};
constexpr QpAttributes regular{
    .label = "regular", .send_depth = 8, .receive_depth = 1 << 16, .buffer_bytes = 4000};
constexpr QpAttributes bulk{.label = "bulk", .send_depth = 8, .receive_depth = 8, .bulk = true};

unsigned ucx_complaints = 0;

// Whatever UCX prints would reach a user's terminal, so it fails the test.
const unit::Fixture without_complaints([](void (*run)()) {
    [[maybe_unused]] static const bool is_counting = [] {
        ucs_log_push_handler([](const char*, unsigned, const char*, ucs_log_level_t level,
                                const ucs_log_component_config_t*, const char*, va_list) {
            if (level <= UCS_LOG_LEVEL_WARN) ++ucx_complaints;
            return UCS_LOG_FUNC_RC_CONTINUE;
        });
        return true;
    }();
    ucx_complaints = 0;
    run();
    EXPECT_EQUAL(ucx_complaints, 0);
});

UcxOptions on_loopback(UcxWrites writes = UcxWrites::automatic, unsigned linger_ms = 10) {
    return {.devices = "lo", .writes = writes, .linger_ms = linger_ms};
}

template <class Condition>
void wait_until(Condition condition) {
    const std::time_t deadline = std::time(nullptr) + 20;
    while (!condition()) EXPECT(std::time(nullptr) < deadline);
}

struct Process {
    explicit Process(const UcxOptions& options) : transport(open_ucx_transport(options)) {}

    void meet(Bytes identity, const QpAttributes& attributes) {
        transport->add_peer(0, identity);
        receives = transport->create_receive_queue(attributes);
        queue_pair = transport->create_queue_pair(0, attributes, *receives);
        receives->post(attributes.receive_depth);
    }
    bool poll() { return transport && transport->poll(ready_peers); }
    bool has_arrival() {
        poll();
        return queue_pair->peek(arrival, 0);
    }
    std::string await_failure() {
        wait_until([&] { return poll(), !queue_pair->failure().empty(); });
        EXPECT(!ready_peers.empty());
        return queue_pair->failure();
    }
    void exit() {
        region.reset();
        queue_pair.reset();
        receives.reset();
        transport.reset();
    }

    std::unique_ptr<Transport> transport;
    Blob memory;
    MemoryHandle region;
    std::unique_ptr<ReceiveQueue> receives;
    std::unique_ptr<QueuePair> queue_pair;
    std::vector<PeerId> ready_peers;
    Arrival arrival;
};

// Two processes, and one message exchanged so that UCX has finished connecting them.
struct Connected {
    explicit Connected(const QpAttributes& attributes, UcxWrites writes = UcxWrites::automatic,
                       unsigned linger_ms = 100)
        : a(on_loopback(writes, linger_ms)), b(on_loopback(writes, linger_ms)) {
        a.meet(b.transport->identity(), attributes);
        b.meet(a.transport->identity(), attributes);
        a.queue_pair->connect(b.queue_pair->address());
        b.queue_pair->connect(a.queue_pair->address());
        a.queue_pair->post_send({});
        a.queue_pair->ring_doorbell();
        wait_until([&] { return a.poll(), b.has_arrival(); });
        b.queue_pair->pop();
        wait_until([&] { return !(int{a.poll()} + int{b.poll()}); });
    }

    void start_write(std::size_t bytes) {
        a.memory.assign(bytes, std::byte{1});
        b.memory.assign(bytes, std::byte{0});
        a.region = a.transport->register_memory(a.memory, Access::local_read);
        b.region = b.transport->register_memory(b.memory, Access::remote_write);
        EXPECT(a.queue_pair->post_write({a.memory, a.region.get(),
                                         reinterpret_cast<std::uintptr_t>(b.memory.data()),
                                         b.region->remote_key()}));
    }

    Process a;
    Process b;
};

// A peer that sends whatever frames a test gives it.
struct HandDriven {
    HandDriven() : connection(worker, *ucx::unseal(target.transport->identity()), counters) {
        target.meet(ucx::seal(worker.address()),
                    {.label = "small", .receive_depth = 4, .buffer_bytes = 8});
        const Blob address = target.queue_pair->address();
        Bytes contents = *ucx::unseal(address);
        id = take<ucx::QueuePairAddress>(contents)->id;
    }

    void send(ucx::FrameKind kind, std::uint32_t position, Bytes body) {
        connection.hold({id, kind, ucx::first_sequence + position, position}, body, {}, {});
        connection.flush();
        wait_until([&] { return worker.progress(), target.poll(), connection.is_idle(); });
    }

    Process target{on_loopback(UcxWrites::message)};
    ucx::Worker worker{on_loopback(), nullptr};
    TransportCounters counters;
    ucx::Connection connection;
    std::uint32_t id = 0;
};

TEST_CASE(it_keeps_the_transport_contract) {
    using Outcome = ContractResult::Outcome;
    constexpr std::array unclaimed{"limit_event", "shared_queue_runs_dry", "long_messages",
                                   "attached_copies", "probe_is_answered"};
    const auto subject = [](UcxWrites writes) {
        return ContractSubject{
            [writes](PeerId) { return open_ucx_transport(on_loopback(writes)); }};
    };
    const auto judge = [&](const ContractResult& result) {
        const bool claimed =
            std::find(unclaimed.begin(), unclaimed.end(), result.name) == unclaimed.end();
        if (result.outcome != (claimed ? Outcome::passed : Outcome::not_applicable)) {
            throw Error(cat(result.name, ": ", result.detail));
        }
    };
    for (const ContractResult& result : run_contract(subject(UcxWrites::message))) {
        judge(result);
        // UCP's imitation of a put lands even after the endpoint is closed, which is why no
        // parameter selects it.
        if (result.name == "no_write_after_destruction") continue;
        judge(run_contract(subject(UcxWrites::put), result.name).at(0));
    }
}

// The socket fills in the middle of a message, and the sender never polls again.
TEST_CASE(what_has_retired_needs_no_more_from_the_sender) {
    for (const std::size_t bytes : {700, 4000}) {
        Connected pair(regular);
        QueuePair& sender = *pair.a.queue_pair;
        const Blob payload(bytes);
        while (sender.post_send({.payload = payload})) sender.ring_doorbell();
        EXPECT_EQUAL(sender.posted() - sender.retired(), regular.send_depth);
        for (Ticket ticket = 2; ticket <= sender.retired(); ++ticket) {
            wait_until([&] { return pair.b.has_arrival(); });
            pair.b.queue_pair->pop();
        }
    }
}

// While it lives, counts the active messages that are not vectors.
class ContiguousSends {
public:
    ContiguousSends() {
        count = 0;
        real = ucx::library.ucp_am_send_nbx;
        ucx::library.ucp_am_send_nbx = [](ucp_ep_h endpoint, unsigned id, const void* header,
                                          std::size_t header_bytes, const void* data,
                                          std::size_t items, const ucp_request_param_t* params) {
            if ((params->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE) == 0) ++count;
            return real(endpoint, id, header, header_bytes, data, items, params);
        };
    }
    ContiguousSends(const ContiguousSends&) = delete;
    ContiguousSends& operator=(const ContiguousSends&) = delete;
    ~ContiguousSends() { ucx::library.ucp_am_send_nbx = real; }

    static inline unsigned count = 0;

private:
    static inline decltype(ucx::Library::ucp_am_send_nbx) real = nullptr;
};

TEST_CASE(short_sends_are_contiguous_while_the_peer_keeps_up) {
    Connected pair(regular);
    const ContiguousSends counting;
    const auto send = [](Process& from, Process& to, std::size_t bytes) {
        EXPECT(from.queue_pair->post_send({.payload = Blob(bytes)}));
        from.queue_pair->ring_doorbell();
        wait_until([&] { return from.poll(), to.has_arrival(); });
        EXPECT_EQUAL(to.arrival.payload.size(), bytes);
        to.queue_pair->pop();
    };
    for (int round = 0; round < 50; ++round) {
        send(pair.a, pair.b, 40);
        send(pair.b, pair.a, 40);
    }
    EXPECT_EQUAL(ContiguousSends::count, 100);
    // With no word from the peer, three are known to fit.
    for (int round = 0; round < 50; ++round) send(pair.a, pair.b, 40);
    EXPECT_EQUAL(ContiguousSends::count, 103);
    send(pair.b, pair.a, 4000);
    EXPECT_EQUAL(ContiguousSends::count, 103);
    send(pair.a, pair.b, 40);
    EXPECT_EQUAL(ContiguousSends::count, 104);
}

TEST_CASE(held_sends_leave_as_one_message) {
    Connected pair(regular);
    const std::uint64_t before = pair.a.transport->counters().doorbells;
    const Blob payload(regular.buffer_bytes);
    for (int i = 0; i < 8; ++i) EXPECT(pair.a.queue_pair->post_send({.payload = payload}));
    pair.a.queue_pair->ring_doorbell();
    EXPECT_EQUAL(pair.a.transport->counters().doorbells, before + 1);
}

TEST_CASE(frames_are_put_back_in_order) {
    HandDriven peer;
    for (const std::uint32_t position : {2, 1, 0}) {
        EXPECT(!peer.target.has_arrival());
        peer.send(ucx::FrameKind::send, position, {});
    }
    for (std::uint32_t position = 0; position < 3; ++position) {
        wait_until([&] { return peer.target.has_arrival(); });
        EXPECT_EQUAL(peer.target.arrival.immediate, position);
        peer.target.queue_pair->pop();
    }
}

TEST_CASE(bad_frames_fail_the_queue_pair) {
    const auto check = [](ucx::FrameKind kind, std::uint32_t position, Bytes body,
                          const char* cause) {
        HandDriven peer;
        peer.send(kind, position, body);
        expect_text(peer.target.await_failure(), cause);
        EXPECT(!peer.target.has_arrival());
    };
    check(ucx::FrameKind::send, 0, Blob(9), "longer than a receive");
    check(ucx::FrameKind::send, 4, {}, "no receive was posted");
    check(ucx::FrameKind::piece, 0, Blob(3), "outside registered memory");
    check(ucx::FrameKind{99}, 0, {}, "unknown kind");
}

TEST_CASE(a_released_region_is_not_written) {
    Connected pair(bulk, UcxWrites::message);
    pair.start_write(100);
    pair.b.region.reset();
    expect_text(pair.b.await_failure(), "outside registered memory");
    EXPECT(pair.b.memory == Blob(100));
}

TEST_CASE(a_sleeping_sender_wakes_to_finish_a_write) {
    for (const UcxWrites writes : both_ways) {
        Connected pair(bulk, writes);
        pair.start_write(32 * MiB);
        unsigned wakes = 0;
        wait_until([&] {
            if (!pair.a.transport->arm() || pair.a.poll()) return false;
            if (pair.a.queue_pair->retired() == pair.a.queue_pair->posted()) return true;
            pollfd wait{pair.a.transport->wake_descriptor(), POLLIN, 0};
            wait_until([&] { return pair.b.poll(), poll(&wait, 1, 0) == 1; });
            ++wakes;
            return false;
        });
        wait_until([&] { return pair.b.has_arrival(); });
        EXPECT(wakes > 0);
        EXPECT(pair.a.memory == pair.b.memory);
    }
}

TEST_CASE(a_closed_queue_pair_and_a_lost_peer_are_reported) {
    Connected pair(regular);
    pair.b.queue_pair.reset();
    expect_text(pair.a.await_failure(), "closed its end");

    // The put is never acknowledged. It is short because UCX 1.13 fails an assertion of its own if
    // a TCP connection is reset while the socket is full.
    Connected writing(bulk, UcxWrites::put);
    writing.start_write(100);
    writing.b.exit();
    EXPECT(!writing.a.await_failure().empty());
    EXPECT(writing.a.queue_pair->retired() < writing.a.queue_pair->posted());
}

TEST_CASE(a_peer_that_quiesced_may_go) {
    Connected pair(regular);
    pair.b.transport->quiesce();
    pair.b.exit();
    for (int i = 0; i < 20; ++i) {
        usleep(1000);
        pair.a.poll();
        EXPECT(pair.a.queue_pair->post_send({}));
        pair.a.queue_pair->ring_doorbell();
    }
    EXPECT_EQUAL(pair.a.queue_pair->failure(), "");
}

TEST_CASE(closing_waits_for_no_peer) {
    for (const UcxWrites writes : both_ways) {
        Connected pair(bulk, writes);
        pair.start_write(32 * MiB);
        pair.a.transport->quiesce();
        pair.a.exit();
        // UCP 1.13 aborts if it cannot acknowledge a put that it imitates.
        if (writes == UcxWrites::put) continue;
        EXPECT(!pair.b.await_failure().empty());
        EXPECT(!pair.b.has_arrival());
    }
}

// The sender's socket is full when the receiver begins to leave.
TEST_CASE(quiesce_reads_until_the_peer_has_quiesced) {
    Connected pair(bulk, UcxWrites::message, 20'000);
    pair.start_write(32 * MiB);
    std::atomic<bool> has_left = false;
    std::thread leaving([&] {
        pair.b.transport->quiesce();
        has_left = true;
    });
    usleep(300'000);
    const bool left_early = has_left;
    pair.a.transport->quiesce();
    leaving.join();
    EXPECT(!left_early);
    EXPECT(pair.a.memory == pair.b.memory);
}

TEST_CASE(a_local_peer_is_left_to_the_next_transport) {
    UcxOptions options = on_loopback();
    options.local_peers = {0, 2};
    options.job_size = 3;
    const auto transport = open_ucx_transport(options);
    expect_text(refusal_of([&] { transport->add_peer(2, transport->identity()); }),
                "within a node");
    options.job_size = 2;
    expect_text(refusal_of([&] { open_ucx_transport(options); }), "within a node");
}

TEST_CASE(peers_leave_the_mpi_library_a_socket_each) {
    rlimit before{};
    getrlimit(RLIMIT_NOFILE, &before);
    // Room to open, for the MPI library's 100 sockets, and for two peers on one device.
    const rlimit tight{before.rlim_cur - spare_descriptors() + 64 + 100 + 4, before.rlim_max};
    EXPECT_EQUAL(setrlimit(RLIMIT_NOFILE, &tight), 0);
    ucx::Budget budget(100);
    const std::string too_many = refusal_of([] { ucx::Budget(105); });
    setrlimit(RLIMIT_NOFILE, &before);
    expect_text(too_many, "ulimit -n");
    budget.admit_peer(1);
    budget.admit_peer(1);
    expect_text(refusal_of([&] { budget.admit_peer(1); }), "ulimit -n");
    budget.admit_peer(0);
}

TEST_CASE(bad_settings_and_handshakes_are_refused) {
    Connected pair(regular);
    expect_text(pair.a.transport->describe(), "on tcp/lo; writes by message");
    Blob identity = pair.b.transport->identity();
    identity.pop_back();
    expect_text(refusal_of([&] { pair.a.transport->add_peer(1, identity); }), "malformed");
    expect_text(refusal_of([&] { pair.a.queue_pair->connect(identity); }), "malformed");
    EXPECT_EQUAL(ucx_complaints, 0);
    expect_text(refusal_of([] { open_ucx_transport({.devices = "absent0"}); }),
                "coll_qpchain_ucx_devices=absent0");
    ucx_complaints = 0;
}

TEST_CASE(released_pages_reach_ucx_through_the_watcher) {
    struct Watcher : MemoryWatcher {
        bool watch(Callback wanted, void*) override { return (callback = wanted) != nullptr; }
        void unwatch(void*) override { callback = nullptr; }
        Callback callback = nullptr;
    } watcher;
    auto transport = open_ucx_transport(on_loopback(), &watcher);
    std::size_t seen = 0;
    const auto note = [](ucm_event_type_t, ucm_event_t* event, void* bytes) {
        *static_cast<std::size_t*>(bytes) = event->vm_unmapped.size;
    };
    EXPECT_EQUAL(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, note, &seen), UCS_OK);
    watcher.callback(nullptr, &seen, 12345);
    ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, note, &seen);
    EXPECT_EQUAL(seen, 12345);
    transport.reset();
    EXPECT(watcher.callback == nullptr);
}

}  // namespace
}  // namespace qpchain
