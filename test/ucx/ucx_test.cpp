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
#include "transport/contract/contract.hpp"
#include "transport/ucx/budget.hpp"
#include "transport/ucx/connection.hpp"
#include "transport/ucx/ucx_transport.hpp"

#include "test/cmocka.hpp"

namespace qpchain {
namespace {

constexpr std::array both_ways{UcxWrites::message, UcxWrites::put};
constexpr QpAttributes regular{
    .label = "regular", .send_depth = 8, .receive_depth = 1 << 16, .buffer_bytes = 4000};
constexpr QpAttributes bulk{.label = "bulk", .send_depth = 8, .receive_depth = 8, .bulk = true};

unsigned ucx_complaints = 0;

UcxOptions on_loopback(UcxWrites writes = UcxWrites::automatic, unsigned linger_ms = 10) {
    return {.devices = "lo", .writes = writes, .linger_ms = linger_ms};
}

template <class Condition>
void wait_until(Condition condition) {
    const std::time_t deadline = std::time(nullptr) + 20;
    while (!condition()) assert_true(std::time(nullptr) < deadline);
}

template <class Action>
std::string error_of(Action action) {
    try {
        action();
    } catch (const Error& error) {
        return error.what();
    }
    return "no error";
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
        assert_false(ready_peers.empty());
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
        assert_true(a.queue_pair->post_write({a.memory, a.region.get(),
                                              reinterpret_cast<std::uintptr_t>(b.memory.data()),
                                              b.region->remote_key()}));
    }

    Process a;
    Process b;
};

// A peer that sends whatever frames a test gives it.
struct HandDriven {
    HandDriven() : link(worker, *ucx::unseal(target.transport->identity()), counters) {
        target.meet(ucx::seal(worker.address()),
                    {.label = "small", .receive_depth = 4, .buffer_bytes = 8});
        const Blob address = target.queue_pair->address();
        Bytes contents = *ucx::unseal(address);
        id = take<ucx::QueuePairAddress>(contents)->id;
    }

    void send(ucx::FrameKind kind, std::uint32_t position, Bytes body) {
        link.hold({id, kind, ucx::first_sequence + position, position}, body, {}, {});
        link.flush();
        wait_until([&] { return worker.progress(), target.poll(), link.is_idle(); });
    }

    Process target{on_loopback(UcxWrites::message)};
    ucx::Worker worker{on_loopback(), nullptr};
    TransportCounters counters;
    ucx::Link link;
    std::uint64_t id = 0;
};

void it_keeps_the_transport_contract(void**) {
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
            FAIL_TEST(cat(result.name, ": ", result.detail));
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
void what_has_retired_needs_no_more_from_the_sender(void**) {
    Connected pair(regular);
    QueuePair& sender = *pair.a.queue_pair;
    const Blob payload(regular.buffer_bytes);
    while (sender.post_send({.payload = payload})) sender.ring_doorbell();
    assert_int_equal(sender.posted() - sender.retired(), regular.send_depth);
    for (Ticket ticket = 2; ticket <= sender.retired(); ++ticket) {
        wait_until([&] { return pair.b.has_arrival(); });
        pair.b.queue_pair->pop();
    }
}

void held_sends_leave_as_one_message(void**) {
    Connected pair(regular);
    const std::uint64_t before = pair.a.transport->counters().doorbells;
    const Blob payload(regular.buffer_bytes);
    for (int i = 0; i < 8; ++i) assert_true(pair.a.queue_pair->post_send({.payload = payload}));
    pair.a.queue_pair->ring_doorbell();
    assert_int_equal(pair.a.transport->counters().doorbells, before + 1);
}

void frames_are_put_back_in_order(void**) {
    HandDriven peer;
    for (const std::uint32_t position : {2, 1, 0}) {
        assert_false(peer.target.has_arrival());
        peer.send(ucx::FrameKind::send, position, {});
    }
    for (std::uint32_t position = 0; position < 3; ++position) {
        wait_until([&] { return peer.target.has_arrival(); });
        assert_int_equal(peer.target.arrival.immediate, position);
        peer.target.queue_pair->pop();
    }
}

void bad_frames_fail_the_queue_pair(void**) {
    const auto check = [](ucx::FrameKind kind, std::uint32_t position, Bytes body,
                          const char* cause) {
        HandDriven peer;
        peer.send(kind, position, body);
        ASSERT_CONTAINS(peer.target.await_failure(), cause);
        assert_false(peer.target.has_arrival());
    };
    check(ucx::FrameKind::send, 0, Blob(9), "longer than a receive");
    check(ucx::FrameKind::send, 4, {}, "no receive was posted");
    check(ucx::FrameKind::piece, 0, Blob(3), "outside registered memory");
    check(ucx::FrameKind{99}, 0, {}, "unknown kind");
}

void a_released_region_is_not_written(void**) {
    Connected pair(bulk, UcxWrites::message);
    pair.start_write(100);
    pair.b.region.reset();
    ASSERT_CONTAINS(pair.b.await_failure(), "outside registered memory");
    assert_true(pair.b.memory == Blob(100));
}

void a_sleeping_sender_wakes_to_finish_a_write(void**) {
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
        assert_true(wakes > 0);
        assert_true(pair.a.memory == pair.b.memory);
    }
}

void a_closed_queue_pair_and_a_lost_peer_are_reported(void**) {
    Connected pair(regular);
    pair.b.queue_pair.reset();
    ASSERT_CONTAINS(pair.a.await_failure(), "closed its end");

    // The put is never acknowledged. It is short because UCX 1.13 fails an assertion of its own if
    // a TCP connection is reset while the socket is full.
    Connected writing(bulk, UcxWrites::put);
    writing.start_write(100);
    writing.b.exit();
    assert_false(writing.a.await_failure().empty());
    assert_true(writing.a.queue_pair->retired() < writing.a.queue_pair->posted());
}

void a_peer_that_quiesced_may_go(void**) {
    Connected pair(regular);
    pair.b.transport->quiesce();
    pair.b.exit();
    for (int i = 0; i < 20; ++i) {
        usleep(1000);
        pair.a.poll();
        assert_true(pair.a.queue_pair->post_send({}));
        pair.a.queue_pair->ring_doorbell();
    }
    assert_string_equal(pair.a.queue_pair->failure().c_str(), "");
}

void closing_waits_for_no_peer(void**) {
    for (const UcxWrites writes : both_ways) {
        Connected pair(bulk, writes);
        pair.start_write(32 * MiB);
        pair.a.transport->quiesce();
        pair.a.exit();
        // UCP 1.13 aborts if it cannot acknowledge a put that it imitates.
        if (writes == UcxWrites::put) continue;
        assert_false(pair.b.await_failure().empty());
        assert_false(pair.b.has_arrival());
    }
}

// The sender's socket is full when the receiver begins to leave.
void quiesce_reads_until_the_peer_has_quiesced(void**) {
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
    assert_false(left_early);
    assert_true(pair.a.memory == pair.b.memory);
}

void a_local_peer_is_left_to_the_next_transport(void**) {
    UcxOptions options = on_loopback();
    options.local_peers = {0, 2};
    options.job_size = 3;
    const auto transport = open_ucx_transport(options);
    ASSERT_CONTAINS(error_of([&] { transport->add_peer(2, transport->identity()); }),
                    "within a node");
    options.job_size = 2;
    ASSERT_CONTAINS(error_of([&] { open_ucx_transport(options); }), "within a node");
}

void peers_leave_the_mpi_library_a_socket_each(void**) {
    rlimit before{};
    getrlimit(RLIMIT_NOFILE, &before);
    // Room to open, for the MPI library's 100 sockets, and for two peers on one device.
    const rlimit tight{before.rlim_cur - spare_descriptors() + 64 + 100 + 4, before.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &tight), 0);
    ucx::Budget budget(100);
    const std::string too_many = error_of([] { ucx::Budget(105); });
    setrlimit(RLIMIT_NOFILE, &before);
    ASSERT_CONTAINS(too_many, "ulimit -n");
    budget.admit_peer(1);
    budget.admit_peer(1);
    ASSERT_CONTAINS(error_of([&] { budget.admit_peer(1); }), "ulimit -n");
    budget.admit_peer(0);
}

void bad_settings_and_handshakes_are_refused(void**) {
    Connected pair(regular);
    ASSERT_CONTAINS(pair.a.transport->describe(), "on tcp/lo; writes by message");
    Blob identity = pair.b.transport->identity();
    identity.pop_back();
    ASSERT_CONTAINS(error_of([&] { pair.a.transport->add_peer(1, identity); }), "malformed");
    ASSERT_CONTAINS(error_of([&] { pair.a.queue_pair->connect(identity); }), "malformed");
    assert_int_equal(ucx_complaints, 0);
    ASSERT_CONTAINS(error_of([] { open_ucx_transport({.devices = "absent0"}); }),
                    "coll_qpchain_ucx_devices=absent0");
    ucx_complaints = 0;
}

void released_pages_reach_ucx_through_the_watcher(void**) {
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
    assert_int_equal(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, note, &seen), UCS_OK);
    watcher.callback(nullptr, &seen, 12345);
    ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, note, &seen);
    assert_int_equal(seen, 12345);
    transport.reset();
    assert_null(watcher.callback);
}

}  // namespace
}  // namespace qpchain

int main() {
    using namespace qpchain;
    ucs_log_push_handler([](const char*, unsigned, const char*, ucs_log_level_t level,
                            const ucs_log_component_config_t*, const char*, va_list) {
        if (level <= UCS_LOG_LEVEL_WARN) ++ucx_complaints;
        return UCS_LOG_FUNC_RC_CONTINUE;
    });
    CMUnitTest tests[] = {
        cmocka_unit_test(it_keeps_the_transport_contract),
        cmocka_unit_test(what_has_retired_needs_no_more_from_the_sender),
        cmocka_unit_test(held_sends_leave_as_one_message),
        cmocka_unit_test(frames_are_put_back_in_order),
        cmocka_unit_test(bad_frames_fail_the_queue_pair),
        cmocka_unit_test(a_released_region_is_not_written),
        cmocka_unit_test(a_sleeping_sender_wakes_to_finish_a_write),
        cmocka_unit_test(a_closed_queue_pair_and_a_lost_peer_are_reported),
        cmocka_unit_test(a_peer_that_quiesced_may_go),
        cmocka_unit_test(closing_waits_for_no_peer),
        cmocka_unit_test(quiesce_reads_until_the_peer_has_quiesced),
        cmocka_unit_test(a_local_peer_is_left_to_the_next_transport),
        cmocka_unit_test(peers_leave_the_mpi_library_a_socket_each),
        cmocka_unit_test(bad_settings_and_handshakes_are_refused),
        cmocka_unit_test(released_pages_reach_ucx_through_the_watcher),
    };
    // Whatever UCX prints would reach a user's terminal, so it fails the test.
    for (CMUnitTest& test : tests) {
        test.teardown_func = [](void**) { return std::exchange(ucx_complaints, 0) == 0 ? 0 : -1; };
    }
    return cmocka_run_group_tests_name("ucx transport", tests, nullptr, nullptr);
}
