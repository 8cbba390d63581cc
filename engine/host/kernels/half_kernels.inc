// The operations on 16-bit floats, for one instruction set. vector_kernels.inc includes this. Its
// namespace defines `widen` and `narrow` for Float16, since some instruction sets convert it.
//
// A sum or a product is computed in single precision, and then rounded to 16 bits. That equals
// rounding the exact result once, because a float has at least 2p + 2 digits where these have p.

using Halves = Vector<std::int16_t>;
using Words = Vector<std::uint32_t>;

// A bfloat16 is the upper half of a float.
[[gnu::always_inline]] inline Widened<Vector<float>> widen(Bfloat16 /*format*/, Halves v) {
    return {Vector<float>(Words(v) << 16), Vector<float>(Words(v) & 0xffff0000)};
}

// Rounds the upper half to nearest, ties to even. A carry into the exponent is right as it is.
[[gnu::always_inline]] inline Words round_upper_half(Words bits) {
    return bits + 0x7fff + (bits >> 16 & 1);
}

[[gnu::always_inline]] inline Halves narrow(Bfloat16 /*format*/, Widened<Vector<float>> v) {
    return Halves(round_upper_half(Words(v.first)) >> 16 |
                  (round_upper_half(Words(v.second)) & 0xffff0000));
}

// Flips a negative number's magnitude, so that integers order the lanes, with -0 below +0. Doing it
// twice gives the lanes back.
[[gnu::always_inline]] inline Halves in_integer_order(Halves v) {
    return v ^ (v >> 15 & 0x7fff);
}

template <Operation op, class Format>
[[gnu::always_inline]] inline Halves combine_halves(Halves a, Halves b) {
    if constexpr (op == Operation::sum || op == Operation::prod) {
        const Widened<Vector<float>> x = widen(Format{}, a);
        const Widened<Vector<float>> y = widen(Format{}, b);
        return narrow(Format{}, {combine_reals<op, float>(x.first, y.first),
                                 combine_reals<op, float>(x.second, y.second)});
    } else {
        const Halves result = in_integer_order(
            combine_integers<op, std::int16_t>(in_integer_order(a), in_integer_order(b)));
        const Halves largest =
            combine_integers<Operation::max, std::int16_t>(a & 0x7fff, b & 0x7fff);
        return largest > Format::infinity ? Format::quiet_nan : result;
    }
}
