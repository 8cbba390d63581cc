// Sends and receives.
#include <algorithm>
#include <array>

#include "transport/contract/rig.hpp"

namespace qpchain::contract {
namespace {

constexpr std::size_t engine_header = 40;

MessageSize no_bytes(std::uint32_t /*number*/) {
    return {};
}

// Mostly small, as real traffic is.
MessageSize mixed_size(std::uint32_t number) {
    const std::uint64_t draw = mix(7, number);
    return {engine_header, (draw >> 8) % (draw % 8 == 0 ? 8 * KiB + 1 : 300)};
}

void send_one(Rig& rig, End& end, MessageSize size) {
    rig.wait("room to send", [&] { return end.try_send(size); });
    end.ring();
}

void empty_messages(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.signal_attributes());
    rig.stream({&end, end.other}, 100, no_bytes);
}

// Every length near an inline limit or a cache line, and those around the usual packet sizes.
void message_sizes(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.data_attributes());
    const std::size_t most = end.attributes.buffer_bytes;
    expect(end.pair->max_send_bytes() >= most, "max_send_bytes is less than buffer_bytes");
    std::vector<MessageSize> sizes{{0, most}, {engine_header, most - engine_header}, {3, 5}};
    for (std::size_t bytes = 0; bytes <= 264; ++bytes) {
        sizes.push_back({bytes % 2 == 0 ? engine_header : 0, bytes});
        sizes.push_back({bytes % 2 == 0 ? 0 : engine_header, bytes});
    }
    for (std::size_t packet = KiB; packet <= 8 * KiB; packet *= 2) {
        for (const std::size_t less : {0, 1, 31, 32, 33}) sizes.push_back({8, packet - less - 8});
        sizes.push_back({0, packet + 1});
    }
    rig.stream({&end}, static_cast<std::uint32_t>(sizes.size()),
               [&](std::uint32_t number) { return sizes[number]; });
}

void order_under_load(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.data_attributes());
    rig.stream({&end, end.other}, 400, mixed_size);
}

void smallest_queues(const ContractSubject& subject) {
    Rig rig(subject);
    QpAttributes attributes = rig.data_attributes();
    attributes.send_depth = attributes.receive_low = 1;
    attributes.receive_depth = 2;
    End& end = rig.connect(0, 1, attributes);
    rig.stream({&end, end.other}, 60, mixed_size);
}

// A queue that fills with unsignalled requests never empties.
void full_queue_recovers(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.data_attributes());
    for (const std::size_t payload : {0, 4000, 8, 0}) {
        std::uint32_t accepted = 0;
        rig.wait("room to send", [&] { return end.try_send({8, payload}); });
        while (++accepted < end.attributes.receive_depth && end.try_send({8, payload})) continue;
        expect(subject.mode == ReceiveMode::per_peer || accepted <= end.attributes.send_depth,
               "more than send_depth posts were in flight to a shared queue");
        end.ring();
        rig.receive_all(*end.other);
    }
}

void one_doorbell_for_a_batch(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.data_attributes());
    const TransportCounters before = end.transport->counters();
    expect(end.try_send({8, 8}), "an idle queue pair refused a send");
    if (!end.pair->wants_doorbell()) throw NotApplicable{"doorbells"};
    expect(end.try_send({8, 100}) && end.try_send({}), "an idle queue pair refused a send");
    end.pair->ring_doorbell();
    expect(!end.pair->wants_doorbell(), "a doorbell is wanted after it rang");
    expect(end.transport->counters().doorbells <= before.doorbells + 1,
           "a batch took several doorbells");
    rig.receive_all(*end.other);
}

void retired_sends_need_no_help(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.data_attributes());
    for (const std::size_t payload : {0, 100, 8000}) send_one(rig, end, {engine_header, payload});
    rig.wait("sends to retire", [&] { return end.pair->retired() == end.pair->posted(); });
    while (!end.unreceived.empty()) {
        rig.wait_polling(1, "a retired send to arrive", [&] { return end.other->try_receive(); });
    }
}

void held_arrival_stays_put(const ContractSubject& subject) {
    Rig rig(subject);
    End& data = rig.connect(0, 1, rig.data_attributes());
    End& signals = rig.connect(0, 1, rig.signal_attributes());
    send_one(rig, data, {engine_header, 3000});
    Arrival held;
    rig.wait("a message", [&] { return data.other->pair->peek(held, engine_header); });
    const Blob copy(held.payload.begin(), held.payload.end());
    while (data.sent < data.attributes.send_depth) send_one(rig, data, mixed_size(data.sent));
    rig.stream({&signals, signals.other}, 40, no_bytes);
    expect(std::equal(copy.begin(), copy.end(), held.payload.begin()),
           "an arrival changed before it was popped");
    rig.receive_all(*data.other);
}

void three_processes(const ContractSubject& subject) {
    Rig rig(subject, 3);
    std::vector<End*> senders;
    for (PeerId from = 0; from < 3; ++from) {
        End& end = rig.connect(from, (from + 1) % 3, rig.data_attributes());
        senders.insert(senders.end(), {&end, end.other});
    }
    rig.stream(senders, 60, mixed_size);
}

void shared_payloads(const ContractSubject& subject) {
    Rig rig(subject, 3);
    const std::array ends{&rig.connect(0, 1, rig.data_attributes()),
                          &rig.connect(0, 2, rig.data_attributes())};
    Blob payload(5000);
    for (std::uint64_t token = 1; token <= 20; ++token) {
        fill_pattern(payload, token);
        for (End* end : ends) {
            const std::uint64_t header = token + end->seed;
            const Send send{.header = bytes_of(header), .payload = payload, .share_token = token};
            rig.wait("room to send", [&] { return end->pair->post_send(send); });
            end->ring();
        }
        for (End* end : ends) {
            Arrival arrival;
            rig.wait("a message", [&] { return end->other->pair->peek(arrival, 8); });
            expect(take<std::uint64_t>(arrival.header) == token + end->seed &&
                       arrival.payload.size() == payload.size() &&
                       has_pattern(arrival.payload, token),
                   "a shared payload, or its header, arrived wrong");
            end->other->pair->pop();
            end->other->receives->post(1);
        }
    }
}

void limit_event(const ContractSubject& subject) {
    if (subject.mode == ReceiveMode::per_peer) throw NotApplicable{"shared receive queue"};
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.data_attributes());
    ReceiveQueue& receives = *end.other->receives;
    const std::uint32_t until_low = end.attributes.receive_depth - end.attributes.receive_low + 1;
    for (int round = 0; round < 3; ++round) {
        for (std::uint32_t used = 0; used < until_low; ++used) {
            expect(!receives.take_limit_event(), "a limit event came above receive_low");
            send_one(rig, end, {8, 8});
            rig.wait("a message", [&] { return end.other->try_receive(false); });
        }
        rig.wait("the limit event", [&] { return receives.take_limit_event(); });
        if (round == 0) rig.linger();
        expect(!receives.take_limit_event(), "a limit event came twice");
        receives.post(until_low);
    }
}

// Together the senders may have more in flight than the queue has receives.
void shared_queue_runs_dry(const ContractSubject& subject) {
    if (subject.mode == ReceiveMode::per_peer) throw NotApplicable{"shared receive queue"};
    Rig rig(subject, 3);
    QpAttributes attributes = rig.data_attributes();
    attributes.receive_depth = 4;
    attributes.receive_low = 2;
    const std::vector senders{&rig.connect(1, 0, attributes), &rig.connect(2, 0, attributes)};
    for (End* end : senders) {
        while (end->sent < attributes.send_depth) send_one(rig, *end, mixed_size(end->sent));
    }
    rig.linger();
    rig.stream(senders, 10, mixed_size);
}

constexpr auto all_message_checks = std::to_array<Check>({
    {"empty_messages", empty_messages},
    {"message_sizes", message_sizes},
    {"order_under_load", order_under_load},
    {"smallest_queues", smallest_queues},
    {"full_queue_recovers", full_queue_recovers},
    {"one_doorbell_for_a_batch", one_doorbell_for_a_batch},
    {"retired_sends_need_no_help", retired_sends_need_no_help},
    {"held_arrival_stays_put", held_arrival_stays_put},
    {"three_processes", three_processes},
    {"shared_payloads", shared_payloads},
    {"limit_event", limit_event},
    {"shared_queue_runs_dry", shared_queue_runs_dry},
});

}  // namespace

std::span<const Check> message_checks() {
    return all_message_checks;
}

}  // namespace qpchain::contract
