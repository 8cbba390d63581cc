// Failing calls, broken queue pairs, dead links and an exhausted heap.
#include <dirent.h>
#include <unistd.h>

#include <utility>

#include "test/unit/harness/cases.hpp"
#include "test/verbs/heap_watch.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

using unit::expect_text;

using namespace contract;

// Touches every kind of resource.
void whole_life(Setup& setup) {
    Rig rig(setup.subject(), setup.mode == ReceiveMode::xrc ? 3 : 2);
    rig.probe(0, 1);
    QpAttributes attributes = rig.data_attributes();
    attributes.receive_depth = attributes.send_depth = 4;
    attributes.receive_low = 2;
    End& data = rig.connect(0, 1, attributes);
    if (setup.mode == ReceiveMode::xrc) rig.connect(0, 2, attributes);
    End& bulk = rig.connect(0, 1, rig.bulk_attributes());
    Registered& source = rig.register_memory(0, 100, Access::local_read);
    const Registered& target = rig.register_memory(1, 100, Access::remote_write);
    fill_pattern(source.bytes, 1);
    rig.stream({&data}, 4, [](std::uint32_t) { return MessageSize{8, 300}; });
    transfer(rig, bulk, write_of(source, target, 0, 0));
    if (!has_pattern(target.bytes, 1)) throw std::logic_error("a write arrived wrong");
}

int open_descriptors() {
    DIR* folder = opendir("/proc/self/fd");
    int count = 0;
    while (folder != nullptr && readdir(folder) != nullptr) ++count;
    if (folder != nullptr) closedir(folder);
    return count;
}

// Queues as small as these make the thousands of runs below quick.
Mode frugal(Mode mode) {
    mode.device.max_work_requests = 16;
    mode.device.max_completions = 127;
    return mode;
}

TEST_CASE(each_device_call_fails_in_turn) {
    in_every_mode([](const Mode& mode, Setup&) {
        const int descriptors = open_descriptors();
        for (const auto call :
             {model::Call::any_setup, model::Call::post_recv, model::Call::post_send}) {
            unsigned errors = 0;
            for (unsigned nth = 1; !model::failure_pending() || nth == 1; ++nth) {
                Setup setup = start_model(frugal(mode));
                model::fail_call(call, nth, ENOMEM);
                try {
                    whole_life(setup);
                } catch (const UnsupportedRequest& error) {
                    // Only a device that cannot be opened may look like one that is not there.
                    expect_text(error.what(), "cannot open it");
                } catch (const Error& error) {
                    ++errors;
                    const std::string_view text = error.what();
                    if (!text.starts_with("cannot register")) {
                        expect_text(text, "Cannot allocate memory");
                    }
                }
                expect_clean_model();
            }
            // Direct posting makes no call that could fail.
            EXPECT(errors > 0 ||
                       (mode.posting == VerbsPosting::mlx5 && call == model::Call::post_send),
                   "no injected failure was reported");
        }
        EXPECT(open_descriptors() == descriptors, "a file descriptor leaked");
    });
}

TEST_CASE(each_allocation_fails_in_turn) {
    in_every_mode([](const Mode& mode, Setup&) {
        const int descriptors = open_descriptors();
        HeapWatch& heap = heap_watch();
        std::uint64_t nth = 1;
        for (bool reached = true; reached; ++nth) {
            Setup setup = start_model(frugal(mode));
            setup.watcher.accepts = nth % 2 == 0;
            const std::int64_t live = heap.live;
            try {
                Setup copy = setup;
                heap.fail_at = heap.allocations + nth;
                whole_life(copy);
            } catch (const std::bad_alloc&) {
                EXPECT(heap.allocations >= heap.fail_at, "really out of memory");
            }
            reached = heap.allocations >= std::exchange(heap.fail_at, 0);
            const bool balanced = heap.live == live;
            EXPECT(balanced, "failing allocation ", nth, " leaks");
            expect_clean_model();
        }
        EXPECT(nth > 50, "too few allocations were seen");
        EXPECT(open_descriptors() == descriptors, "a file descriptor leaked");
    });
}

TEST_CASE(steady_traffic_allocates_nothing) {
    in_every_mode([](const Mode&, Setup& setup) {
        Rig rig(setup.subject());
        End& data = rig.connect(0, 1, rig.data_attributes());
        End& bulk = rig.connect(0, 1, rig.bulk_attributes());
        const Blob source(100 * KiB);
        const Blob target(source.size());
        const auto drain = [&](End& end, int count) {
            for (int turn = 0; count > 0 || end.pair->retired() != end.pair->posted(); ++turn) {
                if (turn == 100000) throw Error("messages did not arrive");
                rig.poll();
                for (Arrival arrival; end.other->pair->peek(arrival, 0); --count) {
                    end.other->pair->pop();
                    end.other->receives->post(1);
                }
            }
        };
        const auto round = [&] {
            const MemoryHandle from = rig.transport(0).register_memory(source, Access::local_read);
            const MemoryHandle to = rig.transport(1).register_memory(target, Access::remote_write);
            int sent = 0;
            for (const std::size_t bytes : {0, 48, 8000}) {
                sent += data.pair->post_send({.payload = Bytes(source).first(bytes)}) ? 1 : 0;
            }
            const auto address = reinterpret_cast<std::uintptr_t>(target.data());
            if (sent != 3 ||
                !bulk.pair->post_write({source, from.get(), address, to->remote_key()})) {
                throw Error("an idle queue pair refused a post");
            }
            data.ring();
            bulk.ring();
            drain(data, sent);
            drain(bulk, 1);
        };
        for (int i = 0; i < 30; ++i) round();
        const std::uint64_t before = heap_watch().allocations + model::counts().registrations;
        for (int i = 0; i < 100; ++i) round();
        const bool none = heap_watch().allocations + model::counts().registrations == before;
        EXPECT(none, "steady traffic allocated or registered memory");
    });
}

// With nothing in flight, only an event can name the cause, and EFA has none.
TEST_CASE(queue_pair_forced_into_error) {
    in_every_mode([](const Mode&, Setup& setup) {
        Rig rig(setup.subject());
        End& end = rig.connect(0, 1, rig.data_attributes());
        rig.stream({&end, end.other}, 10, varied_size);
        rig.linger(0);
        model::break_queue_pairs(0);
        expect_failure(rig, end, setup.is_srd() ? "IBV_WC_WR_FLUSH_ERR" : "IBV_EVENT_QP_FATAL");
    });
}

TEST_CASE(link_dies_during_a_write) {
    in_every_mode([](const Mode& mode, Setup& setup) {
        setup.options.timeout = 12;
        Rig rig(setup.subject());
        End& end = rig.connect(0, 1, rig.bulk_attributes());
        const Registered& source = rig.register_memory(0, MiB, Access::local_read);
        const Registered& target = rig.register_memory(1, MiB, Access::remote_write);
        EXPECT(end.pair->post_write(write_of(source, target, 0, 0)), "no room to write");
        end.ring();
        model::set_port_active(1, mode.device.name, 1, false);
        expect_failure(rig, end, "no answer");
        // The receiver has sent nothing that could time out.
        if (!setup.is_srd()) expect_outage_failure(rig, 1);
    });
}

TEST_CASE(link_that_returns_loses_nothing) {
    const Mode& mode = mode_named("rc-extended");
    Setup setup = start_model(mode);
    setup.options.timeout = 12;  // 134 ms of retries
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, rig.data_attributes());
    model::set_port_active(0, mode.device.name, 1, false);
    expect_outage_failure(rig, 0);
    rig.linger(0.1);
    model::set_port_active(0, mode.device.name, 1, true);
    EXPECT(!rig.transport(0).port_is_down(), "the port's return was missed");
    rig.stream({&end, end.other}, 10, varied_size);
}

TEST_CASE(probe_finds_a_missing_path) {
    in_every_mode([](const Mode& mode, Setup&) {
        for (const bool same_network : {false, true}) {
            Setup setup = start_model(mode, 1, 1);
            model::DeviceConfig other = mode.device;
            if (same_network) {
                other.ports[0].switch_mtu = 512;
            } else {
                other.ports[0].network = 1;
            }
            model::add_device(1, other);
            Rig rig(setup.subject());
            expect_text(ordinary_error_of([&] { rig.probe(0, 1); }), "does not reach");
        }
    });
}

TEST_CASE(probe_gives_up_on_a_silent_device) {
    Setup setup = start_model(mode_named("rc-classic"));
    Rig rig(setup.subject());
    model::hold(true);
    expect_text(ordinary_error_of([&] { rig.probe(0, 1); }), "no answer in time");
}

TEST_CASE(receiver_that_never_returns) {
    for (const char* name : {"srq-classic", "srd-read"}) {
        Setup setup = start_model(frugal(mode_named(name)));
        setup.options.rnr_seconds = 1;
        setup.progress = [] { usleep(20); };
        Rig rig(setup.subject());
        End& end = rig.connect(0, 1, rig.signal_attributes());
        rig.expect_failures();
        rig.wait_polling(0, "the wait to end", [&] {
            end.pair->post_send({});
            end.ring();
            return !end.pair->failure().empty();
        });
        expect_text(end.pair->failure(), "no receive posted for 1 s");
    }
}

TEST_CASE(abandoned_write_reads_no_more) {
    in_every_mode([](const Mode&, Setup& setup) {
        Rig rig(setup.subject());
        End& end = rig.connect(0, 1, rig.bulk_attributes());
        Registered& source = rig.register_memory(0, MiB, Access::local_read);
        const Registered& target = rig.register_memory(1, MiB, Access::remote_write);
        EXPECT(end.pair->post_write(write_of(source, target, 0, 0)), "no room to write");
        end.ring();
        rig.expect_failures();
        end.pair.reset();
        std::fill(source.bytes.begin(), source.bytes.end(), std::byte{1});
        rig.linger(0);
        model::settle();
        if (setup.is_srd()) setup.excuse_bad_key();  // of the peer, which comes to fetch the data
        EXPECT(std::count(target.bytes.begin(), target.bytes.end(), std::byte{1}) == 0,
               "the source was read after its queue pair was destroyed");
    });
}

}  // namespace

}  // namespace qpchain::verbs_test
