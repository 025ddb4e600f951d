// Written by tools/dev/fit_coefficients.py: change that, not this.
// Polynomials start with their constant term. Errors are relative, in units of 2^-24
// for f32 and 2^-53 for f64, and leave out the rounding of the evaluation.
#pragma once

#include "passes/math/Functions.h"

#include <array>
#include <cstdint>

namespace fusec::numerics {

/// exp(x) = 1 + x P(x). Errors: 1.5, 0.033.
inline constexpr Table kExp = {
    {0x1.fffff6p-1, 0x1.fffdc6p-2, 0x1.555a7ap-3, 0x1.573a36p-5, 0x1.0fa35ap-7},
    {0x1.p+0, 0x1.000000000000ap-1, 0x1.555555555550bp-3, 0x1.555555555078dp-5,
     0x1.1111111124ab9p-7, 0x1.6c16c1843f3f8p-10, 0x1.a01a0137002c2p-13, 0x1.a01999f7a28ffp-16,
     0x1.71df0ed6522efp-19, 0x1.28ad75e201183p-22, 0x1.ad9cae58bfd51p-26}};

/// exp(x) - 1 = x + x^2 P(x). Errors: 0.23, 0.17.
inline constexpr Table kExpm1 = {
    {0x1.fffffep-2, 0x1.5554b4p-3, 0x1.5556f2p-5, 0x1.122548p-7, 0x1.6b9c6cp-10},
    {0x1.0000000000005p-1, 0x1.555555555554ep-3, 0x1.5555555552259p-5, 0x1.11111111150e3p-7,
     0x1.6c16c17ecfdeap-10, 0x1.a01a01861f241p-13, 0x1.a019a7b4a5c6ep-16, 0x1.71de687323556p-19,
     0x1.28a190d2faba9p-22, 0x1.ae962abcb2b7ep-26}};

/// log((1 + x) / (1 - x)) = 2x + x^3 P(x^2). Errors: 0.014, 0.011.
inline constexpr Table kLog = {{0x1.55557ap-1, 0x1.995ed2p-2, 0x1.31e132p-2},
                               {0x1.5555555555592p-1, 0x1.999999997fed5p-2, 0x1.24924941e76c8p-2,
                                0x1.c71c520dfaaaep-3, 0x1.74663e7536eb4p-3, 0x1.39a1bc361b2e6p-3,
                                0x1.2f05a8c784515p-3}};

/// log((1 + x) / (1 - x)) = 2x + 2/3 x^3 + x^5 P(x^2). Errors: 0.00014, 0.0001.
inline constexpr Table kLogTail = {
    {0x1.999ap-2, 0x1.24527cp-2, 0x1.dfa252p-3},
    {0x1.9999999999b31p-2, 0x1.2492492457b6ep-2, 0x1.c71c722d93ab8p-3, 0x1.745ce9d327421p-3,
     0x1.3b1eef14f7487p-3, 0x1.0f7fa026d095fp-3, 0x1.0e456d57fffaap-3}};

/// sin(x) = x + x^3 P(x^2). Errors: 0.092, 0.034.
inline constexpr Table kSin = {{-0x1.55554p-3, 0x1.11054p-7, -0x1.989cb8p-13},
                               {-0x1.5555555555548p-3, 0x1.111111110f73p-7, -0x1.a01a019be9214p-13,
                                0x1.71de35552b063p-19, -0x1.ae5e4b83828c8p-26,
                                0x1.5d8b55692e086p-33}};

/// cos(x) = 1 + x^2 P(x^2). Errors: 0.0033, 0.00052.
inline constexpr Table kCos = {{-0x1.p-1, 0x1.555546p-5, -0x1.6c09cep-10, 0x1.9941ecp-16},
                               {-0x1.p-1, 0x1.555555555554bp-5, -0x1.6c16c16c15009p-10,
                                0x1.a01a019c8d268p-16, -0x1.27e4f7efacd6cp-22,
                                0x1.1ee9da46ecfb7p-29, -0x1.8fa59e809bd05p-37}};

/// asin(x) = x + x^3 P(x^2). Errors: 0.081, 0.13.
inline constexpr Table kAsin = {
    {0x1.5555c8p-3, 0x1.330204p-4, 0x1.747bb8p-5, 0x1.8c3e5p-6, 0x1.595c6p-5},
    {0x1.555555555539p-3, 0x1.333333336e835p-4, 0x1.6db6db427797cp-5, 0x1.f1c72c3a25a8fp-6,
     0x1.6e89f41ec437ap-6, 0x1.1c6be3de12c3ap-6, 0x1.c6fd91b8daddp-7, 0x1.8ec44eb95ef73p-7,
     0x1.abc340121733bp-8, 0x1.3ffd5eddb9e07p-6, -0x1.09e16be2a9f19p-6, 0x1.0572803f2674cp-5}};

/// atan(x) = x + x^3 P(x^2). Errors: 0.091, 0.036.
inline constexpr Table kAtan = {
    {-0x1.555512p-2, 0x1.997b04p-3, -0x1.22497ep-3, 0x1.9ff856p-4, -0x1.a3ca5p-5},
    {-0x1.5555555555516p-2, 0x1.999999999113ap-3, -0x1.249249215d9fcp-3, 0x1.c71c7090cce79p-4,
     -0x1.745cf4c828d3p-4, 0x1.3b113d8db436ap-4, -0x1.10f31cf300c4ap-4, 0x1.dfe9594fc0069p-5,
     -0x1.a397d9552e7d8p-5, 0x1.56f42eaf45249p-5, -0x1.c17a91c763bb5p-6, 0x1.4b7c86134f0c8p-7}};

/// sinh(x) = x + x^3 P(x^2). Errors: 0.0051, 0.0023.
inline constexpr Table kSinh = {{0x1.555556p-3, 0x1.1110ep-7, 0x1.a022bcp-13, 0x1.756c1ep-19},
                                {0x1.5555555555556p-3, 0x1.111111111101ep-7, 0x1.a01a01a03726ap-13,
                                 0x1.71de3a3b06a47p-19, 0x1.ae646ff527b08p-26,
                                 0x1.6116f49299a95p-33, 0x1.b5c89c1a2a3a5p-41}};

/// erf(x) = 1 - exp(x P(x)). Errors: 0.87, 0.65.
inline constexpr Table kErf = {
    {-0x1.20dd76p+0, -0x1.45f26cp-1, -0x1.a5301ap-4, 0x1.3d7ecep-6, -0x1.3f35e8p-12,
     -0x1.321fb6p-10, 0x1.6c088ep-12, -0x1.2a72b6p-15},
    {-0x1.20dd750429b6dp+0,  -0x1.45f306dc9c949p-1,  -0x1.a4f4e2a198cadp-4,  0x1.39668589a14dep-6,
     0x1.b6b6cf4ba6f89p-13,  -0x1.bca6be65e52e6p-10, 0x1.356804cfe9752p-11,  -0x1.b3674e4a7da2dp-16,
     -0x1.0dae0f6c15199p-14, 0x1.ec262acdf46acp-16,  -0x1.7911dcc25d328p-19, -0x1.dcac6ae0e6b8ap-19,
     0x1.44c3017c50a67p-19,  -0x1.c7070010db40cp-21, 0x1.6f7e5d31e3831p-23,  -0x1.f1c74b9612bcbp-28,
     -0x1.16f1b0b98d88p-27,  0x1.bbfd433fdcf28p-29,  -0x1.7dd58044dfc53p-31, 0x1.ab73c46b2c7b6p-34,
     -0x1.38187cdb87b08p-37, 0x1.102daa957508bp-41,  -0x1.b048827be487cp-47}};

/// erfc(x) = exp(-x^2) (1 + t P(t - 1/2)) / (1 + 2x), with t = x / (x + 3). Errors: 0.66, 0.2.
inline constexpr Table kErfc = {
    {0x1.03148ep-1, -0x1.8df4ccp+0, 0x1.5d3f94p+1, -0x1.b0fd6ap+1, 0x1.79ab3ap+1, -0x1.869dbep+0,
     -0x1.8a7072p-6, 0x1.39659ap-1, -0x1.4eccf2p-4},
    {0x1.03148b5f9261dp-1,  -0x1.8df4cdbd61a8ep+0, 0x1.5d40a2324c5d2p+1, -0x1.b0fdddbee4d94p+1,
     0x1.79703b437ffd9p+1,  -0x1.86984b2da282ep+0, 0x1.2387221ba8e4p-7,  0x1.426c14e7e000ap-1,
     -0x1.2b7899971e52dp-2, -0x1.b58ab5825e9bp-3,  0x1.b2031a611e75fp-3, 0x1.6abec9373fb5ep-4,
     -0x1.17b8872980d28p-3, -0x1.cb6c091281bd1p-5, 0x1.69a61b5461bdap-4, 0x1.9bf8bbdd503c1p-5,
     -0x1.c067080b25597p-5, -0x1.8c7bab961d994p-5, 0x1.cba7e23f80975p-6, 0x1.385b31a07ea44p-5,
     -0x1.0f2e530ee7466p-7, -0x1.0f207979364f7p-6}};

inline constexpr HalfAngle kErfRatio = {
    3.92,
    {{0x1.e2f24p-1, 0x1.f37d66p-3, 0x1.b3b66p-6, 0x1.0e679cp-9}},
    {{0x1.acp+0, 0x1.d46212p-2, 0x1.487864p-4, 0x1.431a8ap-7, 0x1.507aeap-13}}};

inline constexpr HalfAngle kTanhRatio = {
    9.02,
    {{0x1.dcp-1, 0x1.c591cp-6, 0x1.bdd366p-14}},
    {{0x1.dcp+0, 0x1.aeb9bcp-3, 0x1.26248ep-9, 0x1.331ca8p-19}}};

/// The first part times any exponent is exact.
inline constexpr Table kLn2 = {{0x1.62e4p-1, 0x1.7f7d1cp-20},
                               {0x1.62e42fefa38p-1, 0x1.ef35793c7673p-45}};

/// In two parts.
inline constexpr Table kLog2E = {{0x1.715476p+0, 0x1.4ae0cp-26},
                                 {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56}};

/// In two parts.
inline constexpr Table kLog10E = {{0x1.bcb7b2p-2, -0x1.5b235ep-27},
                                  {0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57}};

/// In two parts.
inline constexpr Table kTwoThirds = {{0x1.555556p-1, -0x1.555556p-26},
                                     {0x1.5555555555555p-1, 0x1.5555555555555p-55}};

/// In three parts.
inline constexpr Table kHalfPi = {
    {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50},
    {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}};

/// The bits of 2/pi. The binary point is after the first word.
inline constexpr std::array<uint64_t, 20> kTwoOverPi = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

} // namespace fusec::numerics
