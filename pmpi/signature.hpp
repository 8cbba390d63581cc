#pragma once

#include <tuple>

namespace qpchain::pmpi {

template <class... Parameters>
std::tuple<Parameters...> parameters_of(int (*function)(Parameters...));

// The type of one parameter of an MPI function.
template <class Function, std::size_t index>
using ParameterOf = std::tuple_element_t<index, decltype(parameters_of(std::declval<Function*>()))>;

}  // namespace qpchain::pmpi
