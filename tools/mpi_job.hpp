// MPI jobs that a subcommand runs for its own ends, and the files in which it keeps what they say.
#pragma once

#include <chrono>

#include "tools/process.hpp"

namespace qpchain::tools {

struct JobResult : Finished {
    // "$ command", and then the output.
    std::string transcript() const;
    // The same, after `what`.
    Error failure(const std::string& what) const { return Error(what + "\n" + transcript()); }
    // The fields of each line of qpchain-bench --csv that has so many, but for the heading.
    std::vector<Words> csv_rows(std::size_t fields) const;

    Words command;
    double seconds = 0;
    bool has_timed_out = false;
};

// `--mca coll_qpchain_NAME VALUE`, which works under any MPI.
Words parameter_option(std::string_view name, const std::string& value);
Words operator+(Words first, const Words& second);

// Each is what `qpchain run` would be given, and they differ in no parameter. Of two values for
// one, the first counts. They run at once, and leave this process's environment as it was. A limit
// of 0 is none.
std::vector<JobResult> run_jobs(const std::vector<Words>& jobs, unsigned limit_seconds = 0);
inline JobResult run_job(const Words& arguments, unsigned limit_seconds = 0) {
    return run_jobs({arguments}, limit_seconds).front();
}

// Removes what is for mpirun from `words`: all after "--", and any --mca or --tune before that.
Words take_mpirun_options(Words& words);

// These throw an Error that names the file. The second leaves it as it was.
std::string read_whole_file(const std::string& path);
void require_writable(const std::string& path);
void write_whole_file(const std::string& path, std::string_view text);

}  // namespace qpchain::tools
