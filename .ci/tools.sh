# shellcheck shell=bash
# Sourced from the repository's root. Finds each tool on the PATH, or installs it.

target=$(mkdir -p "${CARGO_TARGET_DIR:-target}/ci" && cd "${CARGO_TARGET_DIR:-target}" && pwd)
tools=$target/ci

step() {
    printf '\n==> %s\n' "$*"
    "$@"
}

# With the examples, the crates get the features that `cargo test` gives them, and so are built only once.
build_binaries() {
    cargo build --workspace --bins --examples --locked
}

# Installs a package in a folder of its own, and puts that first on the PATH.
from_conda_forge() {
    local package=$1 prefix=$tools/${1%%[=>]*}
    if ! command -v micromamba > /dev/null; then
        echo "install $package, or micromamba so that this script can" >&2
        return 1
    fi
    [[ -d $prefix/bin ]] || step micromamba create --quiet --yes -p "$prefix" -c conda-forge "$package"
    PATH=$prefix/bin:$PATH
}

# need COMMAND PACKAGE
need() {
    command -v "$1" > /dev/null || from_conda_forge "$2"
}

# python_tools FOLDER REQUIREMENTS
python_tools() {
    [[ -x $1/bin/python ]] || python3 -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2"
}

# fetch_jars POM FOLDER
fetch_jars() {
    cmp --quiet "$1" "$2/pom.xml" && return
    rm -rf "$2"
    mvn --quiet --batch-mode --file "$1" dependency:copy-dependencies -DoutputDirectory="$2"
    cp "$1" "$2/pom.xml"
}
