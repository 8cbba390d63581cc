// model_test [PATTERN] runs the cases whose names match.
#include "test/verbs/on_model.hpp"

#include "test/cmocka.hpp"

namespace {

void run_case(void** state) {
    using namespace qpchain::verbs_test;
    static std::string failure;  // outlives the jump out of a failed assertion
    failure.clear();
    try {
        model::reset();
        static_cast<Case*>(*state)->run();
        expect_clean_model();
    } catch (const qpchain::Error& error) {
        failure = error.what();
    }
    if (!failure.empty()) FAIL_TEST(failure);
}

}  // namespace

int main(int count, char** arguments) {
    using namespace qpchain::verbs_test;
    std::vector<Case> cases;
    for (const auto& group :
         {mode_cases(), port_cases(), site_cases(), cache_cases(), fault_cases(), mlx5_cases()}) {
        cases.insert(cases.end(), group.begin(), group.end());
    }
    std::vector<CMUnitTest> tests;
    tests.reserve(cases.size());
    for (Case& each : cases) tests.push_back({each.name, run_case, nullptr, nullptr, &each});
    if (count > 1) cmocka_set_test_filter(arguments[1]);
    return _cmocka_run_group_tests("verbs on the device model", tests.data(), tests.size(), nullptr,
                                   nullptr);
}
