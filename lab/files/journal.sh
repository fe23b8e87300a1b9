# Shared by the test agent and the containers' commands, which set $resource first. journal.py reads this.
lab=/var/lib/lab
read -r node <$lab/node

# usage: fault NAME. Sets $fault to what a test has asked for, or to nothing.
fault() {
    fault=
    if [ -f "$lab/faults/$resource.$1" ]; then read -r fault <"$lab/faults/$resource.$1"; fi
}

# usage: journal ACTION begin|end RESULT SERVING
# The agent also sets $edition and $tuning, and for an instance that runs $started_with.
journal() {
    config= mounts= image=
    if [ "$1" = start ]; then
        if [ -f "$lab/config/$resource.conf" ]; then config=$(base64 -w0 "$lab/config/$resource.conf"); fi
        if [ -f /etc/lab-image ]; then
            read -r image </etc/lab-image
            while read -r _ _ _ _ target _; do
                case $target in
                / | /dev | /dev/* | /proc | /proc/* | /sys | /sys/* | /run/.containerenv | /var/log | "$lab") ;;
                /etc/hosts | /etc/hostname | /etc/resolv.conf | /etc/pacemaker/authkey) ;;
                *) mounts="$mounts $target" ;;
                esac
            done </proc/self/mountinfo
        fi
    fi
    printf '%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n' \
        "$(date +%s.%N)" "$node" "$resource" "$1" "$2" "$3" "$4" "$config" "$mounts" "$image" \
        "$edition" "$tuning" "${started_with-$edition}" >>$lab/journal
}
