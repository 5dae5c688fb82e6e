#!/usr/bin/env bash
# Runs a command on a one-node SLURM with six dummy GPUs: `cluster.sh COMMAND...`. Needs root.
# It keeps accounts in MariaDB, is found through SLURM_CONF alone, and kills a job that uses more memory than
# it asked for.
# The daemons live in namespaces of their own: they see no network but loopback, and end with the command.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
    PATH=$PATH:/usr/sbin
    for program in slurmctld slurmd slurmdbd sbatch munged mariadbd ip; do
        command -v $program >/dev/null || {
            echo "$program is missing: apt-get install slurmctld slurmd slurmdbd slurm-client munge mariadb-server iproute2" >&2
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
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$state/munge.socket
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=43200
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=32 RealMemory=64000 Gres=gpu:dummy:4,gpu:scarce:1,gpu:spare:1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
JobRequeue=0
PartitionName=cpu Nodes=$node Default=YES PreemptMode=OFF
PartitionName=gpu Nodes=$node PreemptMode=OFF
PartitionName=all Nodes=$node MaxTime=2
PartitionName=scavenger Nodes=$node PreemptMode=CANCEL
PartitionName=urgent Nodes=$node PriorityTier=2
CONF
printf 'Name=gpu Type=dummy File=%s\n' /dev/null /dev/zero /dev/full /dev/random >"$state/etc/gres.conf"
echo 'Name=gpu Type=scarce File=/dev/urandom' >>"$state/etc/gres.conf"
echo 'Name=gpu Type=spare File=/dev/ptmx' >>"$state/etc/gres.conf"
cat >"$state/etc/slurmdbd.conf" <<CONF
AuthInfo=socket=$state/munge.socket
DbdHost=localhost
SlurmUser=root
PidFile=$state/slurmdbd.pid
LogFile=$state/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
CONF
chmod 600 "$state/etc/slurmdbd.conf"
export SLURM_CONF=$state/etc/slurm.conf

# Runs a command until it succeeds, for up to two minutes.
await() {
    local limit=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        if [ $SECONDS -gt $limit ]; then
            tail -n 20 "$state"/*.log >&2
            exit 1
        fi
        sleep 0.5
    done
}
is_idle() { [ "$(sinfo --noheader --partition=cpu --format=%T)" = idle ]; }

mkdir "$state/database"
mariadbd --no-defaults --user=root --datadir="$state/database" --socket="$state/mariadb.socket" \
    --bind-address=127.0.0.1 --skip-grant-tables --innodb-flush-log-at-trx-commit=0 2>"$state/mariadb.log" &

(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" --pid-file="$state/munged.pid" \
    --log-file="$state/munged.log" --seed-file="$state/munged.seed"
await mariadb-admin --no-defaults --socket="$state/mariadb.socket" ping
slurmdbd
await sacctmgr list cluster
slurmctld
slurmd
await is_idle
"$@"
