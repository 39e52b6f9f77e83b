#!/bin/sh
# Install what Debian or Ubuntu lacks of the named groups. Other systems are left alone.
set -eu
command -v apt-get >/dev/null || exit 0

wanted=""
for group in "$@"; do
    case "$group" in
        venv) wanted="$wanted python3-venv" ;;
        screen) wanted="$wanted xvfb xauth" ;;
        window) wanted="$wanted libgl1 libegl1 libopengl0 libglx-mesa0 libgl1-mesa-dri
            libglib2.0-0 libfontconfig1 fonts-dejavu-core libdbus-1-3 libxkbcommon-x11-0
            libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0" ;;
    esac
done

installed() { dpkg-query --show --showformat='${Status}\n' "$1" 2>/dev/null | grep -q 'ok installed'; }
missing=""
for package in $wanted; do
    # Newer releases add t64 to some names.
    installed "$package" || installed "${package}t64" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing system packages:$missing"
sudo=$([ "$(id -u)" -eq 0 ] || echo sudo)
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
