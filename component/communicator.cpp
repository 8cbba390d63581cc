#include "component/communicator.hpp"

#include <mpi.h>

#include <algorithm>

namespace qpchain {
namespace {

// Calls share a stream only if every rank starts them in the same order.
enum StreamNumber : std::uint32_t {
    blocking_stream,
    // Open MPI drops these two on a rank whose counts are 0, whatever other ranks pass.
    even_neighbourhood_stream,
    // MPI_Comm_idup issues allreduces of one int from progress, in no order with the user's.
    one_int_stream,
    first_nonblocking_stream,
    first_persistent_stream = first_nonblocking_stream + collective_count,
};

std::uint32_t blocking_stream_of(const qpchain_arguments& arguments) {
    const bool even = arguments.collective == qpchain_neighbor_allgather ||
                      arguments.collective == qpchain_neighbor_alltoall;
    return even ? even_neighbourhood_stream : blocking_stream;
}

std::uint32_t nonblocking_stream_of(const qpchain_arguments& arguments) {
    const bool like_idup = arguments.collective == qpchain_allreduce && arguments.send.count == 1 &&
                           arguments.send.type == MPI_INT &&
                           (arguments.op == MPI_MAX || arguments.op == MPI_MIN);
    return like_idup ? one_int_stream
                     : first_nonblocking_stream + static_cast<std::uint32_t>(arguments.collective);
}

void list_neighbours(ompi_communicator_t* handle, bool sources, int count,
                     std::vector<Rank>& ranks) {
    for (int i = 0; i < count; ++i)
        ranks.push_back(std::max(no_rank, qpchain_ompi_neighbour(handle, sources, i)));
}

// Clears a binding when a call ends, however it ends.
class Clearing {
public:
    explicit Clearing(Binding& binding) : binding_(binding) {}
    Clearing(const Clearing&) = delete;
    Clearing& operator=(const Clearing&) = delete;
    ~Clearing() { binding_.clear(); }

private:
    Binding& binding_;
};

}  // namespace

int error_code_of(Outcome outcome) {
    switch (outcome) {
        case Outcome::success: return MPI_SUCCESS;
        case Outcome::mismatch: return MPI_ERR_NOT_SAME;
        case Outcome::out_of_memory: return MPI_ERR_NO_MEM;
        case Outcome::peer_gave_up:
        case Outcome::link_failed: break;
    }
    return MPI_ERR_OTHER;
}

Communicator::Communicator(Job& job, const qpchain_membership& membership)
    : job_(job), handle_(membership.handle), name_(membership.name), rank_(membership.rank) {
    std::vector<PeerId> peers(static_cast<std::size_t>(membership.size));
    for (int rank = 0; rank < membership.size; ++rank)
        peers[static_cast<std::size_t>(rank)] = qpchain_ompi_process_of(handle_, rank);
    const Engine::Guard guard(job_.engine());
    roster_ = job_.roster_of(std::move(peers));
    key_ = job_.name_communicator(membership.context, *roster_);
}

Communicator::~Communicator() {
    const Engine::Guard guard(job_.engine());
    StreamTable& streams = guard.workspace().streams;
    if (blocking_.stream) streams.close(*blocking_.stream);
    for (const auto& other : others_) {
        if (other.second.stream) streams.close(*other.second.stream);
    }
    // Streams give their memory back to the engine, so they must go under the guard.
    blocking_ = {};
    others_.clear();
    job_.forget(roster_);
}

void Communicator::set_reproducible(bool reproducible) {
    const Engine::Guard guard(job_.engine());
    reproducible_ = reproducible;
    blocking_.plans.forget_keys();
    for (auto& other : others_) other.second.plans.forget_keys();
}

std::string Communicator::name() const {
    return name_[0] != '\0' ? name_
                            : cat("an unnamed communicator of ", roster_->peers.size(), " ranks");
}

Rank Communicator::rank_of(PeerId peer) const {
    const std::vector<PeerId>& peers = roster_->peers;
    return static_cast<Rank>(std::find(peers.begin(), peers.end(), peer) - peers.begin());
}

Communicator::Workbench& Communicator::workbench() {
    if (!workbench_) {
        auto made = std::make_unique<Workbench>();
        made->shape.call.rank = rank_;
        made->shape.call.size = static_cast<Rank>(roster_->peers.size());
        made->shape.call.topology = job_.topology_of(*roster_);
        workbench_ = std::move(made);
    }
    return *workbench_;
}

const Shape& Communicator::shape_of(const qpchain_arguments& arguments, bool reproducible,
                                    Binding& binding) {
    Shape& shape = workbench().shape;
    Call& call = shape.call;
    call.sources.clear();
    call.destinations.clear();
    call.cartesian = false;
    if (is_neighbourhood(static_cast<Collective>(arguments.collective))) {
        const qpchain_neighbourhood neighbourhood = qpchain_ompi_neighbourhood(handle_);
        call.cartesian = neighbourhood.cartesian;
        list_neighbours(handle_, true, neighbourhood.sources, call.sources);
        list_neighbours(handle_, false, neighbourhood.destinations, call.destinations);
    }
    call.reproducible =
        arguments.op != nullptr && (reproducible || reproducible_ || job_.settings().reproducible);
    binding.bind(arguments, shape);
    return shape;
}

Prepared Communicator::prepare(Workspace& workspace, const Shape& shape, Form form,
                               const std::shared_ptr<Stream>& stream) {
    const Algorithm& algorithm = *choose(shape.call, job_.settings().algorithms).algorithm;
    Prepared prepared{nullptr, &job_.tally().calls(shape.call.collective, form, algorithm.name)};
    if (!stream) return prepared;
    prepared.plan = std::make_shared<Plan>(build_chain(shape.call, algorithm), shape.traits, stream,
                                           workspace.network);
    for (const Task& task : prepared.plan->chain.tasks) {
        if (task.kind == TaskKind::send) prepared.bytes_sent += task.bytes;
    }
    return prepared;
}

std::shared_ptr<Plan> Communicator::plan_for(Engine::Guard& guard,
                                             const qpchain_arguments& arguments, Form form,
                                             std::uint32_t stream_number, Binding& binding) {
    CachedStream& cached = cached_stream(stream_number);
    if (!cached.stream)
        cached.stream = guard.workspace().streams.open(mix(key_, stream_number), *this, form);
    const Shape& shape = shape_of(arguments, false, binding);
    PlanCache::Entry* entry = cached.plans.find(shape);
    if (entry != nullptr) {
        ++job_.tally().cache_hits;
    } else {
        const bool skipped = shape.may_be_dropped(form);
        entry = &cached.plans.add(
            shape, prepare(guard.workspace(), shape, form, skipped ? nullptr : cached.stream));
    }
    entry->prepared.count_call(job_.tally());
    // Where there are devices, equal arguments can bring another kind of memory.
    if (entry->prepared.plan && binding.is_plain() && !qpchain_ompi_has_devices()) {
        entry->remember(arguments);
    }
    return entry->prepared.plan;
}

Outcome Communicator::bind_and_run(Engine::Guard& guard, const qpchain_arguments& arguments) {
    const std::uint32_t stream_number = blocking_stream_of(arguments);
    if (stream_number != blocking_stream) {
        if (const Prepared* cached = cached_stream(stream_number).plans.find(arguments)) {
            count_hit(*cached);
            return job_.engine().run(guard, *cached->plan, plain_operands(arguments));
        }
    }
    Binding& binding = workbench().binding;
    const Clearing clearing(binding);
    const std::shared_ptr<Plan> plan =
        plan_for(guard, arguments, Form::blocking, stream_number, binding);
    if (!plan) return Outcome::success;
    // Packing can take long, and other threads need not wait for it.
    const Operands operands = guard.without_lock([&binding] { return binding.before_call(); });
    const Outcome outcome = job_.engine().run(guard, *plan, operands);
    if (outcome == Outcome::success) binding.after_call();
    return outcome;
}

void Communicator::start(const qpchain_arguments& arguments, Binding& binding,
                         Completion& completion) {
    const std::uint32_t stream_number = nonblocking_stream_of(arguments);
    {
        Engine::Guard guard(job_.engine());
        if (const Prepared* cached = cached_stream(stream_number).plans.find(arguments)) {
            count_hit(*cached);
            return job_.engine().start(guard, *cached->plan, plain_operands(arguments), completion);
        }
        if (const std::shared_ptr<Plan> plan =
                plan_for(guard, arguments, Form::nonblocking, stream_number, binding)) {
            binding.retain_objects();
            const Operands operands =
                guard.without_lock([&binding] { return binding.before_call(); });
            return job_.engine().start(guard, *plan, operands, completion);
        }
    }
    binding.clear();
    completion.complete(Outcome::success);
}

Prepared Communicator::prepare_persistent(const qpchain_arguments& arguments, bool reproducible,
                                          Binding& binding) {
    const Engine::Guard guard(job_.engine());
    Workspace& workspace = guard.workspace();
    const Shape& shape = shape_of(arguments, reproducible, binding);
    binding.retain_objects();
    if (shape.may_be_dropped(Form::persistent))
        return prepare(workspace, shape, Form::persistent, nullptr);

    const std::uint64_t number = first_persistent_stream + persistent_requests_++;
    const std::shared_ptr<Stream> stream =
        workspace.streams.open(mix(key_, number), *this, Form::persistent);
    try {
        return prepare(workspace, shape, Form::persistent, stream);
    } catch (...) {
        workspace.streams.close(*stream);
        throw;
    }
}

void Communicator::close_persistent(Prepared& prepared) {
    const Engine::Guard guard(job_.engine());
    if (prepared.plan) guard.workspace().streams.close(*prepared.plan->stream);
    // Under the guard, because a persistent plan holds registered memory.
    prepared = {};
}

}  // namespace qpchain
