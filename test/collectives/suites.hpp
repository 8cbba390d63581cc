// The groups of tests that make up one program, and what they share.
#pragma once

#include <string>

#include "support/error.hpp"

namespace qpchain::testing {

// Each returns the number of failures.
int run_builder_tests();
int run_checker_tests();
int run_algorithm_tests();
int run_choice_tests();
int run_inspect_tests();

// The message of the Error that `action` throws.
template <class Action>
std::string error_of(Action action) {
    try {
        action();
    } catch (const Error& error) {
        return error.what();
    }
    return "no error";
}

}  // namespace qpchain::testing
