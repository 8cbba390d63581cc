#include "transport/verbs/xrc.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <algorithm>

namespace qpchain::verbs {
namespace {

// An initiator serves a node's ranks, of which only a few are busy at once.
constexpr std::uint32_t initiator_depth_factor = 4;

class FileLock : Immovable {
public:
    explicit FileLock(const FileDescriptor& file) : file_(file.get()) {
        while (flock(file_, LOCK_EX) != 0) {
            if (errno != EINTR) throw system_failure("locking the XRC domain's file");
        }
    }
    ~FileLock() { flock(file_, LOCK_UN); }

private:
    int file_;
};

FileDescriptor open_domain_file(const Device& device) {
    const Identity& self = device.identity();
    const std::string path = cat(device.options().node_directory, "/qpchain-xrc-", self.node);
    FileDescriptor file(self.node == self.process
                            ? memfd_create("qpchain-xrc", MFD_CLOEXEC)
                            : open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!file) throw system_failure("opening " + path);
    return file;
}

std::uint64_t xrc_key(std::uint64_t owner, const QpAttributes& attributes) {
    std::uint64_t key = mix(owner, attributes.bulk ? 1 : 0);
    for (const char letter : attributes.label) key = mix(key, static_cast<unsigned char>(letter));
    return key;
}

}  // namespace

class XrcDomain::Pair final : public ReliableQueuePair {
public:
    Pair(XrcDomain& domain, const RemotePort& peer, const QpAttributes& attributes,
         VerbsReceiveQueue& receives)
        : ReliableQueuePair(domain.resources_, peer, attributes, receives),
          domain_(domain),
          key_(xrc_key(peer.identity.process, attributes)),
          initiator_(domain.initiator_for(peer, attributes)),
          target_(domain.target_for(key_, attributes.bulk)) {
        if (const int code = ibv_get_srq_num(receives.shared_queue(), &address_.channel)) {
            throw resources_.device.failure("ibv_get_srq_num", code);
        }
        start(initiator_.sends, target_);
    }

    // A transfer on a shared connection can be stopped only by breaking it for the whole node.
    ~Pair() override {
        const bool reading = retired_ != posted_;
        broken_ = true;
        if (abandons_bulk()) halt(target_);
        try {
            if (reading) sends().fail("a write to another rank of the peer's node was abandoned");
            sends().ring();
        } catch (const std::bad_alloc&) {
            halt(sends().pair());
        }
    }

private:
    void connect_to(const Address& remote) override {
        if (initiator_.target && *initiator_.target != remote.receive_qp) {
            throw Error("ranks of the peer's node offer different XRC targets");
        }
        domain_.connect_target(key_, peer_, remote);
        if (!initiator_.target) {
            establish(resources_.device, sends().pair(), peer_.identity, remote.receive_qp, 0,
                      address_.first_psn);
            initiator_.target = remote.receive_qp;
        }
        route_.srq_number = remote.channel;
    }

    XrcDomain& domain_;
    std::uint64_t key_;
    Initiator& initiator_;
    ibv_qp* target_;
};

XrcDomain::XrcDomain(Resources& resources) : resources_(resources) {
    const Device& device = resources.device;
    if ((device.limits().device_cap_flags & IBV_DEVICE_XRC) == 0) throw device.lacks("XRC");
    if (resources.posting == VerbsPosting::mlx5) throw device.lacks("XRC with mlx5 direct posting");
    file_ = open_domain_file(device);
    ibv_xrcd_init_attr attributes{.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                  .fd = file_.get(),
                                  .oflags = O_CREAT};
    domain_.reset(ibv_open_xrcd(device.context(), &attributes));
    if (!domain_ && errno == EOPNOTSUPP) throw device.lacks("XRC");
    if (!domain_) throw device.failure("ibv_open_xrcd", errno);
}

std::unique_ptr<ReliableQueuePair> XrcDomain::make_queue_pair(const RemotePort& peer,
                                                              const QpAttributes& attributes,
                                                              VerbsReceiveQueue& receives) {
    return std::make_unique<Pair>(*this, peer, attributes, receives);
}

XrcDomain::Initiator& XrcDomain::initiator_for(const RemotePort& peer,
                                               const QpAttributes& attributes) {
    Initiator& initiator = initiators_[xrc_key(peer.identity.node, attributes)];
    if (!initiator.sends) {
        const ibv_qp_init_attr_ex shape =
            reliable_shape(resources_.device, IBV_QPT_XRC_SEND,
                           initiator_depth_factor * attributes.send_depth, resources_.posting);
        auto sends =
            std::make_shared<SendQueue>(resources_, resources_.budget->take(), shape,
                                        std::min(attributes.inline_bytes, attributes.buffer_bytes));
        initialize(resources_.device, sends->pair(), 0);
        initiator.sends = std::move(sends);
    }
    if (!initiator.sends->failure().empty()) {
        throw Error("the XRC connection to the peer's node failed: " + initiator.sends->failure());
    }
    return initiator;
}

ibv_qp* XrcDomain::target_for(std::uint64_t key, bool takes_writes) {
    auto& [kept_claim, kept] = targets_[key];
    if (kept) return kept.get();
    Device& device = resources_.device;
    const FileLock lock(file_);
    read_records();
    if (const auto known = records_.find(key); known != records_.end()) {
        ibv_qp_open_attr which{};
        which.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
        which.qp_num = known->second.qp_number;
        which.xrcd = handle();
        which.qp_type = IBV_QPT_XRC_RECV;
        kept.reset(ibv_open_qp(device.context(), &which));
        if (!kept) throw device.failure("ibv_open_qp", errno);
        return kept.get();
    }
    ibv_qp_init_attr_ex shape{};
    shape.qp_type = IBV_QPT_XRC_RECV;
    shape.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    shape.xrcd = handle();
    QpBudget::Claim claim = resources_.budget->take();
    Handle<ibv_qp> target(ibv_create_qp_ex(device.context(), &shape));
    if (!target) throw device.failure("ibv_create_qp_ex", errno);
    initialize(device, target.get(), takes_writes ? IBV_ACCESS_REMOTE_WRITE : 0);
    write_record({.key = key, .qp_number = target->qp_num});
    kept_claim = std::move(claim);
    kept = std::move(target);
    return kept.get();
}

void XrcDomain::connect_target(std::uint64_t key, const RemotePort& peer, const Address& remote) {
    const FileLock lock(file_);
    read_records();
    if (records_[key].connected != 0) return;
    ibv_qp* target = targets_.at(key).pair.get();
    establish(resources_.device, target, peer.identity, remote.send_qp, remote.first_psn, 0);
    write_record({.key = key, .qp_number = target->qp_num, .connected = 1});
}

void XrcDomain::read_records() {
    for (Record record;; bytes_read_ += sizeof record) {
        const ssize_t got =
            pread(file_.get(), &record, sizeof record, static_cast<off_t>(bytes_read_));
        if (got < 0) throw system_failure("reading the XRC domain's file");
        if (got != sizeof record) return;  // part of a record is from a writer that failed
        records_[record.key] = record;
    }
}

void XrcDomain::write_record(const Record& record) {
    errno = ENOSPC;
    if (pwrite(file_.get(), &record, sizeof record, static_cast<off_t>(bytes_read_)) !=
        sizeof record) {
        throw system_failure("writing the XRC domain's file");
    }
}

}  // namespace qpchain::verbs
