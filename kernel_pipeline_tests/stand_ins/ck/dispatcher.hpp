// A stand-in for the parts of CK's C++ that exports meet. Each declaration prints itself as JSON.
#pragma once
#include <cstdint>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

namespace ck_tile::dispatcher {

struct Problem { std::int64_t M, N, K; std::int32_t k_batch; };

struct Dispatcher {
    std::function<std::vector<std::string>(const Problem&)> heuristic;
    void set_heuristic(decltype(heuristic) given) { heuristic = given; }
};

namespace decl {

using Text = const std::string&;

template <class Self>
struct Fields {
    std::string json;
    Self& set(Text name, int value) { json += ",\"" + name + "\":" + std::to_string(value); return self(); }
    Self& set(Text name, Text value) { json += ",\"" + name + "\":\"" + value + "\""; return self(); }
    Self& three(Text name, int m, int n, int k) { return set(name + "_m", m).set(name + "_n", n).set(name + "_k", k); }
    Self& self() { return static_cast<Self&>(*this); }
};

template <class Self>
struct AnySignature : Fields<Self> {
    Self& dtype(Text a, Text b, Text c, Text acc) { return this->set("dtype_a", a).set("dtype_b", b).set("dtype_c", c).set("dtype_acc", acc); }
    Self& dtype(Text all) { return dtype(all, all, all, "fp32"); }
    Self& layout(Text value) { return this->set("layout", value); }
};

template <class Self>
struct AnyAlgorithm : Fields<Self> {
    Self& tile(int m, int n, int k) { return this->three("tile", m, n, k); }
    Self& wave(int m, int n, int k) { return this->three("warp", m, n, k); }
    Self& warp(int m, int n, int k) { return this->three("warp_tile", m, n, k); }
    Self& pipeline(Text value) { return this->set("pipeline", value); }
    Self& scheduler(Text value) { return this->set("scheduler", value); }
    Self& epilogue(Text value) { return this->set("epilogue", value); }
};

struct Signature : AnySignature<Signature> {};
struct Algorithm : AnyAlgorithm<Algorithm> {
    Algorithm& pad(bool m, bool n, bool k) { return three("pad", m, n, k); }
};

struct GroupedConvSignature : AnySignature<GroupedConvSignature> {
    auto& conv_type(Text) { return *this; }
    auto& dims(int value) { return set("ndim_spatial", value); }
};
struct GroupedConvAlgorithm : AnyAlgorithm<GroupedConvAlgorithm> {
    auto& vector_sizes(int a, int b, int c) { return set("vec_a", a).set("vec_b", b).set("vec_c", c); }
    auto& block_per_cu(int value) { return set("block_per_cu", value); }
    auto& num_wave_groups(int value) { return set("num_wave_groups", value); }
    auto& num_groups_to_merge(int value) { return set("num_groups_to_merge", value); }
    auto& double_smem_buffer(bool value) { return set("has_dsb", value); }
};

template <class S, class A>
struct Set {
    Set& add(const S& signature, const A& algorithm, Text) {
        std::cout << "{" << (signature.json + algorithm.json).substr(1) << "}\n";
        return *this;
    }
};

}  // namespace decl
}  // namespace ck_tile::dispatcher

#define DECL_KERNEL_SET(name, ...) [[maybe_unused]] static auto set_##name = Set<Signature, Algorithm>() __VA_ARGS__
#define DECL_GROUPED_CONV_KERNEL_SET(name, ...) \
    [[maybe_unused]] static auto set_##name = Set<GroupedConvSignature, GroupedConvAlgorithm>() __VA_ARGS__
