# What the `exports` asset keeps in exports/KEY/. To set any of these for one model, put them in
# assets_config/exports/KEY.yaml in the workspace. The launchpad writes that file too.

# Any of these, and tile-engine. That one and decl are made only for CK's kernels. Also the files of
# picks: json, and for each library's own kernels miopen, aiter, vllm, hipblaslt, tunableop, rocmlir.
formats: [cpp, kernel-set, decl, model, python]
# The header's C++ namespace. By default, the model key with underscores for its dots.
namespace: null
# A kernel set's name, or a path relative to assets_config. By default, every measured kernel.
candidates: null
# The few kernels to compile keep every problem within this share of its oracle.
within: 0.95

# For the files of picks, as paths relative to assets_config. The problems are by default those of
# workload.yaml. `like` is a file that the target's build wrote, or a map from format to file.
problems: null
like: null

# A C++ header is refused if its efficiency is this far below the full model's.
largest_header_gap: 0.03
