// The ways of moving large buffers.
#include <algorithm>
#include <array>

#include "transport/contract/rig.hpp"

namespace qpchain::contract {
namespace {

End& connect_for_writes(Rig& rig, std::uint32_t send_depth) {
    if (!rig.transport(0).capabilities().remote_write) throw NotApplicable{"remote writes"};
    QpAttributes attributes = rig.bulk_attributes();
    attributes.send_depth = send_depth;
    return rig.connect(0, 1, attributes);
}

bool all_zero(Bytes bytes) {
    return std::all_of(bytes.begin(), bytes.end(),
                       [](std::byte byte) { return byte == std::byte{}; });
}

// True if the notice of a write was there, with this immediate.
bool take_notice(End& end, std::uint32_t immediate) {
    Arrival arrival;
    if (!end.pair->peek(arrival, 0)) return false;
    expect(arrival.header.empty() && arrival.payload.empty(), "the notice of a write is not empty");
    expect(arrival.immediate == immediate, "the notice of a write is wrong, or out of order");
    end.pair->pop();
    end.receives->post(1);
    return true;
}

void write_sizes(const ContractSubject& subject) {
    Rig rig(subject);
    // So shallow that a split write cannot be posted all at once.
    End& end = connect_for_writes(rig, 2);
    constexpr std::size_t margin = 61;
    for (const std::size_t size : {std::size_t{1}, 4 * KiB + 1, subject.long_write_bytes}) {
        Registered& source = rig.register_memory(0, size, Access::local_read);
        const Registered& target = rig.register_memory(1, size + 2 * margin, Access::remote_write);
        fill_pattern(source.bytes, size);
        const auto immediate = static_cast<std::uint32_t>(mix(0, size));
        rig.wait("room to write",
                 [&] { return end.pair->post_write(write_of(source, target, margin, immediate)); });
        end.ring();
        rig.wait("a write to retire", [&] { return end.pair->retired() == end.pair->posted(); });
        fill_pattern(source.bytes, 0);
        rig.wait_polling(1, "a retired write's notice",
                         [&] { return take_notice(*end.other, immediate); });
        const Bytes result = target.bytes;
        expect(has_pattern(result.subspan(margin, size), size),
               cat("a write of ", size, " bytes arrived wrong"));
        expect(all_zero(result.first(margin)) && all_zero(result.last(margin)),
               "a write touched its neighbours");
    }
}

// Long and short writes alternate, so that a later one could finish first.
void writes_in_order(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = connect_for_writes(rig, 4);
    constexpr std::uint32_t count = 40;
    constexpr std::size_t stride = 20 * KiB;
    Registered& source = rig.register_memory(0, count * stride, Access::local_read);
    Registered& target = rig.register_memory(1, count * stride, Access::remote_write);
    const auto piece = [](Registered& memory, std::uint32_t number) {
        return std::span(memory.bytes).subspan(number * stride, number % 2 == 0 ? stride : 24);
    };
    std::vector<Ticket> tickets;
    std::uint32_t posted = 0;
    std::uint32_t retired = 0;
    std::uint32_t noticed = 0;
    rig.wait("writes to finish", [&] {
        while (posted < count && posted - noticed < end.attributes.receive_depth) {
            Write write = write_of(source, target, posted * stride, posted);
            write.source = piece(source, posted);
            fill_pattern(piece(source, posted), posted);
            if (!end.pair->post_write(write)) break;
            tickets.push_back(end.pair->posted());
            ++posted;
        }
        end.ring();
        for (; retired < posted && tickets[retired] <= end.pair->retired(); ++retired) {
            fill_pattern(piece(source, retired), count);
        }
        for (; take_notice(*end.other, noticed); ++noticed) {
            expect(has_pattern(piece(target, noticed), noticed),
                   "a notice came before its data, or a write retired early");
        }
        return retired == count && noticed == count;
    });
}

void no_write_after_destruction(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = connect_for_writes(rig, 4);
    Registered& source = rig.register_memory(0, 4 * KiB, Access::local_read);
    const Registered& target = rig.register_memory(1, 4 * KiB, Access::remote_write);
    fill_pattern(source.bytes, 1);
    const Write write = write_of(source, target, 0, 0);
    rig.expect_failures();
    end.other->pair.reset();
    rig.wait("room to write",
             [&] { return end.pair->post_write(write) || !end.pair->failure().empty(); });
    end.ring();
    rig.linger();
    expect(all_zero(target.bytes), "memory was written through a destroyed queue pair");
}

void long_messages(const ContractSubject& subject) {
    Rig rig(subject);
    End& end = rig.connect(0, 1, rig.bulk_attributes());
    const std::size_t most = end.pair->max_send_bytes();
    if (most == 0) throw NotApplicable{"long messages"};
    const std::size_t header = std::min<std::size_t>(40, most);
    rig.stream({&end, end.other}, 40, [&](std::uint32_t number) {
        return MessageSize{header,
                           number % 3 == 0 ? most - header : mix(1, number) % (most - header + 1)};
    });
}

void attached_copies(const ContractSubject& subject) {
    Rig rig(subject);
    QueuePair& pair = *rig.connect(0, 1, rig.bulk_attributes()).pair;
    if (!pair.can_attach()) throw NotApplicable{"cross-memory attach"};
    Blob here(100 * KiB + 3);
    Blob there(here.size());
    const auto address = reinterpret_cast<std::uintptr_t>(there.data());
    fill_pattern(there, 1);
    expect(pair.read_peer(here, address) && has_pattern(here, 1), "read_peer went wrong");
    fill_pattern(here, 2);
    expect(pair.write_peer(here, address) && has_pattern(there, 2), "write_peer went wrong");
    expect(!pair.read_peer(here, 0), "read_peer claims to have read address 0");
}

constexpr auto all_bulk_checks = std::to_array<Check>({
    {"write_sizes", write_sizes},
    {"writes_in_order", writes_in_order},
    {"no_write_after_destruction", no_write_after_destruction},
    {"long_messages", long_messages},
    {"attached_copies", attached_copies},
});

}  // namespace

std::span<const Check> bulk_checks() {
    return all_bulk_checks;
}

}  // namespace qpchain::contract
