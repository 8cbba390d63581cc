// Two ranks run a few calls while the input damages their messages and handshakes. Calls may fail
// or never end, but nothing may crash or touch memory that is not its own.
//
// The first byte picks the transport. Each five after it are one edit: which message (two bytes),
// where in it, what to do, and a value.
#include "test/unit/harness/schedule.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::unit {
namespace {

constexpr std::size_t edit_bytes = 5;
constexpr std::uint32_t most_messages = 160;

void damage(Blob& message, std::uint32_t number, std::span<const std::uint8_t> edits) {
    for (; edits.size() >= edit_bytes; edits = edits.subspan(edit_bytes)) {
        if ((edits[0] + 256U * edits[1]) % most_messages != number || message.empty()) continue;
        const std::size_t at = edits[2] % message.size();
        switch (edits[3] % 8) {
            case 0: message.resize(at); break;
            case 1: message.resize(message.size() + edits[4]); break;
            case 2: message[at] ^= static_cast<std::byte>(1U << (edits[4] % 8)); break;
            default: message[at] = std::byte{edits[4]};
        }
    }
}

void run_damaged(const ClusterOptions& options, std::span<const std::uint8_t> edits) {
    Cluster cluster(options);
    std::uint32_t messages = 0;
    cluster.wires().tamper = [&](Parcel& parcel) { damage(parcel.bytes, messages++, edits); };
    cluster.oob_network().tamper = [&](OobMessage& message) {
        damage(message.bytes, messages++, edits);
    };
    Schedule schedule(cluster);
    Series& series = schedule.add_series(Form::nonblocking);
    schedule.add(series, same_calls({}, 2), nullptr, 2);
    for (const Collective collective : {Collective::allreduce, Collective::bcast}) {
        for (const std::uint64_t bytes : {400U, 9000U})
            schedule.add(series, same_calls({.collective = collective, .bytes = bytes}, 2));
    }
    schedule.keep_polling();
    for (int stretch = 0; stretch < 30 && !schedule.is_finished(); ++stretch) schedule.turns(100);
}

void run_input(std::span<const std::uint8_t> input) {
    const std::vector<verbs_test::Mode>& modes = verbs_test::all_modes();
    const std::size_t choice = input[0] % 4;
    ClusterOptions options{.seed = input[0],
                           .media = {choice < 2 ? Medium::wires : Medium::pml},
                           .wires = {.bulk_bytes = 3000, .remote_write = choice == 1}};
    apply_receive_queues(options.table, "P,0,4:P,256,4:P,256,4:P,256,4:P,0,4");
    options.table.bulk_fragment = 4 * KiB;
    if (choice < 3) return run_damaged(options, input.subspan(1));

    // On a device, the damage reaches the identities and addresses of the verbs transport.
    verbs_test::Setup setup = start_model(modes[input[0] / 4 % modes.size()]);
    options.media = {Medium::device};
    options.open_device = setup.subject().open;
    options.move_device = device_model::step;
    run_damaged(options, input.subspan(1));
}

}  // namespace
}  // namespace qpchain::unit

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    if (size > 0) qpchain::unit::run_input({data, size});
    return 0;
}
