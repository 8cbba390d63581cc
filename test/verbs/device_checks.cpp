// Promises of the verbs transport beyond the contract, checked alike on devices and on the model.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "support/file_descriptor.hpp"
#include "test/verbs/setup.hpp"

namespace qpchain::verbs_test {

using namespace contract;

void expect_failure(Rig& rig, const End& end, std::string_view cause) {
    rig.expect_failures();
    rig.wait(cause, [&] { return !end.pair->failure().empty(); });
    expect(end.pair->failure().find(cause) != std::string::npos,
           cat("expected ", cause, ", got ", end.pair->failure()));
    rig.poll();
    expect(rig.take_ready(end.owner, end.other->owner), "poll did not name the failed peer");
    expect(!end.pair->post_send({}), "a failed queue pair accepted a send");
}

void expect_outage_failure(Rig& rig, PeerId process) {
    Transport& transport = rig.transport(process);
    std::string cause;
    rig.wait("the outage to count", [&] {
        if (transport.port_is_down()) cause = transport.outage_failure(std::chrono::hours(1));
        return !cause.empty();
    });
    expect(cause.starts_with("IBV_EVENT_PORT_ERR"), cause);
    expect(transport.outage_failure({}).empty(), "a caller that had not waited was failed");
}

void transfer(Rig& rig, End& end, const Write& write) {
    rig.wait("room to write", [&] { return end.pair->post_write(write); });
    end.ring();
    Arrival notice;
    rig.wait("a write", [&] {
        return end.pair->retired() == end.pair->posted() && end.other->pair->peek(notice, 0);
    });
    end.other->pair->pop();
    end.other->receives->post(1);
}

namespace {

void refused_write(Setup& setup, Access access, std::size_t offset) {
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, rig.bulk_attributes());
    Registered& source = rig.register_memory(0, 64, Access::local_read);
    fill_pattern(source.bytes, 1);
    // The rest of the buffer is on the same page as the registered part.
    Blob target(256);
    const MemoryHandle region = rig.transport(1).register_memory(Bytes(target).first(128), access);
    const Write write{source.bytes, source.region.get(),
                      reinterpret_cast<std::uintptr_t>(target.data()) + offset,
                      region->remote_key()};
    expect(end.pair->post_write(write), "an idle queue pair refused a write");
    end.ring();
    // Some releases of the EFA provider have no status of its own for this.
    const bool vague = end.transport->describe().ends_with("SRD with RDMA write");
    expect_failure(rig, end, vague ? "IBV_WC_" : "the peer refused access");
    setup.excuse_bad_key();
    expect(end.pair->retired() == 0, "a refused write retired");
    expect(std::count(target.begin(), target.end(), std::byte{}) == 256, "memory was written");
}

void write_past_the_region(Setup& setup) {
    refused_write(setup, Access::remote_write, 65);
}

void write_to_a_source_region(Setup& setup) {
    refused_write(setup, Access::local_read, 0);
}

void malformed_posts(Setup& setup) {
    Rig rig(setup.subject());
    End& signals = rig.connect(0, 1, rig.signal_attributes());
    expect(!signals.try_send({0, 1}), "a message was accepted that fits no receive");
    expect_failure(rig, signals, "longer than");

    End& bulk = rig.connect(0, 1, rig.bulk_attributes());
    const Registered& source = rig.register_memory(0, 64, Access::local_read);
    const Registered& target = rig.register_memory(1, 64, Access::remote_write);
    Write write = write_of(source, target, 0, 0);
    write.remote_key = write.remote_key.first(3);
    expect(!bulk.pair->post_write(write), "a truncated key was accepted");
    expect_failure(rig, bulk, "key is malformed");

    write = write_of(target, target, 0, 0);
    write.source = source.bytes;
    expect(!bulk.other->pair->post_write(write), "an unregistered source was accepted");
    expect_failure(rig, *bulk.other, "not registered");
}

// Sends one message more than the receiver has room for.
End& overrun(Rig& rig) {
    QpAttributes attributes = rig.data_attributes();
    attributes.send_depth = attributes.receive_low = 1;
    attributes.receive_depth = 2;
    End& end = rig.connect(0, 1, attributes);
    for (int i = 0; i < 3; ++i) {
        rig.wait("room to send", [&] { return end.pair->post_send({}); });
        end.ring();
    }
    return end;
}

void receiver_not_ready(Setup& setup) {
    const ContractSubject subject = setup.subject();
    setup.options.rnr_retry = 2;
    Rig rig(subject);
    const End& end = overrun(rig);
    if (setup.is_srd()) return expect_failure(rig, *end.other, "no receive posted");
    expect_failure(rig, end, "IBV_WC_RNR_RETRY_EXC_ERR");
}

void vanished_peer(Setup& setup) {
    if (setup.is_srd() || setup.mode == ReceiveMode::xrc) {
        throw NotApplicable{"connection of its own"};
    }
    setup.options.timeout = 12;
    setup.options.retry_count = 2;
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, rig.data_attributes());
    end.other->pair.reset();
    // Unsignalled, and still it must be reported.
    expect(end.try_send({8, 8}), "an idle queue pair refused a send");
    end.ring();
    expect_failure(rig, end, "IBV_WC_RETRY_EXC_ERR");
}

// More completions are waiting at once than the first completion queue holds.
void many_queue_pairs(Setup& setup) {
    if (setup.mode == ReceiveMode::xrc) throw NotApplicable{"second queue pair with a label"};
    Rig rig(setup.subject());
    QpAttributes attributes = rig.signal_attributes();
    attributes.send_depth = 100;
    attributes.receive_depth = setup.mode == ReceiveMode::per_peer ? 100 : 1200;
    std::vector<End*> ends(12);
    for (End*& end : ends) end = &rig.connect(0, 1, attributes);
    if (setup.is_srd()) return rig.stream(ends, 100, [](std::uint32_t) { return MessageSize{}; });
    for (End* end : ends) {
        while (end->sent < 100) expect(end->try_send({}), "a send queue is shallower than asked");
        end->ring();
    }
    unsigned turns = 0;
    rig.wait_polling(0, "the device to deliver", [&] { return ++turns > 3000; });
    for (End* end : ends) rig.receive_all(*end->other);
}

// Arrivals that die with their queue pair must not shrink the queue for the others.
void shared_buffers_return(Setup& setup) {
    if (setup.mode == ReceiveMode::per_peer) throw NotApplicable{"shared receive queue"};
    const ContractSubject subject = setup.subject();
    setup.options.rnr_retry = 0;
    Rig rig(subject, 3);
    QpAttributes attributes = rig.data_attributes();
    attributes.receive_depth = attributes.send_depth;
    End& doomed = rig.connect(1, 0, attributes);
    End& other = rig.connect(2, 0, attributes);
    for (End* end : {&doomed, &other}) {
        while (end->try_send({8, 8})) continue;
        end->ring();
        rig.wait("a message", [&] { return end->other->has_arrival(); });
        rig.linger(0.05);
        if (end == &doomed) end->other->pair.reset();
    }
    rig.receive_all(*other.other);
}

// With direct posting, sends complete in a queue that the library does not arm.
void writer_is_woken(Setup& setup) {
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, rig.bulk_attributes());
    const Registered& source = rig.register_memory(0, 64, Access::local_read);
    const Registered& target = rig.register_memory(1, 64, Access::remote_write);
    for (int round = 0; round < 6; ++round) {
        rig.wait("arming", [&] { return end.transport->arm() && !is_woken(*end.transport); });
        expect(end.pair->post_write(write_of(source, target, 0, 0)), "no room to write");
        end.ring();
        rig.wait_polling(1, "a wake-up", [&] { return is_woken(*end.transport); });
        rig.wait("the write", [&] { return end.pair->retired() == end.pair->posted(); });
    }
}

class Mapping {
public:
    static constexpr std::size_t size = 64 * KiB;

    Mapping() : start_(map(nullptr, 0)) {}
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() { munmap(start_, size); }

    std::span<std::byte> bytes() const { return {start_, size}; }
    // Puts new pages under the second half. The kernel rounds the length up, and so must a cache.
    void replace_pages(const ManualWatcher& watcher) const {
        watcher.release(start_ + size / 2, size / 2 - 100);
        expect(map(start_ + size / 2, MAP_FIXED) == start_ + size / 2, "cannot map again");
    }

private:
    static std::byte* map(void* place, int flags) {
        return static_cast<std::byte*>(mmap(place, place == nullptr ? size : size / 2,
                                            PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0));
    }

    std::byte* start_;
};

// Writes the last `bytes` of one mapping to the other, registering both as the engine would.
void copy_tail(Rig& rig, End& end, const Mapping& from, const Mapping& to, std::size_t bytes,
               std::uint64_t seed) {
    const auto source = from.bytes().last(bytes);
    const auto target = to.bytes().last(bytes);
    fill_pattern(source, seed);
    const MemoryHandle readable = rig.transport(0).register_memory(source, Access::local_read);
    const MemoryHandle writable = rig.transport(1).register_memory(target, Access::remote_write);
    expect(readable && writable, "cannot register");
    transfer(rig, end,
             {source, readable.get(), reinterpret_cast<std::uintptr_t>(target.data()),
              writable->remote_key()});
    expect(has_pattern(target, seed), "a write used pages that are no longer mapped");
}

void remapped_memory(Setup& setup) {
    const Mapping from;
    const Mapping to;
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, rig.bulk_attributes());
    std::uint64_t seed = 0;
    for (const std::size_t bytes : {std::size_t{50}, Mapping::size}) {
        for (const Mapping* mapping : {&from, &to}) {
            copy_tail(rig, end, from, to, bytes, ++seed);
            const std::uint64_t before = rig.transport(1).counters().registrations;
            copy_tail(rig, end, from, to, bytes - 1, ++seed);
            expect(rig.transport(1).counters().registrations == before, "the cache missed");
            mapping->replace_pages(setup.watcher);
            copy_tail(rig, end, from, to, bytes, ++seed);
        }
    }
}

// With a child alive, the parent's next store would copy a page that the device still uses.
void forked_child(Setup& setup) {
    const Mapping from;
    const Mapping to;
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, rig.bulk_attributes());
    copy_tail(rig, end, from, to, Mapping::size, 1);
    std::array<int, 2> gate{};
    expect(pipe(gate.data()) == 0, "no pipe");
    const pid_t child = fork();
    if (child == 0) {
        close(gate[1]);
        char ignored = 0;
        _exit(static_cast<int>(read(gate[0], &ignored, 1)));
    }
    close(gate[0]);
    const FileDescriptor keeps_child_alive(gate[1]);
    expect(child > 0, "cannot fork");
    fill_pattern(to.bytes(), 0);
    copy_tail(rig, end, from, to, Mapping::size, 2);
    rig.stream({&rig.connect(0, 1, rig.data_attributes())}, 8, [](std::uint32_t) {
        return MessageSize{8, 4000};
    });
    expect(write(gate[1], "", 1) == 1 && waitpid(child, nullptr, 0) == child, "lost the child");
}

struct DeviceCheck {
    std::string_view name;
    void (*run)(Setup& setup);
};

constexpr auto device_checks = std::to_array<DeviceCheck>({
    {"write_past_the_region", write_past_the_region},
    {"write_to_a_source_region", write_to_a_source_region},
    {"malformed_posts", malformed_posts},
    {"receiver_not_ready", receiver_not_ready},
    {"vanished_peer", vanished_peer},
    {"many_queue_pairs", many_queue_pairs},
    {"shared_buffers_return", shared_buffers_return},
    {"writer_is_woken", writer_is_woken},
    {"remapped_memory", remapped_memory},
    {"forked_child", forked_child},
});

bool applies(std::string_view check, const Setup& setup) {
    if (check == "long_messages" || check == "attached_copies") return false;
    if (check == "limit_event" || check.starts_with("shared_queue") ||
        check == "shared_buffers_return") {
        return setup.mode != ReceiveMode::per_peer;
    }
    if (check == "vanished_peer") return setup.mode != ReceiveMode::xrc && !setup.is_srd();
    return check != "many_queue_pairs" || setup.mode != ReceiveMode::xrc;
}

}  // namespace

std::vector<ContractResult> run_all_checks(const Setup& setup) {
    Setup copy = setup;
    std::vector<ContractResult> results = run_contract(copy.subject());
    for (const DeviceCheck& check : device_checks) {
        copy = setup;
        results.push_back(judge(check.name, [&] { check.run(copy); }));
    }
    for (ContractResult& result : results) {
        using Outcome = ContractResult::Outcome;
        const Outcome expected =
            applies(result.name, setup) ? Outcome::passed : Outcome::not_applicable;
        if (result.outcome == expected || result.outcome == Outcome::failed) continue;
        result.outcome = Outcome::failed;
        result.detail =
            "it should apply in some modes only, and this one is wrong: " + result.detail;
    }
    return results;
}

}  // namespace qpchain::verbs_test
