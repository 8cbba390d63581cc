#include "core/profile/profile.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

constexpr const char* profile_format = "qpchain profile";

double amount_in(const nlohmann::json& object, const char* name) {
    const auto amount = object.at(name).get<double>();
    if (amount < 0 || amount > 1e30) throw Error(cat("\"", name, "\" is out of range"));
    return amount;
}

template <class Number>
Number count_in(const nlohmann::json& object, const char* name) {
    const nlohmann::json& count = object.at(name);
    if (!count.is_number_unsigned() ||
        count.get<std::uint64_t>() > std::numeric_limits<Number>::max())
        throw Error(cat("\"", name, "\" is not a whole number in range"));
    return count.get<Number>();
}

Profile profile_in(const nlohmann::json& file) {
    if (!file.is_object() || file.value("format", "") != profile_format)
        throw Error("it is not a profile of qpchain's");
    if (const auto version = count_in<std::uint32_t>(file, "version");
        version != Profile::format_version) {
        throw Error(cat("it has format version ", version, ", and this release reads version ",
                        Profile::format_version));
    }
    Profile profile;
    profile.unexamined_calls = count_in<std::uint64_t>(file, "unexamined_calls");
    for (const nlohmann::json& each : file.at("communicators")) {
        profile.communicators[each.at("id")] = {each.at("name"),
                                                count_in<std::uint32_t>(each, "size"),
                                                count_in<std::uint32_t>(each, "world_rank")};
    }
    for (const nlohmann::json& each : file.at("calls")) {
        const Profile::Kind kind{each.at("collective"), count_in<std::uint64_t>(each, "size_class"),
                                 each.at("communicator"), each.at("algorithm"),
                                 each.at("executor")};
        if (!profile.communicators.contains(kind.communicator))
            throw Error("a call names a communicator that is not listed");
        profile.calls[kind] = {count_in<std::uint32_t>(each, "ranks"),
                               amount_in(each, "calls"),
                               amount_in(each, "bytes"),
                               amount_in(each, "least_seconds"),
                               amount_in(each, "mean_seconds"),
                               amount_in(each, "most_seconds"),
                               amount_in(each, "waiting_seconds")};
    }
    for (const nlohmann::json& each : file.at("ranks")) {
        profile.processes.push_back(
            {count_in<std::uint32_t>(each, "world_rank"), each.at("host"),
             amount_in(each, "seconds"), amount_in(each, "collective_seconds"),
             amount_in(each, "waiting_seconds"), amount_in(each, "late_seconds")});
    }
    if (profile.processes.empty()) throw Error("it lists no ranks");
    return profile;
}

}  // namespace

void Profile::merge(const Profile& other) {
    communicators.insert(other.communicators.begin(), other.communicators.end());
    processes.insert(processes.end(), other.processes.begin(), other.processes.end());
    unexamined_calls = std::max(unexamined_calls, other.unexamined_calls);
    for (const auto& [kind, theirs] : other.calls) {
        const auto [entry, is_new] = calls.try_emplace(kind, theirs);
        if (is_new) continue;
        Calls& ours = entry->second;
        ours.ranks += theirs.ranks;
        for (double Calls::*mean :
             {&Calls::calls, &Calls::bytes, &Calls::mean_seconds, &Calls::waiting_seconds})
            ours.*mean += (theirs.*mean - ours.*mean) * theirs.ranks / ours.ranks;
        ours.least_seconds = std::min(ours.least_seconds, theirs.least_seconds);
        ours.most_seconds = std::max(ours.most_seconds, theirs.most_seconds);
    }
}

std::vector<Profile::Process> Profile::latest() const {
    std::vector<Process> worst(std::min<std::size_t>(processes.size(), 5));
    std::ranges::partial_sort_copy(processes, worst, std::greater(), &Process::late_seconds,
                                   &Process::late_seconds);
    const double least = worst.empty() ? 0 : std::max(worst.front().late_seconds / 10, 1e-6);
    std::erase_if(worst, [least](const Process& process) { return process.late_seconds < least; });
    return worst;
}

double Profile::mean_of(double Process::*seconds) const {
    double total = 0;
    for (const Process& process : processes) total += process.*seconds;
    return total / static_cast<double>(processes.size());
}

std::string format_profile(const Profile& profile) {
    using Json = nlohmann::json;
    Json file{{"format", profile_format},
              {"version", Profile::format_version},
              {"unexamined_calls", profile.unexamined_calls},
              {"communicators", Json::array()},
              {"calls", Json::array()},
              {"ranks", Json::array()}};
    for (const auto& [id, each] : profile.communicators) {
        file["communicators"].push_back({{"id", id},
                                         {"name", each.name},
                                         {"size", each.size},
                                         {"world_rank", each.world_rank}});
    }
    for (const auto& [kind, each] : profile.calls) {
        file["calls"].push_back({{"collective", kind.collective},
                                 {"communicator", kind.communicator},
                                 {"size_class", kind.size_class},
                                 {"algorithm", kind.algorithm},
                                 {"executor", kind.executor},
                                 {"ranks", each.ranks},
                                 {"calls", each.calls},
                                 {"bytes", each.bytes},
                                 {"least_seconds", each.least_seconds},
                                 {"mean_seconds", each.mean_seconds},
                                 {"most_seconds", each.most_seconds},
                                 {"waiting_seconds", each.waiting_seconds}});
    }
    for (const Profile::Process& each : profile.processes) {
        file["ranks"].push_back({{"world_rank", each.world_rank},
                                 {"host", each.host},
                                 {"seconds", each.seconds},
                                 {"collective_seconds", each.collective_seconds},
                                 {"waiting_seconds", each.waiting_seconds},
                                 {"late_seconds", each.late_seconds}});
    }
    // A communicator's name may be any bytes.
    return file.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Profile parse_profile(const std::string& text) {
    try {
        return profile_in(nlohmann::json::parse(text, nullptr, true, true));
    } catch (const nlohmann::json::exception& error) {
        const std::string_view what = error.what();
        throw Error(std::string(what.substr(what.find("] ") + 2)));
    }
}

}  // namespace qpchain
