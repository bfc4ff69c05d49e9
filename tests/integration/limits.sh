# Each case has an account under a parent, and a QOS, all of its own. Its jobs' fates are printed.
export SBATCH_MEM_PER_NODE=100 SBATCH_TIMELIMIT=10
cases=(
    # name | parent account | account | user | QOS | queue | jobs
    "jobs|||MaxJobs=1|||-n1;-n1"
    "inherited|MaxJobs=1|||||-n1;-n1"
    "nearest|MaxJobs=1||MaxJobs=2|||-n1;-n1;-n1"
    "qoswins|||MaxJobs=1|MaxJobsPU=2||-n1;-n1;-n1"
    "accountqos|||MaxJobs=1|MaxJobsPA=2||-n1;-n1;-n1"
    "queuewins||||MaxJobsPU=1|a|-n1;-n1;-n1"
    "overqueue||||MaxJobsPU=1 Flags=OverPartQOS|b|-n1;-n1"
    "everylevel|GrpJobs=1|GrpJobs=3||||-n1;-n1"
    "groups||GrpJobs=1||GrpJobs=2||-n1;-n1;-n1"
    "groupcpus||GrpTRES=cpu=1||GrpTRES=cpu=2||-n1;-n1;-n1"
    "cpus||GrpTRES=cpu=3||||-n2;-n2;-n1"
    "memory||GrpTRES=mem=150||||-n1;-n1"
    "gpus||GrpTRES=gres/gpu=1||||--gres=gpu:1;--gres=gpu:1"
    "nodes||GrpTRES=node=1||||-wn1;-wn2"
    "qoscpus||||GrpTRES=cpu=1||-n1;-n1"
    "qosmemory||||GrpTRES=mem=150||-n1;-n1"
    "qosgpus||||GrpTRES=gres/gpu=1||--gres=gpu:1;--gres=gpu:1"
    "qosnodes||||GrpTRES=node=1||-wn1;-wn2"
    "usercpus||||MaxTRESPU=cpu=1||-n1;-n1"
    "usermemory||||MaxTRESPU=mem=150||-n1;-n1"
    "usergpus||||MaxTRESPU=gres/gpu=1||--gres=gpu:1;--gres=gpu:1"
    "usernodes||||MaxTRESPU=node=1||-wn1;-wn2"
    "accountcpus||||MaxTRESPA=cpu=1||-n1;-n1"
    "running||GrpTRESRunMins=cpu=15||||-n1;-n1"
    "qosrunning||||GrpTRESRunMins=cpu=15||-n1;-n1"
    "budget||GrpTRESMins=cpu=15||||-n1;-n1"
    "qosbudget||||GrpTRESMins=cpu=15||-n1;-n1"
    "submit|||MaxSubmitJobs=1|||-n1;-n1"
    "groupsubmit||GrpSubmitJobs=2||||-a1-3;-n1"
    "qossubmit|||MaxSubmitJobs=1|MaxSubmitJobsPU=2||-n1;-n1;-n1"
    "qosgroupsubmit||||GrpSubmitJobs=1||-n1;-n1"
    "accountsubmit||||MaxSubmitJobsPA=1||-n1;-n1"
    "wall|||MaxWall=5|MaxWall=15 Flags=DenyOnLimit||-t10;-t20"
    "size|||MaxTRES=cpu=1|MaxTRES=cpu=2 Flags=DenyOnLimit||-n2;-n3"
    "userwall|||MaxWall=5|Flags=DenyOnLimit||-t10"
    "usersize|||MaxTRES=node=1|Flags=DenyOnLimit||-N2"
    "minutes||||MaxTRESMins=cpu=15 Flags=DenyOnLimit||-n1;-n2"
    "pernode||||MaxTRESPerNode=cpu=1 Flags=DenyOnLimit||-c2"
    "least||||MinTRES=cpu=2 Flags=DenyOnLimit||-n1;-n2"
)
for case in "${cases[@]}"; do
    IFS='|' read -r name parent account user qos queue jobs <<<"$case"
    echo add qos "$name" $qos
    echo add account "over$name" $parent
    echo add account "$name" Parent="over$name" $account
    echo add user root Account="$name" QOS="$name" $user
done | { cat; echo quit; } | timeout 100 sacctmgr -i >/dev/null
sacctmgr -i modify qos normal set MaxJobsPU=2 >/dev/null
for _ in $(seq 50); do
    sbatch --test-only -A least -q least -n2 --wrap true 2>/dev/null && break
    sleep 0.2
done

for case in "${cases[@]}"; do
    IFS='|' read -r name parent account user qos queue jobs <<<"$case"
    for flags in ${jobs//;/ }; do
        sbatch -Q -A "$name" -q "$name" -p "${queue:-main}" $flags --wrap 'sleep 99' 2>&1 |
            sed -En "s/^sbatch: error: ([A-Za-z]+)$/$name refused \1/p"
    done
done
for _ in $(seq 150); do
    squeue -h -t PD -o %r | grep -qE '^(None|Priority|Resources)$' || break
    sleep 0.2
done
squeue -h -S i -o '%a %T %r'

sacctmgr -i modify qos jobs set Preempt=normal GraceTime=90 PreemptMode=cancel MaxCPUsPerUser=3 >/dev/null
sacctmgr show qos jobs,wall,usermemory
sacctmgr -P show assoc account=nearest,overnearest,memory,size
sacctmgr show assoc tree account=root,inherited,overinherited format=account,user,share,maxjobs,qos
sacctmgr -P show account nearest withassoc format=account,parentname,user,maxjobs,defaultqos
sacctmgr -nP show user root format=user,admin
sacctmgr -i add account jobs || echo failed
sacctmgr -i modify qos nope set MaxWall=1 || echo failed
sshare -A nearest -o account,user,rawshares,normshares
for flags in "-A nope" "-q nope" "-A jobs -q size" "--reservation=nope"; do
    sbatch $flags --wrap true 2>&1 | tail -1
done
scontrol create reservation ReservationName=m StartTime=2037-01-01T08:00 Duration=90 Nodes=n2 \
    Users=root Flags=MAINT,IGNORE_JOBS
scontrol show reservation
scontrol delete ReservationName=m
scontrol show reservation
