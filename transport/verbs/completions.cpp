#include "transport/verbs/completions.hpp"

#include <fcntl.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <bit>

#include "transport/verbs/names.hpp"
#include "transport/verbs/vendors.hpp"

namespace qpchain::verbs {
namespace {

// Devices keep one entry spare and round up to a power of two.
constexpr std::uint32_t first_queue_entries = 1023;
constexpr std::uint32_t polls_between_event_reads = 1024;
constexpr std::uint64_t milliseconds_between_port_checks = 100;
// More than a process can have queues.
constexpr std::uint32_t listener_places = 1U << 24;

void watch_descriptor(int set, int descriptor) {
    epoll_event readable{};
    readable.events = EPOLLIN;
    const int flags = fcntl(descriptor, F_GETFL);
    if (flags < 0 || fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) != 0 ||
        epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &readable) != 0) {
        throw system_failure("watching the events of an RDMA device");
    }
}

}  // namespace

Listener::Listener(Completions& completions) : hub_(completions) {
    if (hub_.free_numbers_.empty()) {
        // So that a destructor need not allocate.
        hub_.free_numbers_.reserve(std::bit_ceil(hub_.listeners_.size() + 1));
        hub_.listeners_.push_back(nullptr);
        hub_.free_numbers_.push_back(static_cast<std::uint32_t>(hub_.listeners_.size() - 1));
    }
    number_ = hub_.free_numbers_.back();
    hub_.free_numbers_.pop_back();
    hub_.listeners_[number_ % listener_places] = this;
}

Listener::~Listener() {
    hub_.listeners_[number_ % listener_places] = nullptr;
    hub_.free_numbers_.push_back(number_ + listener_places);
}

bool breaks(const ibv_async_event& event, const ibv_qp* pair) {
    return (event.event_type == IBV_EVENT_QP_FATAL || event.event_type == IBV_EVENT_QP_REQ_ERR ||
            event.event_type == IBV_EVENT_QP_ACCESS_ERR) &&
           event.element.qp == pair;
}

Completions::Completions(Device& device) : device_(device) {
    channel_.reset(ibv_create_comp_channel(device.context()));
    if (!channel_) throw device.failure("ibv_create_comp_channel", errno);
    wake_ = FileDescriptor(epoll_create1(EPOLL_CLOEXEC));
    if (!wake_) throw system_failure("epoll_create1");
    watch_descriptor(wake_.get(), channel_->fd);
    watch_descriptor(wake_.get(), device.context()->async_fd);
}

CompletionLease Completions::lease(std::uint32_t entries, bool direct) {
    for (const auto& queue : queues_) {
        if (queue->direct_ == direct && queue->entries_ - queue->leased_ >= entries) {
            return {*queue, entries};
        }
    }
    return {add_queue(entries, direct), entries};
}

CompletionQueue& Completions::add_queue(std::uint32_t least, bool direct) {
    const auto most = static_cast<std::uint32_t>(device_.limits().max_cqe);
    if (least > most) {
        throw Error(cat(device_.name(), " has at most ", most, " entries in a completion queue"));
    }
    std::uint32_t entries = std::max(least, first_queue_entries);
    for (const auto& queue : queues_) {
        if (queue->direct_ == direct) entries = std::max(entries, 2 * queue->entries_ + 1);
    }
    entries = std::min(entries, most);

    const auto create = [&](ibv_comp_channel* channel) {
        return Handle<ibv_cq>(
            ibv_create_cq(device_.context(), static_cast<int>(entries), nullptr, channel, 0));
    };
    Handle<ibv_cq> handle = create(channel_.get());
    if (!handle && errno == EOPNOTSUPP && queues_.empty()) {
        channel_.reset();  // early EFA devices have no completion interrupts
        handle = create(nullptr);
    }
    if (!handle) throw device_.pinning_failure("ibv_create_cq", errno);
    queues_.push_back(direct ? own_mlx5_completions(std::move(handle), entries)
                             : std::make_unique<CompletionQueue>(std::move(handle), entries));
    CompletionQueue& queue = *queues_.back();
    queue.direct_ = direct;
    // A thread may be asleep already.
    if (armed_ && channel_) queue.arm();
    return queue;
}

bool Completions::poll() {
    bool any = false;
    for (const auto& queue : queues_) any |= empty_out(*queue, false);
    if (!flushes_.empty()) deliver_flushes();
    if (++polls_ % polls_between_event_reads == 0) {
        any |= read_events();
        tick();
    }
    return any;
}

bool Completions::empty_out(CompletionQueue& queue, bool draining) {
    std::array<ibv_wc, 16> batch;
    // EFA reports an error for the entry of a destroyed queue pair, and loses the rest of a batch.
    const std::span<ibv_wc> room = std::span(batch).first(draining ? 1 : batch.size());
    bool any = false;
    for (std::size_t seen = 0; seen <= queue.entries_; seen += room.size()) {
        const int count = queue.poll(room);
        if (count < 0) {
            if (draining) continue;
            read_events();
            fail_device("ibv_poll_cq failed");
            break;
        }
        for (const ibv_wc& completion : room.first(static_cast<std::size_t>(count))) {
            if (completion.status == IBV_WC_WR_FLUSH_ERR && !draining) {
                flushes_.push_back(completion);
            } else {
                deliver(completion);
            }
            any = true;
        }
        if (static_cast<std::size_t>(count) < room.size()) break;
    }
    return any;
}

void Completions::deliver(const ibv_wc& completion) {
    const std::uint64_t number = completion.wr_id >> 32;
    const std::size_t place = number % listener_places;
    Listener* listener = place < listeners_.size() ? listeners_[place] : nullptr;
    if (listener != nullptr && listener->number_ == number)
        listener->on_completion(completion, static_cast<std::uint32_t>(completion.wr_id));
}

// A flush is only an effect. The error behind it may be in another queue, and must be heard first.
void Completions::deliver_flushes() {
    for (const auto& queue : queues_) empty_out(*queue, false);
    for (const ibv_wc& completion : std::exchange(flushes_, {})) deliver(completion);
}

void Completions::drain() noexcept {
    for (const auto& queue : queues_) {
        for (bool done = false; !done;) {
            try {
                if (!flushes_.empty()) deliver_flushes();
                empty_out(*queue, true);
                done = true;
            } catch (const std::bad_alloc&) {
                done = false;  // only that completion's report is lost
            }
        }
    }
}

bool Completions::read_events() {
    bool any = false;
    while (!device_gone_) {
        ibv_async_event event{};
        errno = 0;
        if (ibv_get_async_event(device_.context(), &event) != 0) {
            if (errno != EIO) break;
            event.event_type = IBV_EVENT_DEVICE_FATAL;  // it was removed
        } else {
            // At once, since destroying a queue waits for this.
            ibv_ack_async_event(&event);
        }
        dispatch(event);
        any = true;
    }
    return any;
}

void Completions::dispatch(const ibv_async_event& event) {
    switch (event.event_type) {
        case IBV_EVENT_DEVICE_FATAL:
            device_gone_ = true;
            // The descriptor would stay readable for ever.
            epoll_ctl(wake_.get(), EPOLL_CTL_DEL, device_.context()->async_fd, nullptr);
            [[fallthrough]];
        case IBV_EVENT_CQ_ERR: fail_device(name_of(event.event_type)); break;
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_PORT_ACTIVE:
            if (event.element.port_num == device_.port().summary.number) {
                port_down_since_ = event.event_type == IBV_EVENT_PORT_ERR ? now_milliseconds() : 0;
            }
            break;
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
        case IBV_EVENT_SRQ_ERR:
        case IBV_EVENT_SRQ_LIMIT_REACHED:
            for (Listener* listener : listeners_) {
                if (listener != nullptr) listener->on_event(event);
            }
            break;
        default: break;  // news, not trouble
    }
}

void Completions::tick() {
    const std::uint64_t now = now_milliseconds();
    if (now - last_tick_ < 1000) return;
    last_tick_ = now;
    for (Listener* listener : listeners_) {
        if (listener != nullptr) listener->on_tick(now);
    }
}

// A process that has not polled for a while has not read its events either.
bool Completions::port_is_down() {
    const std::uint64_t now = now_milliseconds();
    if (port_down_since_ != 0 || now - last_port_check_ >= milliseconds_between_port_checks) {
        last_port_check_ = now;
        read_events();
    }
    return port_down_since_ != 0;
}

std::string Completions::outage_failure(std::uint64_t waited_milliseconds) const {
    if (port_down_since_ == 0) return {};
    const std::uint64_t lasted =
        std::min(waited_milliseconds, now_milliseconds() - port_down_since_);
    return lasted > device_.options().retry_milliseconds() ? name_of(IBV_EVENT_PORT_ERR) : "";
}

void Completions::fail_device(const std::string& cause) {
    for (Listener* listener : listeners_) {
        if (listener != nullptr) listener->on_device_failure(cause);
    }
}

std::string Completions::explain(const ibv_wc& failed) {
    read_events();
    return name_of(failed) + (port_down_since_ != 0 ? " after " + name_of(IBV_EVENT_PORT_ERR) : "");
}

bool Completions::arm() {
    if (channel_) {
        ibv_cq* woken = nullptr;
        void* context = nullptr;
        while (ibv_get_cq_event(channel_.get(), &woken, &context) == 0) {
            ibv_ack_cq_events(woken, 1);
            for (const auto& queue : queues_) {
                if (queue->handle() == woken) queue->on_wake_up();
            }
        }
        armed_ = true;
        for (const auto& queue : queues_) {
            if (const int code = queue->arm()) {
                fail_device(system_failure("ibv_req_notify_cq", code).what());
            }
        }
    }
    const bool events = read_events();
    tick();
    return !events;
}

}  // namespace qpchain::verbs
