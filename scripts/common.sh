# shellcheck shell=bash
# Sourced by the scripts: moves to the project's root, and knows how to install and to build.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# shellcheck disable=SC2034 # the scripts use them
{
    build_packages=(gcc libc6-dev cmake ninja-build pkgconf libopenmpi-dev openmpi-bin
        libopenblas-dev libhdf5-dev libyaml-dev liblzf-dev zlib1g-dev libpng-dev libjpeg-dev
        libjansson-dev libzip-dev libdlpack-dev libhwloc-dev libsleef-dev)
    test_packages=(iproute2 libcmocka-dev python3-pytest python3-h5py python3-numpy python3-yaml python3-pil
        python3-jsonschema python3-xarray python3-netcdf4 netcdf-bin python3-pip hdf5-tools
        python3-cffi python3-mpi4py python3-nbclient python3-ipykernel python3-venv
        gfortran g++ clang-14 man-db time dataset-fashion-mnist
        bodr fortunes wamerican wfrench wngerman witalian wspanish)
}

# Installs those of the Debian packages that are missing.
install_packages() {
    local package missing=() as_root=()
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here; assuming that you have the equivalents of: $*" >&2
        return
    fi
    for package; do
        [[ $(dpkg-query -W -f='${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# install_python_packages FOLDER  Gives the tests of that build what Debian lacks. Where pip cannot,
# the tests that need it are skipped.
install_python_packages() {
    local wanted=tests/end_to_end/requirements.txt target=build-packages python
    python=$(sed -n 's/^LOCKSTEP_TEST_PYTHON:[A-Z]*=//p' "$1/CMakeCache.txt")
    [[ $python ]] || return 0
    cmp -s <(cat "$wanted" && "$python" --version) "$target/installed" && return
    rm -rf "$target"
    echo "Installing with pip into $target: $wanted" >&2
    if PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --disable-pip-version-check \
        --retries 1 --no-deps --no-compile --only-binary :all: --target "$target" -r "$wanted"; then
        (cat "$wanted" && "$python" --version) >"$target/installed"
    else
        echo "That failed, so the tests of ONNX and TensorBoard will be skipped" >&2
    fi
}

# On a machine with the CUDA toolkit, gets the headers that fused attention is built with.
fetch_cudnn_frontend() {
    [[ $(command -v nvcc) || -d /usr/local/cuda ]] && [[ ! -d build-frontend && ! ${CUDNN_FRONTEND_ROOT-} ]] ||
        return 0
    install_packages g++ python3-pip
    echo "Installing with pip into build-frontend: nvidia-cudnn-frontend" >&2
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
        --retries 1 --no-deps --no-compile --target build-frontend nvidia-cudnn-frontend==1.35.1 ||
        echo "That failed, so attention on GPUs will not be fused" >&2
}

# configure FOLDER [CMAKE OPTION]...  A folder that exists keeps its generator and its options.
configure() {
    fetch_cudnn_frontend
    CMAKE_GENERATOR=Ninja cmake -S . -B "$@" --log-level=WARNING
}

# build FOLDER [OPTION OF cmake --build]...
build() {
    cmake --build "$@" --parallel "$(nproc)"
}
