#!/usr/bin/env bash
# `./dev port clean [COMMAND]`: runs the README's two commands, or another, in a new minimal Debian,
# as an ordinary user with sudo, in a clone of what is committed here.
set -euo pipefail
suite=bookworm
root=$PWD/build/ports/debian
downloads=$PWD/build/ports/downloads
settings=$PWD/build/ports/settings
certificates=/etc/ssl/certs/ca-certificates.crt

# How this user reaches Debian's, Python's and Node's packages.
gather_settings() {
    local name value
    mkdir -p "$settings"
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' |
        grep -E " $suite(-updates|-security)? " | sort -u >"$settings/sources.list"
    apt-config dump | sed -En '/^Acquire::(https?::|Check-)/Ip' >"$settings/apt.conf"
    {
        printf '%s\n' {PIP_CERT,NODE_EXTRA_CA_CERTS}=$certificates
        value=$(python3 -m pip config get global.index-url 2>/dev/null) && echo "PIP_INDEX_URL=$value"
        value=$(npm config get registry 2>/dev/null) && echo "npm_config_registry=$value"
        for name in PIP_{INDEX_URL,DEFAULT_TIMEOUT} {http,https,no}_proxy; do
            [[ ! -v $name ]] || echo "$name=${!name}"
        done
    } >"$settings/environment"
    git bundle create --quiet "$settings/graphrun.bundle" HEAD
}

bootstrap() {
    rm -rf --one-file-system "$root"
    mkdir -p "$downloads"/{bootstrap,apt/partial,pip,npm}
    echo "Bootstrapping Debian in $root"
    debootstrap --variant=minbase --include=ca-certificates,git,sudo \
        --cache-dir="$downloads/bootstrap" $suite "$root" \
        "$(awk -v suite=$suite '$3 == suite { print $2; exit }' "$settings/sources.list")" >/dev/null
    cp "$settings/sources.list" "$settings/apt.conf" "$root/etc/apt"
    cp "$settings/environment" /etc/hosts "$root/etc"
    cp "$settings/graphrun.bundle" "$root/srv"
    cp -rLT /usr/local/share/ca-certificates "$root/usr/local/share/ca-certificates"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/throwaway"
    echo 'user ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"
    chroot "$root" update-ca-certificates &>/dev/null
    chroot "$root" useradd --create-home --shell /bin/bash user
}

# A chroot would forbid the user namespaces that an installed system allows.
enter() {
    mount --bind "$root" "$root"
    cd "$root"
    mkdir -p home/user/{.cache/pip,.npm}
    mount --bind "$downloads/apt" var/cache/apt/archives
    mount --bind "$downloads/pip" home/user/.cache/pip
    mount --bind "$downloads/npm" home/user/.npm
    mount --rbind /dev dev
    mount --rbind /sys sys
    mount -t proc proc proc
    pivot_root . mnt
    hash -r
    umount --lazy /mnt
    chown -R user: /home/user
}

if [[ ${1-} != --inside ]]; then
    gather_settings
    # The mounts and the processes end with these namespaces, so the folder is safe to remove.
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    exec "${as_root[@]}" unshare --mount --pid --fork --kill-child \
        "$0" --inside "${*:-./dev demo && ./dev test}"
fi

export PATH=/usr/sbin:/usr/bin:/sbin:/bin
bootstrap
enter
mapfile -t environment </etc/environment
setpriv --reuid user --regid user --init-groups --reset-env env LANG=C.UTF-8 "${environment[@]}" \
    bash -ec "cd; git -c advice.detachedHead=false clone --quiet /srv/graphrun.bundle; cd graphrun; $2"
