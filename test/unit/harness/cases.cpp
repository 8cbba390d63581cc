// PROGRAM [PATTERN] runs the cases whose names match.
#include "test/unit/harness/cases.hpp"

#include <fnmatch.h>

#include <csetjmp>
#include <cstdarg>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "test/sanitized.hpp"

// Last: it needs the C headers above, and defines macros such as `fail`.
extern "C" {
#include <cmocka.h>
}

namespace qpchain::unit {
namespace {

constexpr std::uint64_t sanitizer_slowdown = is_sanitized ? 6 : 1;

struct AddedCase {
    const char* name;
    void (*run)();
};

std::vector<AddedCase>& added_cases() {
    static std::vector<AddedCase> cases;
    return cases;
}

std::optional<std::uint64_t> number_from_environment(const char* name) {
    const char* text = std::getenv(name);
    if (text == nullptr) return std::nullopt;
    const auto number = parse_number(text);
    if (!number) throw Error(cat(name, " must be a whole number"));
    return number;
}

void (*around_each_case)(void (*run)()) = [](void (*run)()) { run(); };

bool passes(const AddedCase& added) {
    try {
        around_each_case(added.run);
        return true;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return false;
    }
}

void run_added_case(void** state) {
    assert_true(passes(*static_cast<AddedCase*>(*state)));
}

// CMocka's groups are arrays whose length is fixed at compile time, so each case is a group.
int failures_of(AddedCase& added) {
    CMUnitTest group[] = {cmocka_unit_test_prestate(run_added_case, &added)};
    group[0].name = added.name;
    return cmocka_run_group_tests_name(added.name, group, nullptr, nullptr);
}

}  // namespace

bool add_case(const char* name, void (*run)()) {
    added_cases().push_back({name, run});
    return true;
}

Fixture::Fixture(void (*around)(void (*run)())) {
    around_each_case = around;
}

void fail_at(const char* file, int line, std::string_view what, std::string_view detail) {
    throw Error(cat(file, ':', line, ": ", what, detail.empty() ? "" : ": ", detail));
}

void expect_between(std::uint64_t value, std::uint64_t least, std::uint64_t most) {
    if (value < least || value > most)
        throw Error(cat(value, " is not from ", least, " to ", most));
}

void expect_text(std::string_view text, std::string_view part) {
    if (text.find(part) == std::string_view::npos)
        throw Error(cat('"', text, "\" lacks \"", part, '"'));
}

std::string refusal_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return error.what();
    }
    throw Error("no error was thrown");
}

void within(const std::string& context, const std::function<void()>& action) {
    try {
        action();
    } catch (const std::exception& error) {
        throw Error(cat(context, ": ", error.what()));
    }
}

std::uint64_t check_depth() {
    const std::uint64_t depth = number_from_environment("QPCHAIN_CHECK_DEPTH").value_or(1);
    if (depth == 0) throw Error("QPCHAIN_CHECK_DEPTH must be positive");
    return depth;
}

void for_seeds(std::uint64_t count, const std::function<void(std::uint64_t)>& body) {
    const auto only = number_from_environment("QPCHAIN_SEED");
    const std::uint64_t last = only.value_or((count * check_depth() - 1) / sanitizer_slowdown);
    for (std::uint64_t seed = only.value_or(0); seed <= last; ++seed)
        within(cat("QPCHAIN_SEED=", seed), [&] { body(seed); });
}

}  // namespace qpchain::unit

int main(int count, char** arguments) {
    using namespace qpchain::unit;
    int ran = 0;
    int failures = 0;
    for (AddedCase& each : added_cases()) {
        if (count > 1 && fnmatch(arguments[1], each.name, 0) != 0) continue;
        ++ran;
        failures += failures_of(each);
    }
    std::printf("%d passed, %d failed\n", ran - failures, failures);
    return failures == 0 && ran > 0 ? 0 : 1;
}
