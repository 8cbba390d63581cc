// PROGRAM [PATTERN] runs the cases whose names match.
#include "test/unit/harness/cases.hpp"

#include <cstdlib>
#include <vector>

#include "test/cmocka.hpp"
#include "test/sanitized.hpp"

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

void run_added_case(void** state) {
    static std::string failure;  // outlives the jump out of a failed assertion
    failure.clear();
    try {
        static_cast<AddedCase*>(*state)->run();
    } catch (const std::exception& error) {
        failure = error.what();
    }
    if (!failure.empty()) FAIL_TEST(failure);
}

}  // namespace

bool add_case(const char* name, void (*run)()) {
    added_cases().push_back({name, run});
    return true;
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

void for_seeds(std::uint64_t count, const std::function<void(std::uint64_t)>& body) {
    const std::uint64_t depth = number_from_environment("QPCHAIN_CHECK_DEPTH").value_or(1);
    if (depth == 0) throw Error("QPCHAIN_CHECK_DEPTH must be positive");
    const auto only = number_from_environment("QPCHAIN_SEED");
    const std::uint64_t last = only.value_or((count * depth - 1) / sanitizer_slowdown);
    for (std::uint64_t seed = only.value_or(0); seed <= last; ++seed)
        within(cat("QPCHAIN_SEED=", seed), [&] { body(seed); });
}

}  // namespace qpchain::unit

int main(int count, char** arguments) {
    using namespace qpchain::unit;
    std::vector<CMUnitTest> tests;
    for (AddedCase& each : added_cases())
        tests.push_back({each.name, run_added_case, nullptr, nullptr, &each});
    if (count > 1) cmocka_set_test_filter(arguments[1]);
    const int failures =
        _cmocka_run_group_tests(arguments[0], tests.data(), tests.size(), nullptr, nullptr);
    return failures == 0 && !tests.empty() ? 0 : 1;
}
