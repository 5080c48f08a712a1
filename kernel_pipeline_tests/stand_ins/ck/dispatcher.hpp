// A stand-in for the parts of CK's C++ that exports meet. Each declaration prints itself as JSON.
#pragma once
#include <array>
#include <cstdint>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace ck_tile::dispatcher {

using Text = const std::string&;

struct Problem { std::int64_t M, N, K; std::int32_t k_batch; };

struct KernelKey {
    std::string traits, pads = "True_True_True", rest;
    std::string encode_identifier() const { return traits + pads + rest; }
};

struct KernelInstance {
    std::string name;
    KernelKey key;
    std::string get_name() const { return name; }
    const KernelKey& get_key() const { return key; }
};
using KernelInstancePtr = std::shared_ptr<KernelInstance>;

// The ctypes binding sets every field of a key, and generated code leaves the pads at their default.
// One revision of the registry stores by name.
enum class Registration { EveryField, Generated, ByName };

class Registry {
public:
    explicit Registry(Registration how) : how_(how) {}
    Registry(const Registry&) = delete;

    void register_kernel(Text name) {
        const auto pads = std::min(name.find("True"), name.find("False"));
        auto rest = pads;
        for (int flag = 0; flag < 3; ++flag) rest = name.find('_', rest + 1);
        KernelKey key;
        key.traits = name.substr(5, pads - 5);
        key.rest = name.substr(rest);
        if (how_ != Registration::Generated) key.pads = name.substr(pads, rest - pads);
        const auto kernel = std::make_shared<KernelInstance>(KernelInstance{name, key});
        kernels_[how_ == Registration::ByName ? name : key.encode_identifier()] = kernel;
    }
    KernelInstancePtr lookup(Text id) const { return kernels_.count(id) ? kernels_.at(id) : nullptr; }
    std::vector<KernelInstancePtr> get_all() const {
        std::vector<KernelInstancePtr> all;
        for (const auto& each : kernels_) all.push_back(each.second);
        return all;
    }

private:
    Registration how_;
    std::map<std::string, KernelInstancePtr> kernels_;
};

struct Dispatcher {
    const Registry* registry = nullptr;
    std::function<std::vector<std::string>(const Problem&)> heuristic = nullptr;
    void set_heuristic(decltype(heuristic) given) { heuristic = given; }
    KernelInstancePtr select_kernel(const Problem& problem) const {
        for (Text id : heuristic(problem)) {
            if (auto kernel = registry->lookup(id)) return kernel;
        }
        return registry->get_all().front();  // first fit, with no message
    }
};

struct GroupedConvProblem {
    std::int64_t N, C, K, G;
    std::array<std::int64_t, 3> input_spatial, filter_spatial, stride, padding, dilation;
};

struct GroupedConvKernelInstance {
    std::string text;
    Text name(bool = false) const { return text; }
};

struct GroupedConvRegistry {
    std::vector<GroupedConvKernelInstance> kernels;
    std::vector<const GroupedConvKernelInstance*> all_kernels() const {
        std::vector<const GroupedConvKernelInstance*> all;
        for (const auto& kernel : kernels) all.push_back(&kernel);
        return all;
    }
};

// Unlike GEMM's, it matches by substring, and set_heuristic does not change its strategy.
struct GroupedConvDispatcher {
    enum class SelectionStrategy { PriorityBased, Heuristic };
    const GroupedConvRegistry* registry;
    SelectionStrategy strategy = SelectionStrategy::PriorityBased;
    std::function<std::vector<std::string>(const GroupedConvProblem&)> heuristic = nullptr;
    void set_strategy(SelectionStrategy given) { strategy = given; }
    void set_heuristic(decltype(heuristic) given) { heuristic = given; }
    const GroupedConvKernelInstance* select_kernel(const GroupedConvProblem& problem) const {
        if (strategy == SelectionStrategy::Heuristic) {
            for (Text part : heuristic(problem)) {
                for (const auto* kernel : registry->all_kernels()) {
                    if (kernel->name().find(part) != std::string::npos) return kernel;
                }
            }
        }
        return registry->all_kernels().front();
    }
};

namespace stand_in {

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

template <class S, class A>
struct Set {
    Set& add(const S& signature, const A& algorithm, Text) {
        std::cout << "{" << (signature.json + algorithm.json).substr(1) << "}\n";
        return *this;
    }
};

}  // namespace stand_in

namespace decl {

struct Signature : stand_in::AnySignature<Signature> {};
struct Algorithm : stand_in::AnyAlgorithm<Algorithm> {
    Algorithm& pad(bool m, bool n, bool k) { return three("pad", m, n, k); }
};
using KernelSet = stand_in::Set<Signature, Algorithm>;
struct Registry {};  // so a file that uses both namespaces cannot name either registry

}  // namespace decl

namespace grouped_conv_decl {

struct GroupedConvSignature : stand_in::AnySignature<GroupedConvSignature> {
    auto& conv_type(Text) { return *this; }
    auto& dims(int value) { return set("ndim_spatial", value); }
};
struct GroupedConvAlgorithm : stand_in::AnyAlgorithm<GroupedConvAlgorithm> {
    auto& vector_sizes(int a, int b, int c) { return set("vec_a", a).set("vec_b", b).set("vec_c", c); }
    auto& block_per_cu(int value) { return set("block_per_cu", value); }
    auto& num_wave_groups(int value) { return set("num_wave_groups", value); }
    auto& num_groups_to_merge(int value) { return set("num_groups_to_merge", value); }
    auto& double_smem_buffer(bool value) { return set("has_dsb", value); }
};
using GroupedConvKernelSet = stand_in::Set<GroupedConvSignature, GroupedConvAlgorithm>;

}  // namespace grouped_conv_decl

using KernelSignature = decl::Signature;
using KernelAlgorithm = decl::Algorithm;
using GroupedConvSignature = grouped_conv_decl::GroupedConvSignature;
using GroupedConvAlgorithm = grouped_conv_decl::GroupedConvAlgorithm;

}  // namespace ck_tile::dispatcher

#define DECL_KERNEL_SET(name, ...) \
    [[maybe_unused]] static auto set_##name = ::ck_tile::dispatcher::decl::KernelSet() __VA_ARGS__
#define DECL_GROUPED_CONV_KERNEL_SET(name, ...) \
    [[maybe_unused]] static auto set_##name = ::ck_tile::dispatcher::grouped_conv_decl::GroupedConvKernelSet() __VA_ARGS__
