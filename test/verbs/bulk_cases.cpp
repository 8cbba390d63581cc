// How writes travel: ordering, their notices, and stripes.
#include <array>

#include "test/unit/harness/cases.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

using namespace contract;

void write_and_check(Rig& rig, End& end, std::size_t bytes) {
    Registered& source = rig.register_memory(0, bytes, Access::local_read);
    const Registered& target = rig.register_memory(1, bytes, Access::remote_write);
    fill_pattern(source.bytes, bytes);
    transfer(rig, end, write_of(source, target, 0, 0));
    EXPECT(has_pattern(target.bytes, bytes), "a write of ", bytes, " bytes arrived wrong");
}

model::Counts counts_of_write(Setup setup, std::size_t bytes) {
    Rig rig(setup.subject());
    write_and_check(rig, rig.connect(0, 1, rig.bulk_attributes()), bytes);
    return model::counts();
}

TEST_CASE(a_long_write_is_plain_and_relaxed_and_its_notice_is_separate) {
    in_every_mode([](const Mode& mode, Setup& setup) {
        if (setup.is_srd()) return;
        const model::Counts plain = counts_of_write(setup, 60'000);
        EXPECT_EQUAL(plain.plain_write_bytes, 60'000);
        EXPECT_EQUAL(plain.relaxed_write_bytes, 60'000);
        EXPECT_EQUAL(plain.work_requests, 2);
        EXPECT_EQUAL(counts_of_write(start_model(mode), 8 * KiB).work_requests, 1);
    });
}

TEST_CASE(ordering_is_strict_if_the_user_or_the_driver_says_so) {
    Mode mode = mode_named("rc-classic");
    Setup setup = start_model(mode);
    setup.options.ordering = VerbsOrdering::strict;
    EXPECT_EQUAL(counts_of_write(setup, 60'000).relaxed_write_bytes, 0);
    mode.device.refuses_relaxed_ordering = true;
    EXPECT_EQUAL(counts_of_write(start_model(mode), 60'000).plain_write_bytes, 60'000);
}

// Gives two processes a second rail between their devices named "second", as a path search would.
class TwoRails {
public:
    explicit TwoRails(const Mode& mode, std::uint64_t seed = 1) : setup_(start_model(mode, seed)) {
        model::DeviceConfig second = mode.device;
        second.name = "second";
        second.ports[0].network = 1;
        for (const unsigned node : {0, 1}) model::add_device(node, second);
    }

    ContractSubject subject() {
        ContractSubject subject = setup_.subject();
        subject.open = [this, open = subject.open](PeerId process) {
            std::unique_ptr<Transport> opened = open(process);
            firsts_.at(process) = opened.get();
            seconds_.at(process) = std::move(opened->open_other_ports().at(0));
            if (process == 1) {
                firsts_[0]->add_rail(1, *seconds_[0], seconds_[1]->identity());
                firsts_[1]->add_rail(0, *seconds_[1], seconds_[0]->identity());
            }
            return opened;
        };
        subject.progress = [this] {
            std::vector<PeerId> ready;
            for (const auto& second : seconds_) second->poll(ready);
        };
        return subject;
    }

    static std::uint64_t bytes_on_second() {
        return model::device_counts(0, "second").written_bytes;
    }

private:
    Setup setup_;
    std::array<Transport*, 2> firsts_{};
    std::array<std::unique_ptr<Transport>, 2> seconds_;
};

TEST_CASE(striped_writes_keep_the_contract) {
    in_every_mode([](const Mode& mode, Setup& setup) {
        if (setup.is_srd()) return;
        for (const char* check : {"write_sizes", "writes_in_order", "no_write_after_destruction"}) {
            TwoRails rails(mode);
            const ContractResult result = run_contract(rails.subject(), check).at(0);
            EXPECT(result.outcome == ContractResult::Outcome::passed, check, ": ", result.detail);
            EXPECT(check != std::string_view("write_sizes") || TwoRails::bytes_on_second() > 0);
        }
    });
}

// The model keeps a stripe from memory until the notice on its own rail, and serves the rails in a
// random order.
TEST_CASE(a_striped_write_arrives_and_retires_with_its_last_stripe) {
    unit::for_seeds(20, [](std::uint64_t seed) {
        TwoRails rails(mode_named(seed % 2 == 0 ? "rc-extended" : "srq-classic"), seed);
        Rig rig(rails.subject());
        End& end = rig.connect(0, 1, rig.bulk_attributes());
        Registered& source = rig.register_memory(0, MiB + 5, Access::local_read);
        const Registered& target = rig.register_memory(1, MiB + 5, Access::remote_write);
        fill_pattern(source.bytes, seed);
        // Empty sends and short writes must keep the rails in step.
        rig.stream({&end, end.other}, 40, [](std::uint32_t) { return MessageSize{}; });
        write_and_check(rig, end, 100);
        EXPECT(end.pair->post_write(write_of(source, target, 0, 0)));
        end.ring();
        rig.wait("the notice", [&] {
            if (end.pair->retired() == end.pair->posted()) fill_pattern(source.bytes, 0);
            Arrival notice;
            return end.other->pair->peek(notice, 0);
        });
        EXPECT(has_pattern(target.bytes, seed));
        EXPECT_EQUAL(TwoRails::bytes_on_second(), MiB / 2 + 5);
    });
}

TEST_CASE(a_rail_without_a_queue_pair_or_a_registration_is_left_out) {
    // In both, the calls go: first rail, second rail, and the same for the other process.
    for (const model::Call call : {model::Call::create_qp, model::Call::reg_mr}) {
        for (const unsigned nth : {2, 4}) {
            TwoRails rails(mode_named("rc-classic"));
            Rig rig(rails.subject());
            model::fail_call(call, nth, EFAULT);
            write_and_check(rig, rig.connect(0, 1, rig.bulk_attributes()), 100 * KiB);
            EXPECT(!model::failure_pending());
            EXPECT_EQUAL(TwoRails::bytes_on_second(), 0);
        }
    }
}

TEST_CASE(a_rail_that_fails_fails_the_queue_pair_and_is_named) {
    TwoRails rails(mode_named("rc-classic"));
    Rig rig(rails.subject());
    End& end = rig.connect(0, 1, rig.bulk_attributes());
    const Registered& source = rig.register_memory(0, MiB, Access::local_read);
    const Registered& target = rig.register_memory(1, MiB, Access::remote_write);
    model::set_port_active(1, "second", 1, false);
    EXPECT(end.pair->post_write(write_of(source, target, 0, 0)));
    end.ring();
    rig.expect_failures();
    rig.wait("the failure", [&] { return !end.pair->failure().empty(); });
    unit::expect_text(end.pair->failure(), "on second:1");
    rig.linger();
    Arrival notice;
    EXPECT(end.pair->retired() == 0 && !end.other->pair->peek(notice, 0));
}

}  // namespace
}  // namespace qpchain::verbs_test
