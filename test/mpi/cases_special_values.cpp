// Sums and products of infinities, signed zeros, denormals and NaNs, beside the compiler's own.
#include <cmath>
#include <complex>
#include <limits>

#include "test/mpi/calls.hpp"
#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

template <class T>
bool is_same_number(T a, T b) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

template <class T>
bool is_same_number(std::complex<T> a, std::complex<T> b) {
    return is_same_number(a.real(), b.real()) && is_same_number(a.imag(), b.imag());
}

template <class T>
void reduce_every_pair(const std::vector<T>& values, MPI_Datatype type, const char* name) {
    const std::size_t n = values.size();
    std::vector<T> own;
    own.reserve(n * n);
    for (std::size_t i = 0; i < n * n; ++i)
        own.push_back(values[world_rank() == 0 ? i / n : i % n]);
    for (const bool is_sum : {true, false}) {
        for (const Form form : all_forms) {
            std::vector<T> results(n * n);
            allreduce.run(form, own.data(), results.data(), static_cast<int>(n * n), type,
                          is_sum ? MPI_SUM : MPI_PROD, MPI_COMM_WORLD);
            int wrong = 0;
            for (std::size_t i = 0; i < n * n; ++i) {
                const T a = values[i / n];
                const T b = values[i % n];
                wrong += is_same_number(results[i], is_sum ? a + b : a * b) ? 0 : 1;
            }
            expect(wrong == 0,
                   cat(wrong, is_sum ? " sums of " : " products of ", name, " are wrong"));
        }
    }
}

template <class T>
void reduce_special_values(MPI_Datatype real_type, MPI_Datatype complex_type, const char* name) {
    using Limits = std::numeric_limits<T>;
    const std::vector<T> reals{0,
                               -T{0},
                               1,
                               -2,
                               Limits::denorm_min(),
                               Limits::infinity(),
                               -Limits::infinity(),
                               Limits::quiet_NaN()};
    reduce_every_pair(reals, real_type, name);
    std::vector<std::complex<T>> complexes;
    for (const T real : reals)
        for (const T imaginary : reals) complexes.emplace_back(real, imaginary);
    reduce_every_pair(complexes, complex_type, cat("complex ", name).c_str());
}

const Case special_values("special_values", [] {
    require(world_size() == 2, "two ranks");
    reduce_special_values<float>(MPI_FLOAT, MPI_C_FLOAT_COMPLEX, "float");
    reduce_special_values<double>(MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX, "double");
    reduce_special_values<long double>(MPI_LONG_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX, "long double");
});

}  // namespace
}  // namespace qpchain::mpi_test
