# shellcheck shell=bash disable=SC2154  # install.sh sets $cache.
# Installs the compilers that build releases and their tests. What they build needs only glibc 2.28,
# whatever the building machine has.

toolchain=$(locked toolchain)
clang=$(locked clang)
toolchain_target=x86_64-conda-linux-gnu
arm_toolchain=$(locked arm_toolchain)
arm_runtime=$(locked arm_runtime)
arm_target=aarch64-conda-linux-gnu

toolchain_gcc_directory() { echo "$toolchain/lib/gcc/$toolchain_target"/*; }

install_toolchain() {
  install_conda_packages "$@"
  # This file would write the toolchain's directory into every program's library path.
  rm "$(toolchain_gcc_directory)/specs"
  # Test programs link with the C++ library of g++ 12, as conda-forge's is newer than most systems'.
  ln -sf "$toolchain/$toolchain_target/lib/libstdc++.so" "$(toolchain_gcc_directory)"
  # Bazel takes the linker from beside the compiler, or else the system's.
  ln -s "$toolchain_target-ld" "$toolchain/bin/ld"
  # conda-forge scatters the CUDA toolkit. This gives it NVIDIA's layout.
  mkdir "$toolchain/cuda"
  ln -s ../bin ../nvvm ../targets/x86_64-linux/{include,lib} "$toolchain/cuda"
}

install_arm_toolchain() {
  install_conda_packages "$@"
  rm -f "$1/lib/gcc/$arm_target"/*/specs
  ln -s "$arm_target-ld" "$1/bin/ld"
}

# Makes a CUDA toolkit of this machine's nvcc and the runtime for Arm. That is CUDA 12.9's, the first
# of which PyPI has the static library.
install_arm_runtime() {
  make_venv "$1" --target "$1/wheel" --platform manylinux2014_aarch64 --only-binary :all: "${@:2}"
  mkdir -p "$1/cuda/lib"
  ln -s "$toolchain"/cuda/{bin,include,nvvm} "$1/cuda"
  # The second library is for the GPU, and must not be newer than nvlink.
  ln -s "$1/wheel/nvidia/cuda_runtime/lib/libcudart_static.a" "$toolchain/cuda/lib/libcudadevrt.a" \
    "$1/cuda/lib"
}

install_clang() {
  install_conda_packages "$@"
  # Points it at the system's C++ library, for the commands that name no other.
  need_packages g++
  rm "$clang"/bin/*.cfg
  printf '%s\n' --sysroot=/ --gcc-toolchain=/usr "--gcc-triple=$(gcc -dumpmachine)" \
    >"$clang/bin/$toolchain_target.cfg"
}

# Prints the lines of a bazelrc that select the toolchain.
toolchain_bazelrc() {
  printf 'common --repo_env=CC=%q\n' "$toolchain/bin/$toolchain_target-gcc"
  printf 'common --repo_env=CUDA_HOME=%q\n' "$toolchain/cuda"
  printf 'common --repo_env=TRUESUM_CLANG=%q\n' "${TRUESUM_CLANG:-$clang/bin/clang}"
  printf 'common:aarch64 --repo_env=CC=%q\n' "$arm_toolchain/bin/$arm_target-gcc"
  printf 'common:aarch64 --repo_env=CUDA_HOME=%q\n' "$arm_runtime/cuda"
  # glibc 2.28 keeps threads and dlopen in libraries of their own. The machine's MPI and NCCL use
  # symbols of the machine's glibc, which the linker does not see.
  echo 'common --repo_env=BAZEL_LINKOPTS=-pthread:-ldl:-Wl,--allow-shlib-undefined'
  # Two tests measure the heap with mallinfo2. glibc 2.28 has only mallinfo, with narrower fields.
  echo 'build --per_file_copt=^tests/.*/(costs|processes)_test.cc@-Dmallinfo2=mallinfo'
  printf 'build:%s --linkopt=-Wl,--enable-new-dtags,-rpath,%q\n' \
    asan "$toolchain/lib" tsan "$toolchain/lib"
}
