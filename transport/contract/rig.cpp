#include "transport/contract/rig.hpp"

#include <poll.h>
#include <sched.h>

#include <ctime>

namespace qpchain::contract {
namespace {

double monotonic_seconds() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// Calls `visit` with each word of the pattern, until it returns false.
template <class Visit>
bool each_word(std::size_t size, std::uint64_t seed, Visit visit) {
    std::uint64_t word = mix(seed, size);
    std::size_t at = 0;
    for (; at + sizeof word <= size; at += sizeof word, word += 0x9e3779b97f4a7c15) {
        if (!visit(at, word, sizeof word)) return false;
    }
    return at == size || visit(at, word, size - at);
}

// Includes the values that a careless encoding would lose.
std::uint32_t immediate_of(std::uint64_t seed, std::uint32_t number) {
    if (number < 2) return number == 0 ? 0 : 0xffffffff;
    return static_cast<std::uint32_t>(mix(seed, number));
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
    each_word(bytes.size(), seed, [&](std::size_t at, const std::uint64_t& word, std::size_t size) {
        std::memcpy(bytes.data() + at, &word, size);
        return true;
    });
}

bool has_pattern(Bytes bytes, std::uint64_t seed) {
    return each_word(bytes.size(), seed,
                     [&](std::size_t at, const std::uint64_t& word, std::size_t size) {
                         return std::memcmp(bytes.data() + at, &word, size) == 0;
                     });
}

bool is_woken(const Transport& transport) {
    pollfd entry{.fd = transport.wake_descriptor(), .events = POLLIN, .revents = 0};
    return ::poll(&entry, 1, 0) > 0;
}

bool End::try_send(MessageSize size) {
    if (attributes.mode == ReceiveMode::per_peer && unreceived.size() >= attributes.receive_depth) {
        return false;
    }
    Blob header(size.header);
    Blob payload(size.payload);
    fill_pattern(header, seed + sent);
    fill_pattern(payload, ~(seed + sent));
    if (!pair->post_send({header, payload, immediate_of(seed, sent)})) return false;
    // Both must have been copied by now.
    fill_pattern(header, 0);
    fill_pattern(payload, 0);
    unreceived.push_back(size);
    ++sent;
    return true;
}

void End::ring() const {
    if (pair->wants_doorbell()) pair->ring_doorbell();
}

bool End::has_arrival() const {
    Arrival arrival;
    return pair->peek(arrival, other->unreceived.empty() ? 0 : other->unreceived.front().header);
}

bool End::try_receive(bool repost) {
    if (other->unreceived.empty()) {
        expect(!has_arrival(), "a message arrived that was never sent");
        return false;
    }
    const MessageSize size = other->unreceived.front();
    Arrival arrival;
    if (!pair->peek(arrival, size.header)) return false;
    const auto must = [&](bool holds, const char* fault) {
        if (holds) return;
        throw Error(cat("message ", received, " of ", size.header, "+", size.payload, " bytes on ",
                        attributes.label, " ", fault));
    };
    must(arrival.immediate == immediate_of(other->seed, received),
         "has the wrong immediate, or is out of order");
    must(arrival.header.size() == size.header && arrival.payload.size() == size.payload,
         "has the wrong length");
    must(has_pattern(arrival.header, other->seed + received) &&
             has_pattern(arrival.payload, ~(other->seed + received)),
         "has the wrong bytes");
    must(size.payload == 0 || size.header % 8 != 0 ||
             reinterpret_cast<std::uintptr_t>(arrival.payload.data()) % 8 == 0,
         "has a misaligned payload");
    pair->pop();
    if (repost) receives->post(1);
    other->unreceived.pop_front();
    ++received;
    return true;
}

Registered::Registered(Transport& transport, std::size_t size, Access access)
    : bytes(size), region(transport.register_memory(bytes, access)) {
    expect(region != nullptr, cat("cannot register ", format_bytes(size)));
    expect(access != Access::remote_write || region->remote_key().size() <= max_remote_key_bytes,
           "a remote key is too long");
}

Write write_of(const Registered& source, const Registered& target, std::size_t offset,
               std::uint32_t immediate) {
    return {source.bytes, source.region.get(),
            reinterpret_cast<std::uintptr_t>(target.bytes.data()) + offset,
            target.region->remote_key(), immediate};
}

Rig::Rig(ContractSubject subject, PeerId processes)
    : subject_(std::move(subject)),
      introduced_(std::size_t{processes} * processes),
      ready_peers_(introduced_.size()) {
    for (PeerId process = 0; process < processes; ++process) {
        transports_.push_back(subject_.open(process));
    }
}

Rig::~Rig() {
    for (const auto& transport : transports_) transport->quiesce();
}

QpAttributes Rig::data_attributes() const {
    return {.label = "regular",
            .mode = subject_.mode,
            .send_depth = 8,
            .receive_depth = 16,
            .receive_low = 4,
            .buffer_bytes = 8 * KiB + 40,
            .inline_bytes = 200};
}

QpAttributes Rig::signal_attributes() const {
    QpAttributes attributes = data_attributes();
    attributes.label = "barrier";
    attributes.buffer_bytes = attributes.inline_bytes = 0;
    return attributes;
}

QpAttributes Rig::bulk_attributes() const {
    QpAttributes attributes = signal_attributes();
    attributes.label = "large-buffer";
    attributes.bulk = true;
    return attributes;
}

End& Rig::add_end(PeerId owner, PeerId peer, const QpAttributes& attributes) {
    Transport& own = transport(owner);
    if (auto introduced = introduced_[owner * transports_.size() + peer]; !introduced) {
        own.add_peer(peer, transport(peer).identity());
        introduced = true;
    }
    std::shared_ptr<ReceiveQueue> unshared;
    auto& receives =
        attributes.mode == ReceiveMode::per_peer ? unshared : shared_[{owner, attributes.label}];
    const bool fresh = !receives;
    if (fresh) receives = own.create_receive_queue(attributes);
    std::unique_ptr<QueuePair> pair = own.create_queue_pair(peer, attributes, *receives);
    if (fresh) receives->post(attributes.receive_depth);
    End& end = ends_.emplace_back();
    end.owner = owner;
    end.transport = &own;
    end.attributes = attributes;
    end.receives = receives;
    end.pair = std::move(pair);
    end.seed = mix(0, ends_.size());
    return end;
}

void Rig::probe(PeerId from, PeerId to) {
    const std::unique_ptr<PathProbe> near =
        transport(from).create_probe(to, transport(to).identity());
    const std::unique_ptr<PathProbe> far =
        transport(to).create_probe(from, transport(from).identity());
    expect(near->address().size() <= max_address_bytes, "a probe's address is too long");
    near->connect(far->address());
    far->connect(near->address());
    // One after the other, since an answer must need no call at the peer.
    for (PathProbe* probe : {near.get(), far.get()}) {
        probe->send(false);
        spin("the answer to a probe", [&] {
            if (subject_.progress) subject_.progress();
            return probe->is_answered();
        });
    }
}

End& Rig::create(PeerId from, PeerId to, const QpAttributes& attributes) {
    End& near = add_end(from, to, attributes);
    End& far = add_end(to, from, attributes);
    near.other = &far;
    far.other = &near;
    return near;
}

End& Rig::connect(PeerId from, PeerId to, const QpAttributes& attributes) {
    End& near = create(from, to, attributes);
    const Blob near_address = near.pair->address();
    const Blob far_address = near.other->pair->address();
    expect(near_address.size() <= max_address_bytes, "an address is too long");
    near.pair->connect(far_address);
    near.other->pair->connect(near_address);
    return near;
}

Registered& Rig::register_memory(PeerId process, std::size_t size, Access access) {
    return memory_.emplace_back(transport(process), size, access);
}

void Rig::poll(PeerId process) {
    if (subject_.progress) subject_.progress();
    scratch_.clear();
    transport(process).poll(scratch_);
    for (const PeerId peer : scratch_) {
        expect(peer < transports_.size(), "poll named a peer that does not exist");
        ready_peers_[process * transports_.size() + peer] = true;
    }
}

void Rig::poll() {
    for (PeerId process = 0; process < transports_.size(); ++process) poll(process);
}

bool Rig::take_ready(PeerId process, PeerId peer) {
    auto flag = ready_peers_[process * transports_.size() + peer];
    const bool was_set = flag;
    flag = false;
    return was_set;
}

void Rig::check_failures() const {
    if (failures_expected_) return;
    for (const End& end : ends_) {
        if (end.pair && !end.pair->failure().empty()) {
            throw Error(cat(end.attributes.label, " of process ", end.owner,
                            " failed: ", end.pair->failure()));
        }
    }
}

void Rig::spin(std::string_view what, const std::function<bool()>& step) {
    const double deadline = monotonic_seconds() + subject_.patience_seconds;
    for (unsigned turn = 1; !step(); ++turn) {
        check_failures();
        if (turn % 64 != 0) continue;
        if (monotonic_seconds() > deadline) throw Error(cat("gave up waiting for ", what));
        sched_yield();  // a software device needs the CPU too
    }
    check_failures();
}

void Rig::wait(std::string_view what, const std::function<bool()>& done) {
    spin(what, [&] { return done() || (poll(), false); });
}

void Rig::wait_polling(PeerId process, std::string_view what, const std::function<bool()>& done) {
    spin(what, [&] { return done() || (poll(process), false); });
}

void Rig::linger(double seconds) {
    const double end = monotonic_seconds() + seconds;
    unsigned turns = 0;
    wait("time to pass", [&] { return ++turns > 100 && monotonic_seconds() > end; });
}

void Rig::stream(const std::vector<End*>& senders, std::uint32_t count,
                 const std::function<MessageSize(std::uint32_t)>& size_of) {
    std::vector<std::uint32_t> done(senders.size());
    bool finished = false;
    // Sends in bursts of varying length. True if anything moved.
    const auto advance = [&] {
        bool moved = false;
        finished = true;
        for (std::size_t i = 0; i < senders.size(); ++i) {
            End& end = *senders[i];
            for (auto burst = 1 + mix(i, done[i]) % 12; burst > 0 && done[i] < count; --burst) {
                if (!end.try_send(size_of(done[i]))) break;
                ++done[i];
                moved = true;
            }
            end.ring();
            while (end.other->try_receive()) moved = true;
            finished &= done[i] == count && end.unreceived.empty() &&
                        end.pair->retired() == end.pair->posted();
        }
        return moved || finished;
    };
    while (!finished) wait("messages to move", advance);
}

void Rig::receive_all(End& end) {
    while (!end.other->unreceived.empty()) wait("a message", [&] { return end.try_receive(); });
}

ContractResult judge(std::string_view name, const std::function<void()>& check) {
    using Outcome = ContractResult::Outcome;
    try {
        check();
        return {name, Outcome::passed, {}};
    } catch (const NotApplicable& absent) {
        return {name, Outcome::not_applicable, cat("no ", absent.capability)};
    } catch (const Error& error) {
        return {name, Outcome::failed, error.what()};
    }
}

}  // namespace qpchain::contract

namespace qpchain {

std::vector<ContractResult> run_contract(const ContractSubject& subject, std::string_view only) {
    using namespace contract;
    std::vector<ContractResult> results;
    for (const auto group : {message_checks(), bulk_checks(), connection_checks()}) {
        for (const Check& check : group) {
            if (!only.empty() && only != check.name) continue;
            results.push_back(judge(check.name, [&] { check.run(subject); }));
        }
    }
    return results;
}

}  // namespace qpchain
