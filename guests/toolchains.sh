# shellcheck shell=bash
# Installs toolchains and fetches packages on demand. Sourced by the scripts that build guests.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${WASMHEAT_GUESTS:-$root/.cache/guests}
mkdir -p "$cache/tools"
# Installed tools remember their path, so it must not lead through a link that may go.
cache=$(cd -P "$cache" && pwd)
tools=$cache/tools

fail() {
  echo "error: $*" >&2
  exit 1
}

# code_blocks LANGUAGE PAGE: prints the content of a Markdown page's blocks in that language.
code_blocks() {
  sed -En "/^\`{3}$1(,.*)?$/,/^\`{3}$/{/^\`{3}/!p}" "$2"
}

# Installs those of the named Debian packages that are missing.
need_debian() {
  local package missing=() sudo=()
  command -v dpkg >/dev/null || fail "this needs Debian's packages, or their like: $*"
  for package; do
    dpkg -s "$package" >/dev/null 2>&1 || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

need_clang() {
  need_debian clang-19 lld-19 llvm-19 wasi-libc libclang-rt-19-dev-wasm32 \
    libc++-19-dev-wasm32 libc++abi-19-dev-wasm32
}

# need_conda FOLDER ARGUMENT...: installs packages of conda-forge into $tools/FOLDER.
need_conda() {
  local prefix=$tools/$1
  shift
  [[ -e $prefix/.complete ]] && return
  command -v micromamba >/dev/null || fail "installing $* needs micromamba"
  rm -rf "$prefix"
  micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2
  touch "$prefix/.complete"
}

# need_python FOLDER REQUIREMENT...: installs packages of PyPI into an environment at $tools/FOLDER.
need_python() {
  local prefix=$tools/$1
  shift
  [[ -e $prefix/.complete ]] && return
  python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install -q "$@" >&2
  touch "$prefix/.complete"
}

need_zig() {
  need_python zig ziglang==0.15.2
}

# emcc ARGUMENT...: runs Emscripten. The Binaryen that comes with it fails on optimized builds.
emcc() {
  need_conda emscripten emscripten=4.0.9
  need_conda binaryen binaryen=121
  PATH=$tools/emscripten/bin:$PATH EM_BINARYEN_ROOT=$tools/binaryen \
    command emcc -Wno-version-check -Wno-limited-postlink-optimizations "$@"
}

need_go() {
  need_conda go go-nocgo=1.26
}

need_dart() {
  need_conda dart dart-sdk=3.12.1
  # The analyzer reads this file, which the package lacks.
  echo 3.12.1 >"$tools/dart/version"
}

# One with multi-memory, which Node 20 lacks.
need_new_node() {
  need_conda node nodejs=26
}

# need_componentize VERSION
need_componentize() {
  need_python "componentize-py-$1" "componentize-py==$1"
}

# need_npm FOLDER PACKAGE...: installs packages of npm under $tools/FOLDER.
need_npm() {
  local prefix=$tools/$1
  shift
  [[ -e $prefix/.complete && $(<"$prefix/.complete") == "$*" ]] && return
  mkdir -p "$prefix"
  npm install --silent --no-audit --no-fund --force --prefix "$prefix" "$@" >&2
  echo "$*" >"$prefix/.complete"
}

# Browsers, the programs that open our exports, and the linters of JavaScript.
need_viewers() {
  need_debian chromium firefox-esr
  # Playwright 1.66 sends a command that Firefox ESR 153 lacks.
  need_npm viewers playwright-core@1.64.1 speedscope@1.25.0 ajv@8.17.1 @firefox-devtools/profiler-cli@0.10.0 \
    eslint@9.37.0 @eslint/js@9.37.0 globals@16.4.0 typescript@5.9.3 @types/node@20.19.0
  export WASMHEAT_NODE_MODULES=$tools/viewers/node_modules
}

need_assemblyscript() {
  need_npm assemblyscript assemblyscript@0.28.20 @assemblyscript/wasi-shim@0.1.0
}

# crate_source NAME VERSION: prints the folder of a crate's files.
crate_source() {
  local folders
  (cd / && cargo info -q "$1@$2" >/dev/null)
  folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$1-$2")
  [[ -d ${folders[0]} ]] || fail "cargo did not fetch $1 $2"
  echo "${folders[0]}"
}

# c_program NAME ARGUMENT...: links $cache/NAME.wasm. Each `emulated` feature stands in for
# something that WASI lacks.
c_program() {
  local name=$1 feature flags=()
  shift
  need_clang
  for feature in signal mman getpid process-clocks; do
    flags+=("-D_WASI_EMULATED_$(tr 'a-z-' 'A-Z_' <<<"$feature")" "-lwasi-emulated-$feature")
  done
  clang-19 --target=wasm32-wasi -O2 -g -w -Wl,-z,stack-size=1048576 "$@" "${flags[@]}" \
    -o "$cache/$name.wasm"
}

# cargo_for TARGET ARGUMENT...: runs Cargo, which builds TARGET's standard library if rustup has none.
cargo_for() {
  local target=$1 version libc=/usr/lib/wasm32-wasi
  shift
  if [[ -d $(rustc --print target-libdir --target "$target") ]]; then
    command cargo "$@"
    return
  fi
  version=$(rustc -V | cut -d' ' -f2)
  [[ $target != wasm32-* ]] || need_clang
  need_conda "rust-src-$version" --no-deps "rust-src=$version"
  RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_abort \
    __CARGO_TESTS_ONLY_SRC_ROOT=$tools/rust-src-$version/lib/rustlib/src/rust/library \
    CARGO_TARGET_WASM32_WASIP1_RUSTFLAGS="-Clink-self-contained=no -Lnative=$libc -Clink-arg=$libc/crt1-command.o" \
    command cargo "$@"
}

cargo_wasi() {
  cargo_for wasm32-wasip1 build -q --release --locked --target wasm32-wasip1 "$@"
}
