#include "transport/verbs/probe.hpp"

#include <algorithm>

#include "transport/verbs/reliable_queue_pair.hpp"

namespace qpchain::verbs {
namespace {

// Eight tries in 1.1 s.
Retries probe_retries(const VerbsOptions& options) {
    Retries retries(options);
    retries.timeout = 15;
    retries.count = 7;
    return retries;
}

// Soft-RoCE has not given up by then, and hardware may stretch its timeouts too. So a probe also
// ends after two to three seconds of polling.
constexpr unsigned most_probe_ticks = 3;
// In haste there is time for one retransmission. Polls count too, because a software device makes
// no progress while this process is kept from the CPU.
constexpr std::uint64_t hasty_milliseconds = 200;
constexpr unsigned hasty_polls = 256;

struct ProbeAddress {
    std::uint32_t qp_number = 0;
    std::uint32_t first_psn = 0;
    std::uint64_t buffer = 0;
    std::uint64_t key = 0;
};

class Probe : public PathProbe, Listener {
public:
    Blob address() const final { return blob_of(own_); }

    void connect(Bytes peer_address) final {
        const auto remote = take<ProbeAddress>(peer_address);
        if (!remote || !peer_address.empty() || (remote->qp_number | remote->first_psn) > 0xffffff)
            throw Error("the peer's verbs address is malformed");
        remote_ = *remote;
        connect_to_remote();
    }

    bool is_answered() final {
        if (!answered_) poll();
        if (answered_) return true;
        if (failure_.empty() && !is_out_of_time()) return false;
        throw Error(cat(resources_.device.name(), " does not reach ", peer_.describe(),
                        " with packets of ", packet_bytes(),
                        " bytes: ", failure_.empty() ? "no answer in time" : failure_));
    }

    void send(bool in_haste) final {
        ticks_ = 0;
        if (in_haste) hasty_deadline_ = now_milliseconds() + hasty_milliseconds;
        post();
    }

protected:
    Probe(Resources& resources, const Identity& peer)
        : Listener(resources.completions), resources_(resources), peer_(peer) {}

    virtual void connect_to_remote() = 0;
    virtual void post() = 0;
    virtual void poll() { resources_.completions.poll(); }

    std::uint32_t packet_bytes() const {
        return std::min(resources_.device.identity().mtu, peer_.mtu);
    }

    Resources& resources_;
    Identity peer_;
    ProbeAddress own_;
    ProbeAddress remote_;
    bool answered_ = false;
    std::string failure_;

private:
    void on_tick(std::uint64_t /*milliseconds*/) final { ++ticks_; }

    bool is_out_of_time() {
        return ticks_ >= most_probe_ticks ||
               (++polls_ >= hasty_polls && now_milliseconds() >= hasty_deadline_);
    }

    unsigned ticks_ = 0;
    unsigned polls_ = 0;
    std::uint64_t hasty_deadline_ = UINT64_MAX;
};

class RcProbe final : public Probe, Sender {
public:
    RcProbe(Resources& resources, const Identity& peer, QpBudget::Claim claim)
        : Probe(resources, peer),
          zeros_(resources.cache, packet_bytes(), IBV_ACCESS_REMOTE_WRITE),
          receive_lease_(resources.completions.lease(1)),
          sends_(resources, std::move(claim), shape(), 0) {
        initialize(resources.device, sends_.pair(), IBV_ACCESS_REMOTE_WRITE);
        sends_.join(*this);
        own_.qp_number = sends_.pair()->qp_num;
        own_.first_psn = mix(resources.device.identity().process, own_.qp_number) & 0xffffff;
        own_.buffer = reinterpret_cast<std::uintptr_t>(zeros_.data());
        own_.key = zeros_.remote_key();
    }
    ~RcProbe() override { sends_.leave(*this); }

private:
    // Nothing is received, but some devices refuse a queue pair with no room for it.
    ibv_qp_init_attr_ex shape() const {
        ibv_qp_init_attr_ex shape =
            reliable_shape(resources_.device, IBV_QPT_RC, 2, resources_.posting);
        shape.recv_cq = receive_lease_.handle();
        shape.cap.max_recv_wr = shape.cap.max_recv_sge = 1;
        return shape;
    }

    void connect_to_remote() override {
        establish(resources_.device, sends_.pair(), peer_, remote_.qp_number, remote_.first_psn,
                  own_.first_psn, probe_retries(resources_.device.options()));
    }

    void post() override {
        const Route route;
        WorkRequest write{.opcode = IBV_WR_RDMA_WRITE,
                          .signalled = true,
                          .remote_key = static_cast<std::uint32_t>(remote_.key),
                          .remote_address = remote_.buffer,
                          .memory = {own_.buffer, packet_bytes(), zeros_.key()},
                          .route = &route};
        sends_.add(write, {.sender = this});
        sends_.ring();
    }

    void on_sent(bool /*staged*/, bool /*ends_write*/) override { answered_ = true; }
    void on_room() override {}
    void on_send_failure(std::string_view cause) override { failure_ = cause; }

    PinnedMemory zeros_;  // both the source of this end's write and the target of the peer's
    CompletionLease receive_lease_;
    SendQueue sends_;
};

class SrdProbe final : public Probe, SrdChannel {
public:
    SrdProbe(Resources& resources, SrdEndpoint& endpoint, const Identity& peer)
        : Probe(resources, peer), endpoint_(endpoint), channel_(endpoint.open_channel(*this)) {
        own_.qp_number = endpoint.qp_number();
    }
    ~SrdProbe() override { endpoint_.close_channel(channel_); }

private:
    void connect_to_remote() override { route_ = endpoint_.route_to(peer_, remote_.qp_number); }

    void post() override {
        const PacketHeader header{.channel = UINT32_MAX};
        const Blob padding(packet_bytes() - sizeof header);
        SrdOperation packet{
            .channel = this, .staged = endpoint_.staging().take(true), .probes = true};
        if (!packet.staged) throw Error(resources_.device.name() + " has no send buffer");
        packet.request = {.opcode = IBV_WR_SEND,
                          .memory = packet.staged.fill(bytes_of(header), padding),
                          .route = &route_};
        endpoint_.queue(packet);
        endpoint_.flush();
    }

    void poll() override {
        Probe::poll();
        endpoint_.after_poll();
    }

    void on_packet(const PacketHeader& /*header*/, Bytes /*body*/) override {}
    void on_done(const SrdOperation& /*operation*/) override { answered_ = true; }
    void on_failure(std::string_view cause) override { failure_ = cause; }
    bool is_broken() const override { return !failure_.empty(); }

    SrdEndpoint& endpoint_;
    std::uint32_t channel_;
    Route route_;
};

}  // namespace

std::unique_ptr<PathProbe> make_rc_probe(Resources& resources, const RemotePort& peer) {
    return std::make_unique<RcProbe>(resources, peer.identity, resources.budget->take(peer.id));
}

std::unique_ptr<PathProbe> make_srd_probe(Resources& resources, SrdEndpoint& endpoint,
                                          const Identity& peer) {
    return std::make_unique<SrdProbe>(resources, endpoint, peer);
}

}  // namespace qpchain::verbs
