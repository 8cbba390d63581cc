// The contract in every mode, and proof that each mode does what its name says.
#include "test/unit/harness/cases.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

using unit::expect_text;

using namespace contract;

void expect_no_failures(const std::vector<ContractResult>& results) {
    std::vector<std::string> failures;
    for (const ContractResult& result : results) {
        if (result.outcome != ContractResult::Outcome::failed) continue;
        failures.push_back(cat(result.name, ": ", result.detail));
    }
    EXPECT(failures.empty(), join(failures, "; "));
}

TEST_CASE(contract_in_every_mode) {
    in_every_mode([](const Mode& mode, Setup& setup) {
        expect_no_failures(run_all_checks(setup));
        const model::Counts counts = model::counts();
        const bool direct = mode.posting == VerbsPosting::mlx5;
        const bool extended = !direct && mode.posting != VerbsPosting::classic;
        EXPECT(counts.direct_requests == (direct ? counts.work_requests : 0) &&
                   counts.extended_requests == (extended ? counts.work_requests : 0),
               "requests were posted through another API");
        EXPECT(counts.inline_requests > 0 && counts.inline_requests < counts.work_requests,
               "sends should be inline when tiny, and only then");
        const bool pulls = setup.is_srd() && !mode.device.rdma_write;
        EXPECT((counts.rdma_reads > 0) == pulls && (counts.rdma_writes > 0) == !pulls,
               "large buffers moved in the wrong way");
        EXPECT((counts.reordered > 0) == setup.is_srd(), "only SRD should have been reordered");
        EXPECT((counts.limit_events > 0) == (mode.receives != ReceiveMode::per_peer),
               "the limit event of a shared queue was never armed");
    });
}

TEST_CASE(devices_with_less) {
    Mode plain = mode_named("rc-classic");
    plain.posting = VerbsPosting::automatic;
    plain.device.extended_posting = plain.device.shared_queues = plain.device.xrc = false;
    plain.device.max_inline = 0;
    plain.device.max_completions = 40;
    Mode wide = mode_named("mlx5");
    wide.device.cqe_bytes = 128;
    wide.device.blue_flame_bytes = 0;
    Mode first_efa = mode_named("srd-read");
    first_efa.device.max_rdma_bytes = 0;
    first_efa.device.rnr_retry = first_efa.device.completion_events = false;
    first_efa.device.ports[0].max_message = 1000;
    for (const Mode& mode : {plain, wide, first_efa}) {
        Setup setup = start_model(mode, 2);
        expect_no_failures(run_contract(setup.subject()));
        expect_clean_model();
    }
}

TEST_CASE(broadcom_works_by_default) {
    for (const ReceiveMode receives : {ReceiveMode::per_peer, ReceiveMode::shared}) {
        Setup setup = start_model({"broadcom", model::broadcom_device(), {}, receives});
        expect_no_failures(run_contract(setup.subject()));
        expect_clean_model();
    }
}

TEST_CASE(extended_posting_is_the_default_only_where_known) {
    const auto described = [](const model::DeviceConfig& device, VerbsPosting posting = {}) {
        return start_model({"posting", device, posting}).subject().open(0)->describe();
    };
    expect_text(described(model::mlx5_device()), "extended posting");
    expect_text(described(model::roce_device()), "extended posting");
    expect_text(described(model::broadcom_device()), "classic posting");
    expect_text(described(model::broadcom_device(), VerbsPosting::extended), "extended posting");
}

TEST_CASE(absent_capabilities_are_named) {
    const auto refusal = [](const Mode& mode) {
        Setup setup = start_model(mode);
        if (std::string_view(mode.name) == "srd-read") setup.options.protocol = VerbsProtocol::srd;
        std::string text = unsupported_request_of([&] {
            Rig rig(setup.subject());
            rig.connect(0, 1, rig.data_attributes());
        });
        expect_text(text, mode.device.name);
        expect_clean_model();
        return text;
    };
    model::DeviceConfig bare = model::infiniband_device();
    bare.extended_posting = bare.shared_queues = bare.xrc = false;
    for (const auto& [name, capability] :
         {std::pair{"rc-extended", "extended posting"}, std::pair{"srq-classic", "(SRQ)"},
          std::pair{"xrc-classic", "XRC"}, std::pair{"srd-read", "SRD"},
          std::pair{"mlx5", "mlx5"}}) {
        Mode mode = mode_named(name);
        mode.device = bare;
        expect_text(refusal(mode), capability);
    }
    Mode mode = mode_named("srd-read");
    mode.receives = ReceiveMode::shared;
    expect_text(refusal(mode), "(SRQ)");
    mode = mode_named("mlx5");
    mode.receives = ReceiveMode::xrc;
    expect_text(refusal(mode), "XRC with mlx5");
}

TEST_CASE(small_message_costs_one_request) {
    in_every_mode([](const Mode&, Setup& setup) {
        Rig rig(setup.subject());
        End& end = rig.connect(0, 1, rig.data_attributes());
        for (int i = 0; i < 100; ++i) {
            rig.stream({&end}, 1, [](std::uint32_t) { return MessageSize{40, 8}; });
        }
        const TransportCounters& counters = end.transport->counters();
        EXPECT(counters.work_requests == 100 && counters.doorbells == 100 &&
                   model::counts().work_requests == 100,
               "a small message took more than one request and one doorbell");
        EXPECT(setup.is_srd() || model::counts().inline_requests == 100, "it was not inline");
    });
}

// Every end is made before any is connected, as when all ranks start an alltoall together.
TEST_CASE(xrc_connects_to_nodes) {
    constexpr PeerId ranks = 8;
    Setup setup = start_model(mode_named("xrc-classic"));
    setup.before_open = [](PeerId process) { model::select_node(process % 2); };
    Rig rig(setup.subject(), ranks);
    std::vector<End*> ends;
    for (PeerId from = 0; from < ranks; ++from) {
        for (PeerId to = 0; to < from; ++to) {
            End& end = rig.create(from, to, rig.data_attributes());
            ends.insert(ends.end(), {&end, end.other});
        }
    }
    for (std::size_t i = 0; i < ends.size(); ++i) {
        End& end = *ends[i * 5 % ends.size()];
        end.pair->connect(end.other->pair->address());
    }
    rig.stream(ends, 20, varied_size);
    // An initiator and a target for each rank and node, where RC would take 56.
    EXPECT(model::counts().queue_pairs == ranks * 2 * 2, model::counts().queue_pairs,
           " queue pairs");
}

TEST_CASE(xrc_outlives_its_first_user) {
    Setup setup = start_model(mode_named("xrc-extended"));
    Rig rig(setup.subject(), 3);
    End& first = rig.connect(0, 1, rig.data_attributes());
    rig.stream({&first}, 10, varied_size);
    End& second = rig.connect(0, 2, rig.data_attributes());
    first.other->pair.reset();
    first.pair.reset();
    rig.stream({&second, second.other}, 40, varied_size);
    expect_text(ordinary_error_of([&] { rig.create(0, 2, rig.data_attributes()); }),
                "one queue pair");
}

// Process 1 does not poll, so its packet buffers run out.
TEST_CASE(srd_sleeper_holds_up_nobody) {
    Mode mode = mode_named("srd-read");
    mode.device.max_work_requests = 32;
    Setup setup = start_model(mode);
    Rig rig(setup.subject(), 3);
    QpAttributes attributes = rig.data_attributes();
    attributes.send_depth = attributes.receive_depth = 100;
    End& to_sleeper = rig.connect(0, 1, attributes);
    End& to_other = rig.connect(0, 2, attributes);
    while (to_sleeper.try_send({40, 5000})) continue;
    to_sleeper.ring();
    for (int i = 0; i < 20; ++i) {
        EXPECT(to_other.try_send({40, 5000}), "no room to send");
        to_other.ring();
        rig.wait_polling(0, "the other peer", [&] {
            rig.poll(2);
            return to_other.other->try_receive();
        });
    }
    EXPECT(model::counts().receiver_not_ready > 0 && to_sleeper.pair->retired() < 100,
           "the sleeper never ran out");
    rig.receive_all(*to_sleeper.other);
}

TEST_CASE(staging_is_bounded_and_fair) {
    Setup setup = start_model(mode_named("rc-classic"));
    setup.options.staging_bytes = 0;
    Rig rig(setup.subject(), 3);
    End& first = rig.connect(0, 1, rig.data_attributes());
    End& second = rig.connect(0, 2, rig.data_attributes());
    model::hold(true);
    while (first.try_send({40, 4000})) continue;
    EXPECT(first.sent < first.attributes.send_depth, "the pool grew past its limit");
    EXPECT(second.try_send({40, 4000}), "one peer's backlog stopped another");
    model::hold(false);
    rig.stream({&first, &second}, 50, varied_size);
}

}  // namespace

}  // namespace qpchain::verbs_test
