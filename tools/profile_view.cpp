#include "tools/profile_view.hpp"

#include <span>

#include "tools/mpi_job.hpp"
#include "tools/statistics.hpp"
#include "tools/subcommands.hpp"

namespace qpchain::tools {
namespace {

constexpr std::string_view profile_synopsis = R"(Usage: qpchain profile [OPTION...] FILE
Sums up a profile: which collectives cost most, and which rank the others wait for.

  qpchain run -n 64 --mca coll_qpchain_profile app.json ./app
  qpchain profile app.json --svg app.svg
)";

using Process = Profile::Process;

// A name may hold anything, and must not steer a terminal or break a line.
std::string printable(std::string_view text) {
    constexpr std::size_t longest = 32;
    std::string shown;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const auto byte = static_cast<unsigned char>(text[at]);
        const bool is_within_letter = (byte & 0xc0) == 0x80;
        if (shown.size() >= longest && !is_within_letter) return shown + "...";
        // U+0080 to U+009F are controls too.
        const bool is_wide_control =
            byte == 0xc2 && at + 1 < text.size() && static_cast<unsigned char>(text[at + 1]) < 0xa0;
        at += is_wide_control ? 1 : 0;
        shown += byte < ' ' || byte == 0x7f || is_wide_control ? '?' : text[at];
    }
    return shown;
}

std::string percent(double part, double whole) {
    return decimals(whole > 0 ? 100 * part / whole : 0, 0) + "%";
}

bool is_started(const Profile::Kind& kind) {
    return kind.collective.starts_with('i') || kind.collective.ends_with("_init");
}

std::string size_text(const Profile::Kind& kind) {
    return kind.size_class == 0 ? "-" : format_bytes(kind.size_class);
}

// Its part in the mean over all the job's ranks.
double share_of(const Profile& profile, const Profile::Calls& calls, double seconds) {
    return seconds * calls.ranks / static_cast<double>(profile.processes.size());
}

// Bars that begin at the same x, each in two parts.
class BarChart {
public:
    void add_title(std::string_view title) {
        y_ += row_height;
        add_text(10, "start", title, " font-weight=\"bold\"");
    }
    void add_bar(std::string_view label, double first, double second, double longest,
                 const char* second_colour) {
        add_text(left - 8, "end", label);
        double x = left;
        y_ -= row_height;
        for (const auto& [seconds, colour] :
             {std::pair{first, "#4477aa"}, {second, second_colour}}) {
            const double width = longest > 0 ? bar_width * seconds / longest : 0;
            body_ += cat("<rect x=\"", decimals(x, 1), "\" y=\"", y_ - 12, "\" width=\"",
                         decimals(width, 1), "\" height=\"14\" fill=\"", colour, "\"/>\n");
            x += width;
        }
        add_text(x + 6, "start", seconds_text(first + second));
    }
    std::string finish() const {
        return cat("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"860\" height=\"", y_,
                   "\" font-family=\"sans-serif\" font-size=\"12\">\n"
                   "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n",
                   body_, "</svg>\n");
    }

private:
    static constexpr int row_height = 18;
    static constexpr double left = 270;
    static constexpr double bar_width = 500;

    void add_text(double x, std::string_view anchor, std::string_view text,
                  std::string_view more = "") {
        body_ += cat("<text x=\"", decimals(x, 1), "\" y=\"", y_, "\" text-anchor=\"", anchor, "\"",
                     more, ">");
        for (const char letter : text)
            body_ += letter == '<'   ? "&lt;"
                     : letter == '>' ? "&gt;"
                     : letter == '&' ? "&amp;"
                                     : cat(letter);
        body_ += "</text>\n";
        y_ += row_height;
    }

    std::string body_;
    int y_ = 4;
};

void draw_calls(BarChart& chart, const Profile& profile) {
    constexpr std::size_t most_bars = 24;
    struct Bar {
        double seconds = 0;
        double waiting = 0;
    };
    std::map<std::string, Bar> by_label;
    for (const auto& [kind, calls] : profile.calls) {
        Bar& bar = by_label[printable(kind.collective) +
                            (kind.size_class == 0 ? "" : ", to " + size_text(kind))];
        bar.seconds += share_of(profile, calls, calls.mean_seconds);
        bar.waiting += share_of(profile, calls, calls.waiting_seconds);
    }
    std::vector<std::pair<std::string, Bar>> bars(by_label.begin(), by_label.end());
    std::ranges::stable_sort(bars, std::greater(),
                             [](const auto& bar) { return bar.second.seconds; });
    bars.resize(std::min(bars.size(), most_bars));
    chart.add_title(
        "Time by collective and size, for the mean rank: moving data (blue) and waiting (orange)");
    for (const auto& [label, bar] : bars)
        chart.add_bar(label, std::max(0.0, bar.seconds - bar.waiting), bar.waiting,
                      bars.front().second.seconds, "#ee7733");
}

// In a large job a bar stands for several ranks, and shows the most among them.
void draw_ranks(BarChart& chart, const Profile& profile, std::string_view title,
                double Process::*seconds, const char* colour) {
    constexpr std::size_t most_bars = 32;
    const std::span all(profile.processes);
    const std::size_t each = (all.size() + most_bars - 1) / most_bars;
    const double longest = std::ranges::max(all, {}, seconds).*seconds;
    chart.add_title(title);
    for (std::size_t first = 0; first < all.size(); first += each) {
        const auto some = all.subspan(first, std::min(each, all.size() - first));
        const Process worst = std::ranges::max(some, {}, seconds);
        const std::string among = some.size() == 1 ? ""
                                                   : cat(", most of ", some.front().world_rank,
                                                         " to ", some.back().world_rank);
        chart.add_bar(cat("rank ", worst.world_rank, among), 0, worst.*seconds, longest, colour);
    }
}

}  // namespace

Profile read_profile(const std::string& path) {
    const std::string text = read_whole_file(path);
    if (text.empty()) throw Error(path + " is empty: a job writes its profile in MPI_Finalize");
    try {
        return parse_profile(text);
    } catch (const Error& error) {
        throw Error(cat("cannot read ", path, ": ", error.what()));
    }
}

std::string seconds_text(double seconds) {
    const auto [value, unit] = seconds >= 1      ? std::pair{seconds, " s"}
                               : seconds >= 1e-3 ? std::pair{seconds * 1e3, " ms"}
                                                 : std::pair{seconds * 1e6, " us"};
    return decimals(value, value >= 100 ? 0 : value >= 10 ? 1 : 2) + unit;
}

std::string summary_of(const Profile& profile, std::size_t most_rows) {
    const double whole = profile.mean_of(&Process::seconds);
    const double blocked = profile.mean_of(&Process::collective_seconds);
    const double waiting = profile.mean_of(&Process::waiting_seconds);
    std::string text =
        cat(profile.processes.size(), " ranks ran for ", seconds_text(whole),
            ". The mean rank spent ", seconds_text(blocked), " (", percent(blocked, whole),
            ") in blocking collectives:\n", seconds_text(waiting), " waiting for a late rank, and ",
            seconds_text(std::max(0.0, blocked - waiting)), " moving data.\n\n");

    std::vector<std::pair<Profile::Kind, Profile::Calls>> kinds(profile.calls.begin(),
                                                                profile.calls.end());
    std::ranges::stable_sort(kinds, std::greater(), [&](const auto& kind) {
        return share_of(profile, kind.second, kind.second.mean_seconds);
    });
    std::vector<Words> rows{{"collective", "size to", "algorithm", "calls", "mean", "least", "most",
                             "waiting", "communicator"}};
    bool shows_started = false;
    for (const auto& [kind, calls] : std::span(kinds).first(std::min(most_rows, kinds.size()))) {
        const Profile::Communicator& communicator = profile.communicators.at(kind.communicator);
        shows_started = shows_started || is_started(kind);
        rows.push_back({printable(kind.collective), size_text(kind),
                        printable(kind.algorithm) + (kind.executor == "nic" ? " (NIC)" : ""),
                        decimals(calls.calls, 0), seconds_text(calls.mean_seconds),
                        seconds_text(calls.least_seconds), seconds_text(calls.most_seconds),
                        is_started(kind) || kind.algorithm == "library"
                            ? "-"
                            : percent(calls.waiting_seconds, calls.mean_seconds),
                        cat(communicator.name.starts_with("an unnamed communicator")
                                ? "unnamed"
                                : printable(communicator.name),
                            communicator.size == 0 ? ""
                                                   : cat(" (", communicator.size, " from rank ",
                                                         communicator.world_rank, ")"))});
    }
    text += format_columns(rows);
    if (kinds.size() > most_rows)
        text += cat("  and ", kinds.size() - most_rows, " more, which --all lists\n");
    if (shows_started)
        text +=
            "  A nonblocking or persistent call is timed from its start to its end, overlap "
            "included.\n";

    std::vector<Words> late;
    for (const Process& process : profile.latest())
        late.push_back({cat("world rank ", process.world_rank), "on " + printable(process.host),
                        seconds_text(process.late_seconds)});
    text += late.empty() ? "\nNo rank held up a call.\n"
                         : "\nRanks that held up their calls:\n" + format_columns(late);
    if (profile.unexamined_calls > 0)
        text += cat("Waiting was not looked for in ", profile.unexamined_calls,
                    " calls, on communicators freed past the first 1,000.\n");
    return text;
}

std::string svg_of(const Profile& profile) {
    BarChart chart;
    draw_calls(chart, profile);
    draw_ranks(chart, profile, "Time that each rank waited for a late one",
               &Process::waiting_seconds, "#ee7733");
    draw_ranks(chart, profile, "Time by which each rank held up its calls", &Process::late_seconds,
               "#cc3311");
    return chart.finish();
}

int profile_command(const Words& words) {
    CommandLine line(profile_synopsis);
    bool lists_all = false;
    std::string svg;
    line.flag("-a --all", "list every kind of call, not only the ten that cost most", lists_all);
    line.text("--svg FILE", "also draw time by collective and size, and waiting by rank", svg);
    const auto operands = parse_or_help(line, words, 1);
    if (!operands) return 0;
    if (operands->empty()) throw UsageError("name the file that coll_qpchain_profile has written");
    const Profile profile = read_profile(operands->front());
    print(summary_of(profile, lists_all ? SIZE_MAX : 10));
    if (!svg.empty()) write_whole_file(svg, svg_of(profile));
    return 0;
}

}  // namespace qpchain::tools
