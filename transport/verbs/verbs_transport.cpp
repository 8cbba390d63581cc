#include "transport/verbs/verbs_transport.hpp"

#include <algorithm>
#include <unordered_map>

#include "transport/verbs/offload_device.hpp"
#include "transport/verbs/probe.hpp"
#include "transport/verbs/srd_queue_pair.hpp"
#include "transport/verbs/striping.hpp"
#include "transport/verbs/xrc.hpp"

namespace qpchain {
namespace verbs {
namespace {

using Warn = std::function<void(const std::string&)>;

// All copies together warn once, since a process's ports have the same cause for it.
Warn only_once(Warn warn) {
    return [shared = std::make_shared<Warn>(std::move(warn))](const std::string& text) {
        if (const Warn first = std::exchange(*shared, nullptr)) first(text);
    };
}

std::size_t equal_ports(const std::vector<Port>& ports) {
    return static_cast<std::size_t>(
        std::ranges::count_if(ports, [](const Port& port) { return port.summary.equals_chosen; }));
}

class VerbsTransport final : public Transport {
public:
    VerbsTransport(const VerbsOptions& options, std::uint8_t most_rails, Port port,
                   std::vector<Port> other_ports, std::shared_ptr<QpBudget> budget,
                   MemoryWatcher* watcher, const Warn& warn)
        : resources_(options, std::move(port), std::move(budget), watcher, warn, counters_),
          other_ports_(std::move(other_ports)),
          watcher_(watcher),
          warn_(warn) {
        const auto& srd = resources_.srd;
        if (srd) srd_.emplace(resources_);
        capabilities_.shared_receives = !srd && resources_.device.limits().max_srq > 0;
        capabilities_.remote_write = !srd || srd->reads || srd->writes;
        capabilities_.needs_probing = true;
        capabilities_.most_rails = most_rails;
        capabilities_.is_equal_port = !srd && resources_.device.port().summary.equals_chosen;
        capabilities_.has_equal_port = !srd && equal_ports(other_ports_) > 0;
    }

    // Rails are RC queue pairs to each peer, which a job that is all XRC has chosen to do without.
    void expect_roles(std::uint32_t roles) override {
        if (srd_) return;
        if (roles == 0) {
            capabilities_.most_rails = 1;
            return;
        }
        resources_.budget->keep_for_each_peer(roles, resources_.device.options().rails - 1U);
    }

    std::string_view name() const override { return "verbs"; }

    std::string describe() const override {
        const Device& device = resources_.device;
        const VerbsPort& port = device.port().summary;
        return cat(device.name(), ", ", port.link, ", GID ", port.gid_index, ", MTU ",
                   device.identity().mtu, ", ", describe_mode());
    }

    Blob identity() const override {
        Blob blob = blob_of(resources_.device.identity());
        append(blob, bytes_of(transfers()));
        return blob;
    }

    void add_peer(PeerId peer, Bytes identity) override {
        const Identity port = compatible_port(identity);
        resources_.budget->admit(peer, static_cast<std::uint32_t>(rails_.to(peer).size()));
        peers_[peer] = {peer, port};
    }

    void add_rail(PeerId peer, Transport& port, Bytes identity) override {
        auto& other = dynamic_cast<VerbsTransport&>(port);
        rails_.add({&other.resources_, {peer, other.compatible_port(identity)}});
    }

    std::unique_ptr<PathProbe> create_probe(PeerId peer, Bytes identity) override {
        const Identity port = compatible_port(identity);
        return srd_ ? make_srd_probe(resources_, *srd_, port)
                    : make_rc_probe(resources_, {peer, port});
    }

    std::vector<std::unique_ptr<Transport>> open_other_ports() override {
        std::vector<std::unique_ptr<Transport>> opened;
        for (const Port& port : other_ports_) {
            try {
                opened.push_back(std::make_unique<VerbsTransport>(
                    resources_.device.options(), capabilities_.most_rails, reopen(port),
                    std::vector<Port>(), resources_.budget, watcher_, warn_));
            } catch (const Error&) {
                // Nobody asked for this port, so its faults only leave it out.
            }
        }
        return opened;
    }

    std::unique_ptr<ReceiveQueue> create_receive_queue(const QpAttributes& attributes) override {
        if (srd_) return make_srd_receive_queue(resources_, attributes);
        ibv_xrcd* domain = attributes.mode == ReceiveMode::xrc ? xrc().handle() : nullptr;
        return std::make_unique<VerbsReceiveQueue>(resources_, attributes, domain);
    }

    std::unique_ptr<QueuePair> create_queue_pair(PeerId peer, const QpAttributes& attributes,
                                                 ReceiveQueue& receives) override {
        const auto known = peers_.find(peer);
        if (known == peers_.end()) throw Error(cat("verbs does not know peer ", peer));
        if (attributes.send_depth == 0) throw Error("a send queue needs a depth of at least 1");
        if (srd_)
            return make_srd_queue_pair(resources_, *srd_, known->second, attributes, receives);
        auto& queue = dynamic_cast<VerbsReceiveQueue&>(receives);
        auto first = attributes.mode == ReceiveMode::xrc
                         ? xrc().make_queue_pair(known->second, attributes, queue)
                         : make_rc_queue_pair(resources_, known->second, attributes, queue);
        return rails_.stripe(std::move(first), peer, attributes);
    }

    MemoryHandle register_memory(Bytes memory, Access access) override {
        if (!capabilities_.remote_write) return nullptr;
        return rails_.extend(resources_.cache.acquire(memory, access), memory, access);
    }

    OffloadDevice* offload() override { return &offload_; }

    bool poll(std::vector<PeerId>& ready_peers) override {
        const bool any = resources_.completions.poll();
        if (srd_) srd_->after_poll();
        resources_.cache.drop_released();
        if (resources_.ready_peers.empty()) return any;
        ready_peers.insert(ready_peers.end(), resources_.ready_peers.begin(),
                           resources_.ready_peers.end());
        resources_.ready_peers.clear();
        return true;
    }

    bool port_is_down() override { return resources_.completions.port_is_down(); }
    std::string outage_failure(std::chrono::milliseconds waited) override {
        return resources_.completions.outage_failure(static_cast<std::uint64_t>(waited.count()));
    }

    bool arm() override { return resources_.completions.arm() && resources_.ready_peers.empty(); }
    int wake_descriptor() const override { return resources_.completions.wake_descriptor(); }
    void quiesce() override { resources_.quiesced = true; }

private:
    // Generations of EFA differ in this, and both ends of a write must agree.
    enum class Transfers : std::uint8_t { none, reads, writes };

    Transfers transfers() const {
        const auto& srd = resources_.srd;
        if (!srd || srd->writes) return Transfers::writes;
        return srd->reads ? Transfers::reads : Transfers::none;
    }

    Identity compatible_port(Bytes identity) const {
        const Identity port = resources_.device.reachable(identity);
        if (take<Transfers>(identity) != transfers() || !identity.empty()) {
            throw Error(
                cat("the peer's verbs identity is malformed, or its device moves large "
                    "buffers in another way than ",
                    resources_.device.name()));
        }
        return port;
    }

    const char* describe_mode() const {
        if (srd_) {
            return transfers() == Transfers::writes  ? "SRD with RDMA write"
                   : transfers() == Transfers::reads ? "SRD with RDMA read"
                                                     : "SRD without RDMA";
        }
        switch (resources_.posting) {
            case VerbsPosting::mlx5: return "mlx5 direct posting";
            case VerbsPosting::extended: return "extended posting";
            default: return "classic posting";
        }
    }

    XrcDomain& xrc() { return xrc_ ? *xrc_ : xrc_.emplace(resources_); }

    Resources resources_;
    VerbsOffloadDevice offload_{resources_};
    std::vector<Port> other_ports_;
    MemoryWatcher* watcher_;
    Warn warn_;
    std::unordered_map<PeerId, RemotePort> peers_;
    Rails rails_;
    std::optional<XrcDomain> xrc_;
    std::optional<SrdEndpoint> srd_;
};

}  // namespace
}  // namespace verbs

std::unique_ptr<Transport> open_verbs_transport(const VerbsOptions& options, MemoryWatcher* watcher,
                                                std::function<void(const std::string&)> warn) {
    std::vector<verbs::Port> ports = verbs::usable_ports(options);
    verbs::Port chosen = std::move(ports.front());
    ports.erase(ports.begin());
    auto budget = std::make_shared<verbs::QpBudget>(verbs_budget(options, chosen.summary));
    // The first is what all ranks agree on, and the second what this one has the ports for.
    const std::uint8_t most_rails = options.protocol == VerbsProtocol::srd ? 1 : options.rails;
    VerbsOptions fitted = options;
    fitted.rails =
        static_cast<std::uint8_t>(std::min<std::size_t>(most_rails, 1 + verbs::equal_ports(ports)));
    return std::make_unique<verbs::VerbsTransport>(fitted, most_rails, std::move(chosen),
                                                   std::move(ports), std::move(budget), watcher,
                                                   verbs::only_once(std::move(warn)));
}

std::vector<VerbsPort> survey_verbs_ports(const VerbsOptions& options) {
    std::vector<VerbsPort> summaries;
    for (verbs::Port& port : verbs::survey_ports(options))
        summaries.push_back(std::move(port.summary));
    return summaries;
}

}  // namespace qpchain
