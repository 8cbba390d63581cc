#include "test/collectives/suites.hpp"

int main() {
    using namespace qpchain::testing;
    const int failures = run_builder_tests() + run_checker_tests() + run_algorithm_tests() +
                         run_choice_tests() + run_inspect_tests();
    return failures == 0 ? 0 : 1;
}
