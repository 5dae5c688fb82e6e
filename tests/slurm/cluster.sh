#!/usr/bin/env bash
# Runs a command on a one-node SLURM with five dummy GPUs: `cluster.sh COMMAND...`. Needs root.
# A job that uses more memory than it asked for is killed.
# The daemons live in namespaces of their own: they see no network but loopback, and end with the command.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
    PATH=$PATH:/usr/sbin
    for program in slurmctld slurmd sbatch munged ip; do
        command -v $program >/dev/null || {
            echo "$program is missing: apt-get install slurmctld slurmd slurm-client munge iproute2" >&2
            exit 1
        }
    done
    [ "$(id -u)" = 0 ] || exec sudo --preserve-env env "PATH=$PATH" bash "$0" "$@"
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    unshare --pid --fork --kill-child --mount-proc --net bash "$0" --inside "$state" "$@"
    exit
fi

state=$2
shift 2
node=$(hostname -s)
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with no second address, SLURM cannot resolve even 127.0.0.1

chmod 755 "$state"
mkdir "$state/etc" "$state/spool" "$state/controller"
cat >"$state/etc/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=43200
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=32 RealMemory=64000 Gres=gpu:dummy:4,gpu:scarce:1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
JobRequeue=0
PartitionName=cpu Nodes=$node Default=YES PreemptMode=OFF
PartitionName=gpu Nodes=$node PreemptMode=OFF
PartitionName=all Nodes=$node MaxTime=2
PartitionName=urgent Nodes=$node PriorityTier=2
CONF
printf 'Name=gpu Type=dummy File=%s\n' /dev/null /dev/zero /dev/full /dev/random >"$state/etc/gres.conf"
echo 'Name=gpu Type=scarce File=/dev/urandom' >>"$state/etc/gres.conf"
mount --bind "$state/etc" /etc/slurm # the plugin's job step drops SLURM_CONF

(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" --pid-file="$state/munged.pid" \
    --log-file="$state/munged.log" --seed-file="$state/munged.seed"
slurmctld
slurmd
for _ in $(seq 60); do
    if [ "$(sinfo --noheader --partition=cpu --format=%T 2>/dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 0.5
done
tail -n 20 "$state"/*.log >&2
exit 1
