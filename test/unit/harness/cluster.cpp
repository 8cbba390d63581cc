#include "test/unit/harness/cluster.hpp"

#include <numeric>

#include "collectives/topology.hpp"
#include "transport/pml/pml_transport.hpp"

namespace qpchain::unit {

std::string_view name_of(Medium medium) {
    return std::array{"wires", "shm", "pml", "device"}[static_cast<std::size_t>(medium)];
}

ClusterOptions random_cluster(PeerId size, std::vector<Medium> media, std::uint64_t seed) {
    Dice dice(mix(seed, size));
    ClusterOptions options{.size = size, .seed = dice.roll(), .media = std::move(media)};
    options.engine.run_ahead = dice.one_of({1024U, 8192U, 262144U});
    options.engine.unexpected_bytes = dice.one_of({65536U, 1U << 25});
    options.engine.oversubscribed = !dice.one_in(4);
    options.table.bulk_fragment = dice.one_of({4096U, 4099U, 20000U, 524288U});
    options.wires = random_wire_options(dice);
    options.shm.attach = !dice.one_in(3);
    // Everyone, nobody, or all but one.
    const std::uint32_t absent = dice.one_of({size, size, size, size + 1, dice.below(size)});
    if (!options.media.empty() && options.media.front() == Medium::shm && absent <= size)
        options.joins_board = [absent](PeerId process) { return process != absent; };
    if (dice.one_in(4)) return options;

    std::vector<std::string> entries;
    for (std::size_t role = 0; role < role_count; ++role) {
        const std::uint32_t rd_num = dice.one_of({2U, 2U, 3U, 5U, 16U});
        const std::uint32_t bytes = static_cast<Role>(role) == Role::regular
                                        ? dice.one_of({128U, 333U, 4096U, 40000U})
                                        : control_message_bytes;
        const std::uint32_t rd_low = 1 + dice.below(rd_num - 1);
        const std::uint32_t rd_win = 2 + dice.below(rd_num - 1);
        entries.push_back(
            cat("P,", bytes, ',', rd_num, ',', rd_low, ',', rd_win, ',', 1 + dice.below(2)));
    }
    apply_receive_queues(options.table, join(entries, ":"));
    return options;
}

std::string rank_in_messages(Rank rank) {
    return cat("rank ", rank, " (world rank ", rank, ", host node0, PID ", 100 + rank, ")");
}

Process::Process(Cluster& cluster, PeerId self)
    : cluster_(cluster),
      self_(self),
      oob_(cluster.oob_network(), self),
      engine_(cluster.options().engine, network_setup(), *this) {
    if (cluster.options().progress_thread)
        engine_.enable_progress_thread([] { return ThreadPlacement{}; });
}

Process::~Process() {
    engine_.shut_down();
}

NetworkSetup Process::network_setup() {
    const ClusterOptions& options = cluster_.options();
    NetworkSetup setup{.self = self_,
                       .job_size = options.size,
                       .table = options.table,
                       .agreed_settings = "first=1\nsecond=2\n"};
    for (const Medium medium : options.media) {
        const auto open = [this, medium, &options](OobQueue& oob) {
            if (medium == Medium::wires) return cluster_.wires().open(self_);
            if (medium == Medium::shm) return open_shm_transport(options.shm);
            return medium == Medium::pml ? open_pml_transport(oob) : options.open_device(self_);
        };
        setup.transports.push_back({.name = name_of(medium),
                                    .open = open,
                                    .same_node_only = medium == Medium::shm,
                                    .has_receive_modes = medium == Medium::device,
                                    .may_offload = medium == Medium::device});
    }
    if (options.engine.offload == Offload::nic)
        setup.trace = [this](const std::string& line) { traced += line + '\n'; };
    if (options.adjust) options.adjust(setup);
    return setup;
}

bool Process::take_turn() {
    const HeapScope watched(true);
    return engine_.progress();
}

std::shared_ptr<Stream> Process::open_stream(std::uint64_t key, const Members& members, Form form) {
    const Engine::Guard guard(engine_);
    return streams_[key].stream = guard.open_stream(key, members, form);
}

Plan& Process::make_plan(Chain chain, const CallTraits& traits, std::uint64_t stream_key) {
    const Engine::Guard guard(engine_);
    OpenStream& open = streams_.at(stream_key);
    std::shared_ptr<Plan>& plan = open.plans.emplace_back();
    const HeapScope watched(true);
    plan = guard.bind(std::move(chain), traits, open.stream);
    return *plan;
}

void Process::close_stream(std::uint64_t key) {
    Engine::Guard(engine_).close_stream(stream(key));
    engine_.send_notices();
}

Plan& Process::offer_to_nic(Plan& plan, NicPrograms programs, const Operands& buffers) {
    Engine::Guard guard(engine_);
    Stream& stream = *static_cast<HostPlan&>(plan).stream;
    std::shared_ptr<Plan>& offered = streams_.at(stream.key).plans.emplace_back();
    offered = guard.nic().bind(plan.shared_from_this(), std::move(programs));
    if (stream.form == Form::persistent) {
        engine_.agree(guard, stream,
                      {plan.traits.collective, std::static_pointer_cast<NicPlan>(offered), buffers},
                      false);
    }
    return *offered;
}

std::string Process::printed() const {
    const std::lock_guard lock(printing_);
    return printed_;
}

EngineCounters Process::counters() {
    return Engine::Guard(engine_).counters();
}

std::string_view Process::transport_to(PeerId peer, Role role) {
    const Engine::Guard guard(engine_);
    const Channel& channel = guard.network().endpoint_to(peer).channel(role);
    return channel.is_open() ? channel.interface().source().name : "none";
}

Traffic Process::traffic(Role role) {
    const Engine::Guard guard(engine_);
    Traffic total;
    for (const std::unique_ptr<Endpoint>& endpoint : guard.network().endpoints()) {
        total.messages += endpoint->channel(role).traffic().messages;
        total.bytes += endpoint->channel(role).traffic().bytes;
    }
    return total;
}

std::uint64_t Process::posts_read() {
    const Engine::Guard guard(engine_);
    return guard.board() != nullptr ? guard.board()->reads : 0;
}

PeerLocation Process::locate(PeerId peer) {
    const PeerId per_node = cluster_.options().ranks_per_node;
    return {cat("node", peer / per_node), peer / per_node == self_ / per_node, 100 + peer};
}

TopologyDigest Process::digest_topology() {
    const auto& topology_of = cluster_.options().topology_of;
    return topology_of ? topology_of(self_) : TopologyDigest{};
}

void Process::progress() {
    engine_.on_runtime_progress();
    const HeapScope unwatched(false);
    if (while_waiting) while_waiting();
}

void Process::print(std::string_view line) {
    const HeapScope unwatched(false);
    const std::lock_guard lock(printing_);
    printed_ += cat(line, '\n');
}

Cluster::Cluster(ClusterOptions options)
    : options_(std::move(options)),
      oob_network_(options_.size, mix(options_.seed, 1)),
      wires_(options_.wires, mix(options_.seed, 2)) {
    for (PeerId self = 0; self < options_.size; ++self) processes_.emplace_back(*this, self);
    for (PeerId first = 0; options_.joins_board && first < size();
         first += options_.ranks_per_node) {
        std::vector<PeerId> node(std::min(options_.ranks_per_node, size() - first));
        std::iota(node.begin(), node.end(), first);
        const shm::BoardAddress address =
            board_files_.emplace_back(options_.shm.directory).address();
        for (const PeerId self : node) {
            if (options_.joins_board(self))
                Engine::Guard(processes_[self].engine()).join_board(options_.shm, address, node);
        }
    }
}

void Cluster::place(std::vector<Call>& calls, const std::vector<PeerId>& members) const {
    if (board_files_.size() < 2) return;
    std::vector<std::uint32_t> nodes;
    nodes.reserve(members.size());
    for (const PeerId member : members) nodes.push_back(member / options_.ranks_per_node);
    const auto topology =
        std::make_shared<const Topology>(nodes, std::vector<Locality>(nodes.size()));
    for (Call& call : calls) call.topology = topology;
}

void Cluster::move_media() {
    wires_.step();
    if (options_.move_device) options_.move_device();
}

std::string Cluster::printed() const {
    std::string text;
    for (const Process& process : processes_) text += process.printed();
    return text;
}

}  // namespace qpchain::unit
