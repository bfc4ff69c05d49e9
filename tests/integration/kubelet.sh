# A real kubelet and containerd that leave the machine alone. Run it in a scratch folder that has a
# kubeconfig, in network, mount and process namespaces of its own.
set -eu
here=$PWD
mkdir -p lib log cni image/root/bin image/root/tmp
mount -t tmpfs none /run
mount --bind lib /var/lib && mount --make-rshared /var/lib && mount --bind log /var/log
for point in $(findmnt -rno TARGET -R /sys); do mount -o remount,bind,ro "$point"; done
mount --bind /proc/sys /proc/sys && mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
# The kubelet insists on these, so it is shown them.
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${pair#*=}" >"$(basename "${pair%=*}")"
    mount --bind "$(basename "${pair%=*}")" "/proc/sys/${pair%=*}"
done

cp /bin/busybox image/root/bin/ && chmod 1777 image/root/tmp
for name in $(/bin/busybox --list); do [ "$name" = busybox ] || ln -s busybox "image/root/bin/$name"; done
tar -C image/root -cf image/layer.tar .
cat >image/config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <image/layer.tar | cut -c-64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:1"], "Layers": ["layer.tar"]}]' \
    >image/manifest.json
tar -C image -cf image.tar manifest.json config.json layer.tar

printf '#!/bin/sh\nexec /usr/sbin/runc --rootless=true "$@"\n' >runc && chmod +x runc
cat >cni/test.conflist <<END
{"cniVersion": "0.4.0", "name": "test", "plugins": [{"type": "bridge", "bridge": "cni0",
 "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = [$(printf '"io.containerd.snapshotter.v1.%s", ' aufs btrfs zfs devmapper)
    "io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$here/cni"}
containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {BinaryName = "$here/runc"}}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
protectKernelDefaults: true
cgroupsPerQOS: false
# Without those groups, the kubelet can crash in this feature as a pod is deleted.
featureGates: {InPlacePodVerticalScaling: false}
enforceNodeAllocatable: []
oomScoreAdj: 0
makeIPTablesUtilChains: false
failSwapOn: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volumeplugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
# The API server is the only other thing on this network.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END

containerd --config containerd.toml &
for _ in $(seq 100); do [ -S /run/containerd/containerd.sock ] && break; sleep 0.1; done
ctr -n k8s.io images import image.tar
kubelet --config=kubelet.yaml --kubeconfig=admin.yaml --hostname-override=real --node-ip=10.99.0.1 &
wait
