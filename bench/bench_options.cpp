#include "bench/bench_options.hpp"

#include <algorithm>
#include <climits>

#include "qpchain_config.h"
#include "support/bytes.hpp"
#include "tools/command_line.hpp"

namespace qpchain::bench {
namespace {

constexpr std::string_view synopsis = R"(Usage: mpirun -n RANKS qpchain-bench [OPTION...] [NAME...]
Times MPI collectives and checks their results.

NAME is a call as MPI spells it (allreduce, iallreduce, allreduce_init) or "all".
The default is barrier and allreduce. A size, such as 16k or 1M, is the vector
of a bcast, reduce, allreduce or scan, and otherwise one rank's block.
)";

const std::vector<std::string_view> type_names{"mpi_char", "mpi_int", "mpi_float", "mpi_double"};
constexpr std::uint64_t largest_size = 16 * GiB;

std::size_t parse_size(std::string_view text) {
    const auto bytes = parse_bytes(text);
    if (!bytes || *bytes > largest_size) throw Error("use sizes such as 8, 16k or 1M, up to 16G");
    return *bytes;
}

std::vector<std::size_t> doubling_sizes(std::string_view range) {
    const auto ends = split(range, ':');
    const std::size_t least = ends.size() == 2 && !ends[0].empty() ? parse_size(ends[0]) : 1;
    const std::size_t most = parse_size(ends.back());
    if (ends.size() > 2 || least > most) throw Error("use MAX or MIN:MAX, the smaller first");
    std::vector<std::size_t> sizes;
    for (std::size_t size = least; size <= most; size = std::max<std::size_t>(1, 2 * size))
        sizes.push_back(size);
    return sizes;
}

std::vector<Form> parse_forms(std::string_view list) {
    std::vector<Form> forms;
    for (const std::string_view name : split(list, ',')) {
        const std::size_t form =
            parse_choice(name, {"blocking", "nonblocking", "persistent", "all"});
        if (form == form_count) return {Form::blocking, Form::nonblocking, Form::persistent};
        forms.push_back(static_cast<Form>(form));
    }
    return forms;
}

// A plain name stands for each of `forms`; one such as iallreduce says its own.
void add_benchmarks(std::vector<Benchmark>& benchmarks, const std::string& name,
                    const std::vector<Form>& forms) {
    const std::size_t before = benchmarks.size();
    // With push_back, GCC 13 warns of an overflow that cannot happen.
    const auto add = [&](Benchmark benchmark) { benchmarks.emplace_back() = benchmark; };
    for (std::size_t i = 0; i < collective_count; ++i) {
        const auto collective = static_cast<Collective>(i);
        if (name == "all" || name == name_of(collective))
            for (const Form form : forms) add({collective, form});
        for (const Form form : {Form::nonblocking, Form::persistent})
            if (name == name_of(collective, form)) add({collective, form});
    }
    if (benchmarks.size() == before)
        throw Error(cat("no collective is called \"", name, "\"; use all, ", join(collective_names),
                        ", or a form such as iallreduce or allreduce_init"));
}

void refuse_contradictions(const Options& options, int ranks) {
    if (options.sizes.empty())
        throw Error(cat("no size in the range holds one ", name_of(options.type)));
    for (const std::size_t size : options.sizes)
        if (size % size_of(options.type) != 0 || size / size_of(options.type) > INT_MAX)
            throw Error(cat(size, " bytes is not a count of ", name_of(options.type),
                            " that MPI can take; change the size or --type"));
    if (options.root >= ranks) throw Error(cat("--root must be below the ", ranks, " ranks"));
    const bool works_between_calls = options.check_every_call ||
                                     options.buffers == BufferUse::rewrite ||
                                     options.overlap != Pause::none;
    if (options.back_to_back && works_between_calls)
        throw Error(
            "--back-to-back leaves no time between calls for -c, --buffers rewrite or "
            "--overlap");
    if (options.to_last_rank && (options.back_to_back || works_between_calls))
        throw Error(
            "--to-last-rank times calls and barriers alone; leave out --back-to-back, -c, "
            "--buffers rewrite and --overlap");
    for (const Benchmark& benchmark : options.benchmarks)
        if (options.overlap != Pause::none && benchmark.form == Form::blocking)
            throw Error("--overlap needs a nonblocking or persistent form, such as iallreduce");
}

}  // namespace

std::size_t size_of(Type type) {
    static constexpr std::size_t sizes[] = {1, sizeof(int), sizeof(float), sizeof(double)};
    return sizes[static_cast<std::size_t>(type)];
}

std::string_view name_of(Type type) {
    return type_names[static_cast<std::size_t>(type)];
}

Options parse_options(int argc, char** argv, int ranks) {
    Options options;
    std::vector<std::size_t> range = doubling_sizes("1M");
    std::vector<Form> forms;
    bool version = false;

    CommandLine line(synopsis);
    line.value("-m --message-size [MIN:]MAX", "sizes that double (default 1M)",
               [&](std::string_view text) { range = doubling_sizes(text); });
    line.value("-s --sizes LIST", "just these sizes, such as 8,1k,1M", [&](std::string_view text) {
        for (const std::string_view size : split(text, ','))
            options.sizes.push_back(parse_size(size));
    });
    line.value("--forms LIST", "blocking (default), nonblocking, persistent or all",
               [&](std::string_view text) { forms = parse_forms(text); });
    line.choice("-T --type TYPE", "the datatype", options.type, type_names);
    line.flag("-l --in-place", "MPI_IN_PLACE wherever MPI allows it", options.in_place);
    line.number("-k --root RANK", "the root", options.root, 0, INT_MAX);
    line.choice("--buffers USE", "new contents or new addresses for each call", options.buffers,
                {"same", "rewrite", "rotate"});
    line.flag("-c --validation", "check every call, not just some before and after the trials",
              options.check_every_call);
    line.number("-i --iterations N", "calls in a trial (default: fill --trial-ms)", options.calls,
                1, 100'000'000);
    line.number("-x --warmup N", "calls before the trials", options.warmup, 0, 100'000'000);
    line.number("--trials N", "the median of N trials is shown", options.trials, 1, 10'000);
    line.number("--trial-ms N", "the length of a trial", options.trial_ms, 1, 60'000);
    line.flag("--back-to-back", "time a loop of calls with no barrier between them",
              options.back_to_back);
    line.flag("--to-last-rank", "add the time of a call with the barrier after it",
              options.to_last_rank);
    line.flag("--compare", "alternate with the component below qpchain", options.compare);
    line.choice("--overlap PAUSE", "how much of a call hides behind the application",
                options.overlap, {"none", "sleep", "spin"});
    line.number("--pause PERCENT", "its pause, in percent of the call alone", options.pause_percent,
                1, 10'000);
    line.flag("--costs", "measure MPI_Init, communicators and idle threads", options.costs);
    line.flag("-f --full", "add the fastest and slowest rank, and the calls", options.full);
    line.flag("--csv", "comma-separated output", options.csv);
    line.flag("-v --version", "print the version", version);

    std::vector<std::string> names = line.parse({argv + 1, argv + argc});
    if (line.wants_help()) options.answer = line.help();
    if (version) options.answer = "qpchain-bench " PACKAGE_VERSION "\n";
    if (!options.answer.empty()) return options;

    if (forms.empty())
        forms = {options.overlap == Pause::none ? Form::blocking : Form::nonblocking};
    if (names.empty() && !options.costs) names = {"barrier", "allreduce"};
    for (const std::string& list : names)
        for (const std::string_view name : split(list, ','))
            add_benchmarks(options.benchmarks, lower_case(name), forms);
    if (options.sizes.empty())
        for (const std::size_t size : range)
            if (size == 0 || size >= size_of(options.type)) options.sizes.push_back(size);
    refuse_contradictions(options, ranks);
    return options;
}

}  // namespace qpchain::bench
