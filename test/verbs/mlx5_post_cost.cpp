// Posts 10,000 requests through mlx5 direct posting on the device model, each with its own
// doorbell, for callgrind to count. No code of the model runs inside post_once.
//
//   valgrind --tool=callgrind --toggle-collect='*post_once*' mlx5_post_cost BYTES|write
#include <cstdio>

#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

[[gnu::noinline]] bool post_once(QueuePair& pair, const Send& send, const Write* write) {
    const bool posted = write != nullptr ? pair.post_write(*write) : pair.post_send(send);
    pair.ring_doorbell();
    return posted;
}

// A write if there is no size.
void post_many(std::optional<std::uint64_t> bytes) {
    using namespace contract;
    Setup setup = start_model(mode_named("mlx5"));
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, bytes ? rig.data_attributes() : rig.bulk_attributes());
    const Registered& source = rig.register_memory(0, 8 * KiB, Access::local_read);
    const Registered& target = rig.register_memory(1, 8 * KiB, Access::remote_write);
    expect(bytes.value_or(0) <= source.bytes.size(), "use at most 8192 bytes");
    const Bytes message = Bytes(source.bytes).first(bytes.value_or(0));
    const Arrival parts = split_arrival(message, 40, 0);
    const Write write = write_of(source, target, 0, 0);
    for (int i = 0; i < 10000; ++i) {
        expect(post_once(*end.pair, {parts.header, parts.payload}, bytes ? nullptr : &write),
               "no room to post");
        Arrival arrival;
        rig.wait("an arrival", [&] { return end.other->pair->peek(arrival, 0); });
        end.other->pair->pop();
        end.other->receives->post(1);
        rig.poll();
    }
}

}  // namespace
}  // namespace qpchain::verbs_test

int main(int count, char** arguments) {
    using namespace qpchain;
    const auto result = contract::judge("", [&] {
        const std::string_view what = count == 2 ? arguments[1] : "";
        contract::expect(what == "write" || parse_number(what),
                         "usage: mlx5_post_cost BYTES|write");
        verbs_test::post_many(parse_number(what));
    });
    if (result.outcome == ContractResult::Outcome::passed) return 0;
    std::fprintf(stderr, "%s\n", result.detail.c_str());
    return 1;
}
