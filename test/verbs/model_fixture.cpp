// Each case starts from a fresh device model, and must leave it clean.
#include "test/unit/harness/cases.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

const unit::Fixture on_a_fresh_model([](void (*run)()) {
    model::reset();
    run();
    expect_clean_model();
});

}  // namespace
}  // namespace qpchain::verbs_test
