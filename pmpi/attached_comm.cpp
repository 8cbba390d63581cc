#include "pmpi/attached_comm.hpp"

#include <numeric>

#include "core/request.hpp"
#include "pmpi/job.hpp"

namespace qpchain::pmpi {
namespace {

// Nothing if the key is absent, or is neither true nor false.
std::optional<bool> info_flag(MPI_Info info, const char* key) {
    char text[MPI_MAX_INFO_VAL + 1] = "";
    int found = 0;
#if MPI_VERSION >= 4
    int length = sizeof text;
    PMPI_Info_get_string(info, key, &length, text, &found);
#else
    PMPI_Info_get(info, key, MPI_MAX_INFO_VAL, text, &found);
#endif
    if (found == 0) return std::nullopt;
    try {
        bool value = false;
        flag_parameter(key, value, "").parse(text);
        return value;
    } catch (const Error& error) {
        print_line(cat("ignoring the info key ", key, " = \"", text, "\": ", error.what()));
        return std::nullopt;
    }
}

int error_class_of(Outcome outcome) {
    if (outcome == Outcome::mismatch) return MPI_ERR_NOT_SAME;
    if (outcome == Outcome::bad_arguments) return MPI_ERR_ARG;
    return outcome == Outcome::out_of_memory ? MPI_ERR_NO_MEM : MPI_ERR_OTHER;
}

}  // namespace

AttachedComm::AttachedComm(Job& job, MPI_Comm handle)
    : job_(job), handle_(handle), admission_(job.library, handle) {
    if (is_inter(handle)) pass_all_on("intercommunicator");
}

void AttachedComm::read_info(MPI_Info info, bool is_new) {
    if (is_new && !info_flag(info, "qpchain_enable").value_or(true)) pass_all_on(nullptr);
    is_reproducible_ = info_flag(info, "qpchain_reproducible").value_or(is_reproducible_);
    if (team_) team_->set_reproducible(is_reproducible_);
}

std::string AttachedComm::name() const {
    char text[MPI_MAX_OBJECT_NAME] = "";
    int length = 0;
    PMPI_Comm_get_name(handle_, text, &length);
    return text;
}

bool AttachedComm::errors_are_fatal() const {
    const Owned<MPI_Errhandler, PMPI_Errhandler_free> handler("find an error handler",
                                                              PMPI_Comm_get_errhandler, handle_);
    return handler == MPI_ERRORS_ARE_FATAL;
}

void AttachedComm::list_neighbours(Call& call) const {
    call.sources = admission_.neighbours().sources;
    call.destinations = admission_.neighbours().destinations;
    call.cartesian = admission_.neighbours().cartesian;
}

void AttachedComm::pass_all_on(const char* reason) {
    passes_all_on_ = true;
    reason_ = reason;
}

int AttachedComm::pass_on(qpchain_collective collective, const char* reason) {
    if (reason != nullptr) job_.count_fallback(collective, Form::blocking, reason);
    return passed_on;
}

// False if a rank is of another job. Each rank of that job then finds the same of this one.
bool AttachedComm::find_world_ranks() {
    const OwnedGroup own("find a communicator's group", PMPI_Comm_group, handle_);
    const OwnedGroup world("find the job's group", PMPI_Comm_group, job_.comm);
    world_ranks_.resize(static_cast<std::size_t>(admission_.size()));
    std::iota(world_ranks_.begin(), world_ranks_.end(), 0);
    // Translating can take a time that grows with the square of the size.
    int likeness = MPI_UNEQUAL;
    PMPI_Group_compare(own, world, &likeness);
    if (likeness == MPI_IDENT) return true;
    const std::vector<int> ranks = world_ranks_;
    require_success(PMPI_Group_translate_ranks(own, admission_.size(), ranks.data(), world,
                                               world_ranks_.data()),
                    "translate ranks");
    return std::ranges::count(world_ranks_, MPI_UNDEFINED) == 0;
}

// Every rank is in the same blocking collective, so one more in front of it matches.
void AttachedComm::make_team() {
    if (!find_world_ranks()) return pass_all_on("several_jobs");
    struct {
        std::uint64_t name;
        std::uint64_t has_gpu;
    } vote{admission_.rank() == 0 ? job_.new_communicator_name() : 0,
           job_.library.gpu().look() ? 1U : 0U};
    // Not the nonblocking form, which Open MPI could match with one of MPI_Comm_idup's own.
    require_success(PMPI_Allreduce(MPI_IN_PLACE, &vote, 2, MPI_UINT64_T, MPI_BOR, handle_),
                    "agree on a name for a communicator");
    if (vote.has_gpu != 0) {
        job_.explain_gpu();
        return pass_all_on("gpu");
    }
    const auto is_remote = [this](int rank) {
        return !job_.library.locate(static_cast<PeerId>(rank)).same_node;
    };
    if (std::ranges::any_of(world_ranks_, is_remote)) most_bytes_ = job_.most_bytes_between_nodes;
    team_.emplace(
        job_.context, static_cast<const Communicator&>(*this),
        Identity{vote.name | Identity::never_reused, this, admission_.rank(), admission_.size()});
    world_ranks_ = std::vector<int>();
    if (is_reproducible_) team_->set_reproducible(true);
    takes_every_call_ = most_bytes_ == UINT64_MAX && !job_.library.gpu().is_watching();
}

// A runtime that is loaded after the ranks have agreed cannot make this rank alone pass calls on.
// From now on the library packs and unpacks its buffers, whose addresses cached plans would use.
void AttachedComm::notice_gpu() {
    suspects_buffers_ = true;
    team_->set_reproducible(is_reproducible_);
    job_.explain_late_gpu();
}

int AttachedComm::check_and_run(const qpchain_arguments& arguments) {
    if (!team_) make_team();
    if (passes_all_on_) return pass_on(arguments.collective, reason_);
    // The library's sum would have other bits.
    const bool must_stay =
        arguments.op != 0 && (is_reproducible_ || job_.context.settings().reproducible);
    if (most_bytes_ != UINT64_MAX && !must_stay &&
        admission_.agreed_bytes(arguments).value_or(UINT64_MAX) > most_bytes_)
        return pass_on(arguments.collective, "pass_on_bytes");
    if (!suspects_buffers_ && job_.library.gpu().look()) notice_gpu();
    return run(arguments);
}

int AttachedComm::run(const qpchain_arguments& arguments) {
    const Outcome outcome = Request::outcome_of(
        team_->context(), [&]() __attribute__((always_inline)) { return team_->run(arguments); });
    if (outcome == Outcome::success) [[likely]]
        return MPI_SUCCESS;
    if (outcome == Outcome::passed_down) return passed_down;
    // The handler may free the communicator, and this object with it.
    const int error = error_class_of(outcome);
    PMPI_Comm_call_errhandler(handle_, error);
    return error;
}

}  // namespace qpchain::pmpi
